//go:build !linux

package ibv

// No device opens here, so nothing calls these.

func hostMemory() int        { return 0 }
func adviseHugePages([]byte) {}
func memlockHint() string    { return "" }

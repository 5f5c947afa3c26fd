package ibv

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// hostMemory is the size of RAM in bytes.
func hostMemory() int {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return math.MaxInt / 2
	}
	return int(min(uint64(info.Totalram)*uint64(info.Unit), math.MaxInt/2))
}

// adviseHugePages is only advice: a kernel without them gives ordinary pages.
func adviseHugePages(mem []byte) { _ = unix.Madvise(mem, unix.MADV_HUGEPAGE) }

// memlockHint is the cure for ENOMEM from a call that locks pages.
func memlockHint() string {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return "the memlock limit is unlimited, so the host or the adapter is out of memory"
	}
	return fmt.Sprintf("the memlock limit is %d bytes for the whole process: raise it with ulimit -l, or a container's --ulimit memlock", limit.Cur)
}

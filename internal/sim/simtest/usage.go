//go:build linux && cgo && (amd64 || arm64)

package simtest

// #include <malloc.h>
import "C"

import (
	"bytes"
	"os"
	"testing"
)

// Usage is what the process holds outside Go's heap.
type Usage struct {
	Descriptors int
	// Rings counts the mappings that a child would not inherit, as those of queues that Go creates.
	Rings int
}

// CurrentUsage measures the process.
func CurrentUsage(t testing.TB) Usage {
	t.Helper()
	fds, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	maps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Fatal(err)
	}
	return Usage{Descriptors: len(fds), Rings: bytes.Count(maps, []byte(" dc "))}
}

// CHeap is the number of bytes that malloc has handed out. Those in its
// per-thread caches count too, so only steady growth shows a leak.
func CHeap() int {
	info := C.mallinfo2()
	return int(info.uordblks + info.hblkhd)
}

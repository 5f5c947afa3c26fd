//go:build linux && cgo && (amd64 || arm64)

package trap

// #include "trap.h"
import "C"

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim/dma"
)

// Supported reports whether the handler can decode this architecture's stores.
const Supported = runtime.GOARCH == "amd64"

// Store is one logged store of at most 8 bytes. Size 0 stands for a check for nil,
// which reads the page.
type Store struct {
	ID           uint32
	Offset, Size int
	Value        uint64
	// AfterLoss says that the log overflowed, and stores were dropped.
	AfterLoss bool
}

var install = sync.OnceValue(func() error {
	if rc, err := C.ibvsim_trap_install(); rc != 0 {
		return err
	}
	return nil
})

// The functions below have one caller at a time.

// Watch takes all rights from a mapping and logs its stores under id, which is not 0.
func Watch(start uintptr, length int, id uint32) error {
	if err := install(); err != nil {
		return err
	}
	if !C.ibvsim_trap_watch(C.uintptr_t(start), C.size_t(length), C.uint32_t(id)) {
		return errors.New("too many doorbell pages are mapped")
	}
	if _, _, errno := unix.Syscall(unix.SYS_MPROTECT, start, uintptr(length), unix.PROT_NONE); errno != 0 {
		return errno
	}
	return nil
}

// Unwatch forgets the mapping at start, if it is watched.
func Unwatch(start uintptr) { C.ibvsim_trap_forget(C.uintptr_t(start), 0) }

// Forget forgets every mapping that is watched under id.
func Forget(id uint32) { C.ibvsim_trap_forget(0, C.uint32_t(id)) }

// Next takes the oldest store from the log.
func Next() (Store, bool) {
	log := &C.ibvsim_trap_log
	taken := dma.Addr(unsafe.Pointer(&log.taken))
	n := taken.Load64()
	entry := &log.entries[n%C.IBVSIM_TRAP_ENTRIES]
	if dma.Addr(unsafe.Pointer(&log.claimed)).Load64() == n {
		return Store{}, false
	}
	// A handler may have lost its CPU in the middle of this entry. Giving up would
	// let a command overtake the later stores of other threads, which are complete.
	for dma.Addr(unsafe.Pointer(&entry.sequence)).Load64() != n+1 {
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	s := Store{
		ID: uint32(entry.id), Offset: int(entry.offset), Size: int(entry.size), Value: uint64(entry.value),
		AfterLoss: dma.Addr(unsafe.Pointer(&log.lost)).Take64() != 0,
	}
	taken.Store64(n + 1)
	return s, true
}

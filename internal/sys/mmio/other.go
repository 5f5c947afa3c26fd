//go:build !amd64 && !arm64

package mmio

import "unsafe"

// Supported reports whether this architecture has a direct path. Package ibv
// attaches no driver without it, so the functions below only let drivers compile.
const Supported = false

const unreachable = "mmio: no direct path on this architecture"

// AfterOwner orders earlier loads before later loads and stores.
func AfterOwner() { panic(unreachable) }

// BeforeRecord orders earlier stores to host memory before later ones.
func BeforeRecord() { panic(unreachable) }

// Doorbell writes a register on an uncached page.
func Doorbell(*uint64, uint64) { panic(unreachable) }

// Doorbell32 writes a register of 32 bits.
func Doorbell32(*uint32, uint32) { panic(unreachable) }

// CopyToRing copies blocks to a ring in device memory, and writes a register.
func CopyToRing(unsafe.Pointer, uint32, uint32, unsafe.Pointer, int, *uint32) { panic(unreachable) }

// Ring stores a doorbell record and writes a register.
func Ring(*uint32, uint32, *uint64, uint64) { panic(unreachable) }

// RingCopy stores a doorbell record and copies blocks to a register.
func RingCopy(*uint32, uint32, *uint64, unsafe.Pointer, int, unsafe.Pointer, unsafe.Pointer) {
	panic(unreachable)
}

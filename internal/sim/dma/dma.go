//go:build linux && (amd64 || arm64)

// Package dma reads and writes the process's memory as an adapter does: by
// address, and unseen by the race detector and by checkptr.
//
// The drivers order their accesses to rings with barriers, which the race
// detector knows nothing of, so anything else would be reported as a race.
package dma

import (
	"math/bits"
	"unsafe"
)

// Addr is an address in a ring, a record, a device page or registered memory.
// Its owner keeps that memory in place.
type Addr uintptr

// The race detector watches the built-in copy even in a go:norace function.
//
//go:linkname memmove runtime.memmove
//go:noescape
func memmove(to, from unsafe.Pointer, n uintptr)

// Inlined, it hands memmove an integer, on which the compiler of Go 1.26 crashes.
//
//go:noinline
//go:nocheckptr
func (a Addr) pointer() unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&a)) }

// Of gives the address of b, which must not be on a stack.
func Of(b []byte) Addr { return Addr(unsafe.Pointer(unsafe.SliceData(b))) }

// Add gives the address n bytes on.
func (a Addr) Add(n int) Addr { return a + Addr(n) }

// Read fills b from a.
func (a Addr) Read(b []byte) {
	memmove(unsafe.Pointer(unsafe.SliceData(b)), a.pointer(), uintptr(len(b)))
}

// Write copies b to a, in no particular order.
func (a Addr) Write(b []byte) {
	memmove(a.pointer(), unsafe.Pointer(unsafe.SliceData(b)), uintptr(len(b)))
}

// Copy moves n bytes, in no particular order.
func Copy(to, from Addr, n int) { memmove(to.pointer(), from.pointer(), uintptr(n)) }

// Publish writes the entry b so that the aligned 4 bytes which hold b[owner]
// appear last. Whoever sees that byte change sees all the rest.
func (a Addr) Publish(b []byte, owner int) {
	word := owner &^ 3
	a.Write(b[:word])
	a.Add(word + 4).Write(b[word+4:])
	a.Add(word).Store32(uint32(b[word]) | uint32(b[word+1])<<8 | uint32(b[word+2])<<16 | uint32(b[word+3])<<24)
}

// Load32 reads an aligned little-endian word before any later access.
func (a Addr) Load32() uint32 { return load32(a) }

// Load64 is Load32 for 8 bytes.
func (a Addr) Load64() uint64 { return load64(a) }

// LoadBE32 is Load32 for a big-endian word.
func (a Addr) LoadBE32() uint32 { return bits.ReverseBytes32(load32(a)) }

// Store32 writes an aligned little-endian word after every earlier access.
func (a Addr) Store32(v uint32) { store32(a, v) }

// Store64 is Store32 for 8 bytes.
func (a Addr) Store64(v uint64) { store64(a, v) }

// StoreBE32 is Store32 for a big-endian word.
func (a Addr) StoreBE32(v uint32) { store32(a, bits.ReverseBytes32(v)) }

// Take64 reads an aligned little-endian doorbell register and leaves zero in
// it, in one step, so that no later doorbell is wiped out unseen.
func (a Addr) Take64() uint64 {
	if load64(a) == 0 {
		return 0
	}
	return swap64(a, 0)
}

func load32(a Addr) uint32
func load64(a Addr) uint64
func store32(a Addr, v uint32)
func store64(a Addr, v uint64)
func swap64(a Addr, v uint64) uint64

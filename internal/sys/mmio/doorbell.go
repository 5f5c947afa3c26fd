//go:build amd64 || arm64

package mmio

import "unsafe"

// Supported reports whether this architecture has a direct path.
const Supported = true

// Doorbell writes v, in one store, to a register on an uncached page, after all
// earlier stores to host memory and before all later ones.
//
//go:noescape
func Doorbell(register *uint64, v uint64)

// Doorbell32 is [Doorbell] for a register of 32 bits. It also follows all earlier loads.
//
//go:noescape
func Doorbell32(register *uint32, v uint32)

// CopyToRing copies 64-byte blocks, of which there is at least one, to a write-combining
// ring of mask+1 of them, from block at&mask on. Earlier stores to host memory come first.
// It then writes the low 16 bits of at+blocks to a register on an uncached page.
//
//go:noescape
func CopyToRing(ring unsafe.Pointer, mask, at uint32, src unsafe.Pointer, blocks int, register *uint32)

// Ring stores a doorbell record and then writes v, in one store, to a register
// on a page that may be write-combining, and flushes it.
//
//go:noescape
func Ring(record *uint32, count uint32, register *uint64, v uint64)

// RingCopy is [Ring] with a copy of whole 64-byte blocks in place of the one
// store, as BlueFlame wants. blocks is at least 1. The source starts at src and
// goes on at first when it reaches the end of the block at last.
//
//go:noescape
func RingCopy(record *uint32, count uint32, register *uint64, src unsafe.Pointer, blocks int, first, last unsafe.Pointer)

//go:build linux && cgo && (amd64 || arm64)

package mlx5

import (
	"math/bits"
	"unsafe"

	"github.com/goibv/goibv/internal/sim"
)

const (
	segmentSize = 16
	blockSize   = 64
	cqeSize     = 64
	// maxWQE is what the 6 bits that count a WQE's segments allow, in whole blocks.
	maxWQE = 1024

	mask24 = 1<<24 - 1
)

// These turn a big-endian field into a number, and back.
func swap16[T ~uint16](v T) T { return T(bits.ReverseBytes16(uint16(v))) }
func swap32[T ~uint32](v T) T { return T(bits.ReverseBytes32(uint32(v))) }
func swap64[T ~uint64](v T) T { return T(bits.ReverseBytes64(uint64(v))) }

func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

// take copies a struct from the start of b and moves past it. What b lacks is
// zero, and then b becomes nil.
func take[T any](b *[]byte) (v T) {
	if n := copy(bytesOf(&v), *b); n == int(unsafe.Sizeof(v)) {
		*b = (*b)[n:]
	} else {
		*b = nil
	}
	return v
}

func request[T any](call *sim.Call) T {
	in := call.In
	return take[T](&in)
}

func respond[T any](call *sim.Call, v T) { copy(call.Out, bytesOf(&v)) }

// lengthIn is what a response tells as its own length.
func lengthIn(call *sim.Call, size int) uint32 { return uint32(min(size, len(call.Out))) }

func powerOfTwo(atLeast uint32) uint32 { return 1 << bits.Len32(atLeast-1) }

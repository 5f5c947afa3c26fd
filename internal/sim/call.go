//go:build linux && cgo && (amd64 || arm64)

package sim

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Call is the driver's share of one command, by write or by ioctl alike.
type Call struct {
	// In is the driver's request: what follows the core command, or UHW_IN.
	In []byte
	// Out is the room for the driver's response. It starts as zeroes.
	Out []byte
	// Attrs holds the attributes of an ioctl, and none for a written command.
	Attrs Attrs
}

// Attrs gives access to the attributes of an ioctl by id.
type Attrs interface {
	// Has reports whether the caller passed the attribute.
	Has(id uint16) bool
	// Bytes gives an input attribute, inline or not, or nil if it is absent.
	Bytes(id uint16) []byte
	// Uint gives a constant, flags, a handle or a descriptor, or 0 if absent.
	Uint(id uint16) uint64
	// Put fills an output attribute, if present, with as much of the
	// fixed-size value v as fits.
	Put(id uint16, v any)
	// PutHandle returns the handle of a new object. See [Context.NewHandle].
	PutHandle(id uint16, handle uint32)
}

// Request decodes In into the fixed-size struct that v points to, whose
// padding must be spelled out. Fields past the end of In are zero. It gives
// EINVAL if In is shorter than atLeast bytes.
func (c *Call) Request(v any, atLeast int) error {
	if len(c.In) < atLeast {
		return unix.EINVAL
	}
	Decode(c.In, v)
	return nil
}

// Respond writes as much of the fixed-size value v as fits in Out.
func (c *Call) Respond(v any) { copy(c.Out, Encode(v)) }

// Decode fills the fixed-size value that v points to from b, extended with zeroes.
func Decode(b []byte, v any) {
	whole := make([]byte, binary.Size(v))
	copy(whole, b)
	if _, err := binary.Decode(whole, binary.NativeEndian, v); err != nil {
		panic(err) // v is not of a fixed size
	}
}

// Encode gives the bytes of the fixed-size value v, in host order.
func Encode(v any) []byte {
	b, err := binary.Append(nil, binary.NativeEndian, v)
	if err != nil {
		panic(err) // v is not of a fixed size
	}
	return b
}

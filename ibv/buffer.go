package ibv

import (
	"encoding/binary"
	"fmt"

	"github.com/goibv/goibv/internal/datapath"
)

// Buffer is a range of a memory region (struct ibv_sge). It is a small value,
// made by [MR.Slice]. The zero Buffer is empty.
type Buffer datapath.Buffer

// outOfRange is the region of a bad range, whose address and length are the
// two ends that were asked for.
var outOfRange = &datapath.Region{OutOfRange: true}

// subrange is the bytes from up to to of a range of r.
func subrange(r *datapath.Region, addr, length uint64, from, to int) Buffer {
	if uint64(to) > length || uint64(from) > uint64(to) || to < 0 {
		return Buffer(datapath.NewBuffer(outOfRange, uint64(from), uint64(to)))
	}
	return Buffer(datapath.NewBuffer(r, addr+uint64(from), uint64(to-from)))
}

func (b Buffer) inside() datapath.Buffer { return datapath.Buffer(b) }

// Len is the length in bytes, or 0 for a bad range.
func (b Buffer) Len() int {
	if b.inside().Region() == outOfRange {
		return 0
	}
	return int(b.inside().Len())
}

// Bytes is the memory itself. It is nil for foreign memory and for a bad range.
func (b Buffer) Bytes() []byte { return b.inside().Bytes() }

// Slice is the bytes of b from offset from up to offset to. A bad range gives a
// Buffer that fails with [ErrBadBuffer] when it is posted.
func (b Buffer) Slice(from, to int) Buffer {
	return datapath.Inlined(func() Buffer {
		in := b.inside()
		if in.Region() == outOfRange {
			return b
		}
		return subrange(in.Region(), in.Addr(), in.Len(), from, to)
	})
}

// Remote describes b to a peer. The key opens the whole region, not just b:
// bind a window to give away less. A bad range gives the zero RemoteBuffer.
func (b Buffer) Remote() RemoteBuffer {
	in := b.inside()
	if in.Region() == nil || in.Region() == outOfRange {
		return RemoteBuffer{}
	}
	return RemoteBuffer{Addr: in.Addr(), Len: in.Len(), Key: in.Region().RKey}
}

var errRegionClosed = fmt.Errorf("%w: its region was re-registered or is %w", ErrBadBuffer, errClosed)

// check says why b cannot be used in the protection domain with that tag.
func (b Buffer) check(domain uint64) error {
	r := b.inside().Region()
	if r == nil {
		return nil
	}
	switch got := r.Domain.Load(); {
	case r == outOfRange:
		return fmt.Errorf("%w: range [%d:%d] is outside its region", ErrBadBuffer, int64(b.inside().Addr()), int64(b.inside().Len()))
	case got == 0 && r.Indirect:
		return fmt.Errorf("%w: its key is not configured, or has been invalidated or closed", ErrBadBuffer)
	case got == 0:
		return errRegionClosed
	case got != domain:
		return fmt.Errorf("%w: its region belongs to another PD", ErrBadBuffer)
	}
	return nil
}

// RemoteBuffer is a range of a peer's memory.
//
// Its binary form is [RemoteBufferSize] bytes: Addr, Len and Key, big-endian.
type RemoteBuffer struct {
	Addr uint64
	Len  uint64
	Key  uint32
}

// RemoteBufferSize is the length of a [RemoteBuffer]'s binary form.
const RemoteBufferSize = 20

// Slice is the bytes of r from offset from up to offset to. It is safe to call
// with a peer's numbers: a bad range gives an error that wraps [ErrBadBuffer].
func (r RemoteBuffer) Slice(from, to uint64) (RemoteBuffer, error) {
	if from > to || to > r.Len || r.Addr+to < r.Addr {
		return RemoteBuffer{}, &Error{
			Verb: "slice remote buffer",
			Err:  fmt.Errorf("%w: range [%d:%d] of %d bytes at %#x", ErrBadBuffer, from, to, r.Len, r.Addr),
		}
	}
	return RemoteBuffer{Addr: r.Addr + from, Len: to - from, Key: r.Key}, nil
}

// AppendBinary appends the binary form to b. It never fails.
func (r RemoteBuffer) AppendBinary(b []byte) ([]byte, error) {
	b = binary.BigEndian.AppendUint64(b, r.Addr)
	b = binary.BigEndian.AppendUint64(b, r.Len)
	return binary.BigEndian.AppendUint32(b, r.Key), nil
}

// MarshalBinary gives the binary form. It never fails.
func (r RemoteBuffer) MarshalBinary() ([]byte, error) {
	return r.AppendBinary(make([]byte, 0, RemoteBufferSize))
}

// UnmarshalBinary reads the binary form.
func (r *RemoteBuffer) UnmarshalBinary(b []byte) error {
	if r == nil {
		return errNoTarget
	}
	if len(b) != RemoteBufferSize {
		return &Error{Verb: "decode remote buffer", Err: invalidf("%d bytes, want %d", len(b), RemoteBufferSize)}
	}
	*r = RemoteBuffer{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint32(b[16:])}
	return nil
}

package rdmamsg

import (
	"sync/atomic"

	"github.com/goibv/goibv/ibv"
)

// Buffer is a range of registered memory. It is a small value, and the zero Buffer is empty.
// See Ownership in the package's comment.
type Buffer struct {
	block    *block
	life     uint32
	from, to int // from is negative for a bad range
}

// block is a pool's buffer, or the whole of a caller's region. It takes one cache line.
type block struct {
	// state has the life in its top half, which the owner's Buffers must match, and below
	// that a count of holders: the owner, and each request or loan that uses the block.
	state atomic.Uint64
	class *class // nil unless it is pooled
	// whole is a pooled block as that domain's QPs name it. The two belong to the owner.
	domain *domain
	whole  ibv.Buffer
	region *Region
	// A pooled block is that range of the region.
	offset, size int32
}

// bytes is a range of a block that is not foreign.
func (b *block) bytes(from, to int) []byte { return b.region.mem[b.offset:][from:to:to] }

const nextLife = 1 << 32

func (b *block) buffer(from, to int) Buffer { return Buffer{b, uint32(b.state.Load() >> 32), from, to} }

func (b *block) locateIn(d *domain) error {
	if b.domain == d {
		return nil
	}
	buf, err := d.locate(b, 0, int(b.size))
	if err == nil {
		b.domain, b.whole = d, buf
	}
	return err
}

// drop ends a hold. It takes nil.
func (b *block) drop() {
	if b != nil && b.last() {
		put()(b)
	}
}

// last ends a hold, unless it is the only one. Nobody can add to that, and it stays for the next owner.
func (b *block) last() bool {
	for {
		state := b.state.Load()
		if uint32(state) == 1 || b.state.CompareAndSwap(state, state-1) {
			return uint32(state) == 1
		}
	}
}

// alone reports that the caller's hold is the only one.
func (b *block) alone() bool { return uint32(b.state.Load()) == 1 }

// change adds to the state, unless the Buffer is spent.
func (b Buffer) change(by uint64) error {
	for b.block != nil {
		state := b.block.state.Load()
		if uint32(state>>32) != b.life {
			return ErrReleased
		}
		if b.block.state.CompareAndSwap(state, state+by) {
			break
		}
	}
	return nil
}

// hold adds a holder beside the owner.
func (b Buffer) hold() error { return b.change(1) }

// take makes the owner's hold the library's, or for a region adds one.
func (b Buffer) take() error {
	if b.block != nil && b.block.class != nil {
		return b.change(nextLife)
	}
	return b.hold()
}

// takeAlone is take for the usual buffer, which is pooled and has no other holder. It is inlined.
func (b Buffer) takeAlone() bool {
	state := uint64(b.life)*nextLife + 1
	return b.block != nil && b.block.class != nil && b.block.state.CompareAndSwap(state, state+nextLife)
}

func (b Buffer) live() bool {
	return b.block != nil && b.from >= 0 && uint32(b.block.state.Load()>>32) == b.life
}

// Bytes is the memory itself. It is nil if that is foreign, or the buffer is spent or a bad range.
// A pooled buffer starts with whatever it held last.
func (b Buffer) Bytes() []byte {
	if !b.live() || b.block.region.mem == nil {
		return nil
	}
	return b.block.bytes(b.from, b.to)
}

// Len is the length in bytes, or 0 for a bad range.
func (b Buffer) Len() int { return b.to - max(b.from, 0) }

// Slice is the bytes of b from offset from up to offset to. It shares b's fate: to send or
// release either spends both. A bad range gives [ibv.ErrBadBuffer] when it is used.
func (b Buffer) Slice(from, to int) Buffer {
	if b.from < 0 || from < 0 || from > to || to > b.Len() {
		return Buffer{b.block, b.life, -1, 0}
	}
	return Buffer{b.block, b.life, b.from + from, b.from + to}
}

// Release gives a pooled buffer back. It does nothing to a [Region]'s.
func (b Buffer) Release() error {
	if !b.takeAlone() {
		return b.releaseAny()
	}
	put()(b.block)
	return nil
}

func (b Buffer) releaseAny() error {
	if err := b.take(); err != nil {
		return failure("release", err)
	}
	b.block.drop()
	return nil
}

func (b Buffer) usableOn(h *Host) bool {
	return b.from >= 0 && (b.block == nil || b.block.region.host == h)
}

// check comes before a connection of the host uses the buffer.
func (b Buffer) check(h *Host) error {
	switch {
	case b.usableOn(h):
		return nil
	case b.from < 0:
		return &ibv.Error{Err: ibv.ErrBadBuffer, Hint: "it is a slice that was out of range"}
	}
	return &ibv.Error{Err: ibv.ErrBadBuffer, Hint: "it belongs to another Host"}
}

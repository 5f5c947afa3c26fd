package mlx5dv

import (
	"math"

	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// signing is a layout's signature, checked and encoded. The zero value fits no layout.
type signing struct {
	memory, wire side
	unchecked    SignatureBytes
	sameTags     bool // the two reference tags, which then may be copied
	valid        bool
	format       formatSegment
}

type side struct {
	Protection
	// noTag is the bits that no RefTag of the side may have.
	noTag uint32
	// A block has so many bytes without its signature and with it. With no guard both are 1.
	data, whole uint32
	// initial is the first block's signature before any of its data, but for RefTag.
	initial uint64
	psv     be.U64 // its index
}

// set takes the signature of a checked layout, whose two sides run in those PSVs.
func (s *signing) set(l *Layout, psvs *[2]libmlx5.PSV) {
	*s = signing{memory: sideOf(l.Memory, psvs[0].Index), wire: sideOf(l.Wire, psvs[1].Index), unchecked: l.Unchecked, sameTags: l.Memory.RefTag == l.Wire.RefTag, valid: true}
	s.format.set(&l.Memory, &l.Wire, l.Unchecked, psvs)
}

func sideOf(p Protection, psv uint32) side {
	if p.Guard == NoGuard {
		return side{noTag: math.MaxUint32, data: 1, whole: 1}
	}
	g := &guards[p.Guard]
	s := side{Protection: p, data: uint32(p.block()), whole: uint32(p.block() + g.size), initial: p.seed()<<(64-g.bits) | uint64(p.AppTag)<<32}
	if s.psv = be.Pair(psv, 0); g.crc {
		s.noTag = math.MaxUint32
	}
	return s
}

// start is the psvSegment that gives the side's PSV its first signature.
func (s *side) start(refTag uint32) words {
	return words{First: s.psv, Second: be.Of64(s.initial | uint64(refTag))}
}

// fits reports whether the layout's signature is this one, but for its reference tags.
func (s *signing) fits(l *Layout) bool {
	return s.valid && s.memory.fits(&l.Memory) && s.wire.fits(&l.Wire) && s.unchecked == l.Unchecked && s.sameTags == (l.Memory.RefTag == l.Wire.RefTag)
}

func (s *side) fits(p *Protection) bool {
	return s.Guard == p.Guard && s.BlockSize == p.BlockSize && s.InvertSeed == p.InvertSeed && s.AppTag == p.AppTag &&
		s.FixedRefTag == p.FixedRefTag && s.Escape == p.Escape && p.RefTag&s.noTag == 0
}

// length gives a layout's on the wire, or 0 unless it has whole blocks. stored is under 2 GiB.
func (s *signing) length(stored uint64) uint64 {
	data := uint32(stored)
	if s.memory.Guard != NoGuard {
		if data%s.memory.whole != 0 {
			return 0
		}
		data = data / s.memory.whole * s.memory.data
	}
	if data%s.wire.data != 0 {
		return 0
	}
	return uint64(data/s.wire.data) * uint64(s.wire.whole)
}

// formatSegment is the block of a UMR WQE that describes a signature: the byte stream
// format. No installed header declares it.
type formatSegment struct {
	kind      uint8
	checked   SignatureBytes
	wire      uint8 // the block size, or with formatSameBlocks the bytes that are copied
	memory    uint8 // the block size
	length    be.U32
	wirePSV   be.U32 // with a CRC's kind in the top byte
	memoryPSV be.U32
	_         [16]byte
	wireT10   t10Format
	memoryT10 t10Format
}

type t10Format struct {
	valid, appTag be.U16
	refTag        be.U32
	guard, seed   uint8
	_             [3]byte
	tags          uint8
	appMask       be.U16
}

const (
	formatInline, formatSameBlocks = 2 << 6, 1 << 4
	crcZeroSeed, crcEachBlock      = 1 << 0, 1 << 1
	t10Valid, t10Refresh           = 1 << 15, 1 << 14
	t10EachBlock, t10OnesSeed      = 1 << 7, 1 << 3
	t10CountsUp                    = 1 << 6 // beside the Escape
)

// psvSegment is the body of a SET_PSV WQE.
type psvSegment struct {
	index     be.U64 // in its first half
	signature be.U64
}

// set fills in a segment that is zero, but for the reference tags.
func (f *formatSegment) set(memory, wire *Protection, unchecked SignatureBytes, psvs *[2]libmlx5.PSV) {
	f.kind, f.checked, f.length = formatInline, ^unchecked, math.MaxUint32
	if memory.Guard != NoGuard {
		f.memory, f.memoryPSV = memory.describe(&f.memoryT10, psvs[0].Index)
	}
	if wire.Guard != NoGuard {
		f.wire, f.wirePSV = wire.describe(&f.wireT10, psvs[1].Index)
	}
	if copied, same := copiedBytes(memory, wire); same {
		f.kind, f.wire = f.kind|formatSameBlocks, uint8(copied)
	}
}

// copiedBytes reports whether the two sides have the same blocks, and gives what is then
// copied, and not made anew. libmlx5's own choice overlooks a CRC's seed and a fixed tag.
func copiedBytes(memory, wire *Protection) (copied SignatureBytes, same bool) {
	m, w := &guards[memory.Guard], &guards[wire.Guard]
	if memory.Guard == NoGuard || wire.Guard == NoGuard || memory.block() != wire.block() || (m.crc || w.crc) && m != w {
		return 0, false
	}
	if m == w && memory.InvertSeed == wire.InvertSeed {
		copied = ^(AllBytes >> (m.bits / 8))
	}
	if !m.crc && memory.AppTag == wire.AppTag {
		copied |= AppTagBytes
	}
	if !m.crc && memory.RefTag == wire.RefTag && memory.FixedRefTag == wire.FixedRefTag {
		copied |= RefTagBytes
	}
	return copied, true
}

// describe gives a guarded side's block size and its word with the PSV.
func (p *Protection) describe(t10 *t10Format, psv uint32) (selector uint8, word be.U32) {
	if g := &guards[p.Guard]; g.crc {
		kind := g.own | crcEachBlock
		if p.InvertSeed {
			kind |= crcZeroSeed
		}
		psv |= uint32(kind) << 24
	} else {
		t10.valid, t10.appTag, t10.appMask = be.Of16(t10Valid|t10Refresh), be.Of16(p.AppTag), math.MaxUint16
		if t10.guard, t10.seed, t10.tags = g.own, t10EachBlock, uint8(p.Escape); p.InvertSeed {
			t10.seed |= t10OnesSeed
		}
		if !p.FixedRefTag {
			t10.tags |= t10CountsUp
		}
	}
	return blockSizes[p.blockIndex()].selector, be.Of32(psv)
}

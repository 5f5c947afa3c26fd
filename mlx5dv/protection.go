package mlx5dv

import (
	"fmt"
	"math"

	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// Guard is the checksum that follows each block.
type Guard uint8

// The guards. Those of T10-DIF have 16 bits, and come with an application tag and a
// reference tag in 8 bytes, big-endian. A CRC is its 4 or 8 bytes alone.
const (
	NoGuard Guard = iota
	GuardT10CRC
	GuardT10IP // the IP checksum
	GuardCRC32
	GuardCRC32C
	GuardCRC64 // that of XP10 and NVMe
)

// guards has for each its size with the tags, the bits of the guard alone, libmlx5's
// number for it among the T10 guards or the CRCs, and the adapter's.
var guards = [...]struct {
	name        string
	size, bits  int
	crc         bool
	theirs, own uint8
}{
	NoGuard:     {name: "none"},
	GuardT10CRC: {"T10-DIF CRC", 8, 16, false, 0, 1},
	GuardT10IP:  {"T10-DIF IP checksum", 8, 16, false, 1, 2},
	GuardCRC32:  {"CRC32", 4, 32, true, 0, 0x20},
	GuardCRC32C: {"CRC32C", 4, 32, true, 1, 0x40},
	GuardCRC64:  {"CRC64", 8, 64, true, 2, 0x50},
}

func (g Guard) String() string {
	if int(g) >= len(guards) {
		return fmt.Sprintf("guard(%d)", uint8(g))
	}
	return guards[g].name
}

// Escape is which T10-DIF blocks go without a check of their guard.
type Escape uint8

// The escapes.
const (
	NoEscape       Escape = iota
	EscapeAppTag          // those whose application tag is all ones
	EscapeBothTags        // those whose two tags are
)

// Protection is the signature that blocks have in memory, or on the wire. The zero value is none.
type Protection struct {
	Guard Guard
	// BlockSize is the bytes of data before each signature: 512, the default, 520, 4048, 4096 or 4160.
	BlockSize int
	// InvertSeed starts each guard from the inverse of its standard's seed, which is 0 for
	// T10-DIF and all ones for a CRC.
	InvertSeed bool

	// The rest is for T10-DIF. RefTag is the first block's, and goes up by one with each
	// block unless FixedRefTag is set.
	AppTag      uint16
	RefTag      uint32
	FixedRefTag bool
	Escape      Escape
}

// SignatureBytes is a set of a signature's bytes, with the first in the top bit.
type SignatureBytes uint8

// The fields of T10-DIF, and the whole of any signature.
const (
	GuardBytes  SignatureBytes = 0xc0
	AppTagBytes SignatureBytes = 0x30
	RefTagBytes SignatureBytes = 0x0f
	AllBytes    SignatureBytes = 0xff
)

// blockSizes is in the order of enum mlx5dv_block_size.
var blockSizes = [...]dataBlock{{512, 1}, {520, 2}, {4048, 6}, {4096, 3}, {4160, 4}}

type dataBlock struct {
	bytes    int
	selector uint8
}

// offer is the signatures that an adapter has.
type offer struct {
	blocks    uint64
	t10, crcs uint16
}

func offerOf(a libmlx5.DeviceAttr) offer { return offer{a.BlockSizes, a.T10Guards, a.CRCs} }

func (o offer) hasBlock(index int) bool { return o.blocks>>(index&63)&1 != 0 }

func (o offer) hasGuard(g Guard) bool {
	if guards[g].crc {
		return o.crcs>>guards[g].theirs&1 != 0
	}
	return o.t10>>guards[g].theirs&1 != 0
}

func (p *Protection) block() int {
	if p.BlockSize == 0 {
		return 512
	}
	return p.BlockSize
}

// blockIndex is the place in blockSizes, or -1.
func (p *Protection) blockIndex() int {
	for i, size := 0, p.block(); i < len(blockSizes); i++ {
		if blockSizes[i].bytes == size {
			return i
		}
	}
	return -1
}

func (p *Protection) check(side string, o offer) error {
	switch index := p.blockIndex(); {
	case *p == Protection{}:
	case p.Guard == NoGuard || int(p.Guard) >= len(guards) || p.Escape > EscapeBothTags:
		return ringdriver.Invalidf(configureVerb, "%s has Guard %v and Escape %d", side, p.Guard, p.Escape)
	case index < 0:
		return ringdriver.Invalidf(configureVerb, "%s has blocks of %d bytes, not 512, 520, 4048, 4096 or 4160", side, p.BlockSize)
	case guards[p.Guard].crc && (p.AppTag != 0 || p.RefTag != 0 || p.FixedRefTag || p.Escape != NoEscape):
		return ringdriver.Invalidf(configureVerb, "%s has a %v, which has no tags", side, p.Guard)
	case !o.hasGuard(p.Guard) || !o.hasBlock(index):
		return ringdriver.Unsupportedf(configureVerb, "the adapter has no %v over %d bytes", p.Guard, p.block())
	}
	return nil
}

// seed is the guard's, in its low bits.
func (p *Protection) seed() uint64 {
	if g := &guards[p.Guard]; g.crc != p.InvertSeed {
		return math.MaxUint64 >> (64 - g.bits)
	}
	return 0
}

// forProvider translates p for libmlx5.
func (p *Protection) forProvider() libmlx5.Protection {
	const countsUp, escapeShift = 1, 1 // of enum mlx5dv_sig_t10dif_flags
	if p.Guard == NoGuard {
		return libmlx5.Protection{}
	}
	g := &guards[p.Guard]
	c := libmlx5.Protection{
		Present: true, IsCRC: g.crc, BlockSize: uint32(p.blockIndex()), CRC: uint32(g.theirs), CRCSeed: p.seed(),
		Guard: uint32(g.theirs), GuardSeed: uint16(p.seed()), AppTag: p.AppTag, RefTag: p.RefTag, Flags: uint16(p.Escape) << escapeShift,
	}
	if !p.FixedRefTag {
		c.Flags |= countsUp
	}
	return c
}

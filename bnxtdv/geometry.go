package bnxtdv

import (
	"fmt"
	"math/bits"

	"github.com/goibv/goibv/ibv"
)

// The kernel works out a ring's size from the capacity that it is asked for,
// and never reports it. It adds a reserve, rounds up to a power of two unless
// the context's provider turned that off, and stops at the device's limit. We
// cannot see what the provider chose, so every capacity that we ask for gives
// the same ring either way.

const (
	slotSize    = 16
	headerSlots = 2
	// A static WQE takes 8 slots whatever it holds, and so does an SRQ's.
	staticShift = 3
	staticSlots = 1 << staticShift
	staticSGEs  = staticSlots - headerSlots

	// sendReserve is the part of a send ring, in WQEs, that the adapter keeps for itself.
	sendReserve = 128 + 1
	// A ring of variable WQEs has a multiple of 256 slots.
	leastVariableSlots = 256
	// mostSendEntries is what the 16-bit index of a CQE can count.
	mostSendEntries = 1 << 16

	leastCQEs = 32
)

// generation is a family of chips.
type generation uint8

const (
	p4 generation = 4
	p5 generation = 5
	p7 generation = 7
)

// generations has the chips that we know, by the number that the kernel reports.
var generations = map[uint16]generation{
	0x16c8: p4, 0x16c9: p4, 0x16ca: p4, 0x16cd: p4, 0x16ce: p4, 0x16cf: p4, 0x16d0: p4, 0x16d1: p4,
	0x16d2: p4, 0x16d5: p4, 0x16d6: p4, 0x16d7: p4, 0x16d8: p4, 0x16d9: p4, 0x16da: p4, 0x16db: p4,
	0x16df: p4, 0x16e0: p4, 0xc452: p4, 0xc454: p4, 0xd730: p4, 0xd802: p4, 0xd804: p4, 0xd808: p4,
	0x1750: p5, 0x1751: p5, 0x1752: p5,
	0x1760: p7, 0xd818: p7,
}

// geometry is what decides the sizes of a context's rings.
type geometry struct {
	generation generation
	variable   bool // send WQEs take only the slots that they need
	msnTable   bool

	maxCQEs, maxWRs, maxSRQWRs, maxSGEs, maxSRQSGEs uint32
}

func powerOfTwo(n uint32) uint32 { return 1 << bits.Len32(n-1) }

func slotsFor(bytes uint32) uint32 { return (bytes + slotSize - 1) / slotSize }

// ringEntries gives the size of a ring that holds depth entries beside its reserve.
func ringEntries(depth, reserve, limit uint32) uint32 {
	return min(powerOfTwo(depth+reserve), limit+reserve)
}

// cqShape describes a completion ring.
type cqShape struct {
	size    uint32 // in CQEs
	entries uint32 // what the user may count on
	// lag is how many CQEs are read before the adapter is told. A doorbell
	// costs more than a completion, so the ring is made larger to save most.
	lag uint32
}

func (g *geometry) cqShape(entries uint32) cqShape {
	size := ringEntries(max(2*entries, leastCQEs)-1, 1, g.maxCQEs)
	entries = max(entries, size/2)
	// Half of the spare room is left for terminal CQEs, which no request stands for.
	return cqShape{size, entries, max((size-entries)/2, 1)}
}

// sendShape describes a send ring, and the table of PSNs that follows it.
type sendShape struct {
	depth   uint32 // max_send_wr
	slots   uint32
	entries uint32 // where the indices of CQEs wrap
	shift   uint32 // from slots to the index in a doorbell

	table        tableFormat
	tableEntries uint32
	bytes        uint32 // all that the kernel pins
}

func (g *geometry) sendShape(depth, sges, inline uint32, reliable bool) (sendShape, error) {
	room := uint32(staticSGEs)
	if g.variable {
		room = g.maxSGEs
	}
	if sges > room || inline > room*slotSize {
		return sendShape{}, fmt.Errorf("MaxSendSGE is %d and MaxInline %d, and a send holds %d or %d: %w",
			sges, inline, room, room*slotSize, ibv.ErrLimit)
	}

	var s sendShape
	if g.variable {
		largest := headerSlots + max(sges, slotsFor(inline))
		s.slots = min(max(powerOfTwo((depth+sendReserve)*largest), leastVariableSlots), mostSendEntries)
		s.depth, s.entries = depth, s.slots
		if most := (s.slots - 1) / largest; depth > most {
			return sendShape{}, tooDeep(depth, most)
		}
	} else {
		if depth > mostSendEntries-sendReserve {
			return sendShape{}, tooDeep(depth, mostSendEntries-sendReserve)
		}
		s.entries = ringEntries(depth, sendReserve, g.maxWRs)
		s.depth, s.slots, s.shift = s.entries-sendReserve, s.entries*staticSlots, staticShift
	}
	s.bytes = s.slots * slotSize
	if reliable {
		g.addTable(&s)
	}
	return s, nil
}

func tooDeep(depth, most uint32) error {
	return fmt.Errorf("SendDepth is %d, and the ring's index allows %d: %w", depth, most, ibv.ErrLimit)
}

func (g *geometry) addTable(s *sendShape) {
	s.table, s.tableEntries = psnTable, s.entries
	pinned := uint32(8)
	if g.generation != p4 {
		// The kernel pins long entries even for an MSN table, whose are short.
		s.table, pinned = longPSNTable, 16
	}
	if g.msnTable {
		s.table, s.tableEntries = msnTable, powerOfTwo(s.entries)
	}
	s.bytes += s.tableEntries * pinned
	if g.msnTable && g.variable {
		s.tableEntries /= 2
	}
}

// recvShape describes a receive ring.
type recvShape struct {
	entries, stride uint32 // the stride is in bytes
	bytes           uint32 // all that the kernel pins
}

func (g *geometry) recvShape(depth, sges uint32) (recvShape, error) {
	entries := ringEntries(depth, 1, g.maxWRs)
	if g.variable {
		stride := (headerSlots + sges) * slotSize
		return recvShape{entries, stride, entries * stride}, nil
	}
	if sges > staticSGEs {
		return recvShape{}, fmt.Errorf("MaxRecvSGE is %d, and a receive holds %d: %w", sges, staticSGEs, ibv.ErrLimit)
	}
	return staticRecvShape(entries, g.maxSGEs), nil
}

// staticRecvShape has six segments in each entry. The kernel pins room for the
// device's longest list all the same.
func staticRecvShape(entries, longest uint32) recvShape {
	return recvShape{entries, staticSlots * slotSize, entries * (headerSlots + max(longest, staticSGEs)) * slotSize}
}

// srqShape describes a shared receive ring. The kernel takes only
// depths below its limit, and a ring that is not a power of two only from some
// providers.
func (g *geometry) srqShape(depth, sges uint32) (recvShape, error) {
	entries := powerOfTwo(depth + 1)
	if entries > g.maxSRQWRs {
		return recvShape{}, fmt.Errorf("SRQConfig.Depth is %d, and the direct path allows %d: %w",
			depth, powerOfTwo(g.maxSRQWRs+1)/2-1, ibv.ErrLimit)
	}
	if sges > staticSGEs {
		return recvShape{}, fmt.Errorf("SRQConfig.MaxSGE is %d, and a shared receive holds %d: %w", sges, staticSGEs, ibv.ErrLimit)
	}
	return staticRecvShape(entries, g.maxSRQSGEs), nil
}

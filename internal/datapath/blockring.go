package datapath

import (
	"unsafe"

	"github.com/goibv/goibv/internal/sys/be"
)

// A WQE of a [BlockRing] is a run of segments. It starts on a block, takes as many
// as it needs, and wraps at the ring's end.
const (
	SegmentSize      = 16
	BlockSize        = 64
	SegmentsPerBlock = BlockSize / SegmentSize
)

// BlockRing is a send ring in the format that mlx5 has. It lies in the seam so that a
// batch can write its usual requests inline, for a call to the driver adds a third to their
// cost. The driver supplies the opcodes and flags, and writes all else from the same parts.
//
// A WQE has a control segment, the destination unless that is the QP's peer, the remote
// buffer if there is one, and the payload. A request's mark is its WQE's counter.
type BlockRing struct {
	First    unsafe.Pointer
	Commands *ControlTable
	// Head is the QP's bits of the control segment's first word.
	Head uint64
	// Mask and Posted are in blocks. Posted does not wrap at the ring's end.
	Mask, Posted uint32
	// Extra is the driver's. Unless it is 0, only the driver can write the next WQE.
	Extra      uint32
	Addressing Addressing
}

// BlockSender is a [Sender] that has a BlockRing.
type BlockSender interface{ Blocks() *BlockRing }

// ControlTable has the bits that each [Request.Command] puts in a control segment's two words.
type ControlTable struct{ Head, Tail [Commands]uint64 }

// Words is a segment as the poster stores it, which a BlueFlame copy can then load without a stall.
type Words struct{ First, Second be.U64 }

// DataWords describes a buffer that is not empty. The length has 31 bits, and 0 means 2 GiB.
func DataWords(b Buffer) Words {
	return Words{be.Of64(b.length<<33>>1 | uint64(b.region.LKey)), be.Of64(b.addr)}
}

// RemoteWords describes the peer's buffer.
func RemoteWords(addr uint64, rkey uint32) Words { return Words{be.Of64(addr), be.U64(be.Of32(rkey))} }

// Block is one of the ring's.
type Block [SegmentsPerBlock]Words

// Vector is an address handle for a [BlockRing].
type Vector struct {
	// The first three fill a WQE's first block. Key is DC's access key, in
	// the place of a datagram's Q_Key, and the destination's number starts route.
	Key, route be.U64
	rest       struct{ path, gid [2]be.U64 } // as one array it would be copied by a call
	// Stream is DC's bits of the control segment's second word.
	Stream uint64
}

// Vector is the Data of a handle for a [BlockRing].
func (a *Address) Vector() *Vector { return (*Vector)(unsafe.Pointer(&a.Data)) }

// Block gives the block with that count.
func (s *BlockRing) Block(at uint32) unsafe.Pointer {
	return unsafe.Add(s.First, uintptr(at&s.Mask)*BlockSize)
}

// PutNumber writes a destination of [ToNumber] to a WQE, and gives the segment after it.
func (wqe *Block) PutNumber(num uint32) *Words {
	wqe[1].First = be.U64(be.Of32(num))
	return &wqe[2]
}

// PutVector writes a destination that has a handle to a WQE.
func (wqe *Block) PutVector(from *Vector, key be.U64, num uint32) {
	wqe[1] = Words{key, from.route | be.U64(be.Of32(num))}
	*(*struct{ path, gid [2]be.U64 })(unsafe.Pointer(&wqe[2])) = from.rest
}

// Control is the control segment of a WQE of so many segments that starts at that block.
// The value of r is its immediate field.
func (s *BlockRing) Control(at, segments uint32, r Request, stream uint64) Words {
	return Words{
		be.Of64(uint64(uint16(at))<<40 | s.Head | s.Commands.Head[uint8(r)] | uint64(segments)),
		be.Of64(uint64(r>>32) | s.Commands.Tail[uint8(r)] | stream),
	}
}

// NoBlocks stands in where the ring is of another kind.
var NoBlocks = BlockRing{Extra: 1}

// AddToBlocks gives a function that writes and records a valid send, write or read of one buffer
// that is not [Inline], and rings no doorbell. Extra must be 0. remote is for the last two.
// Unless to is Set, the request goes to the Queue's Dest if that is, and otherwise to the peer.
//
// Call the function at once: see [Inlined].
func AddToBlocks() func(s *BlockRing, q *Queue, id uint64, b Buffer, r Request, remote uint64, rkey uint32, to Dest) {
	return func(s *BlockRing, q *Queue, id uint64, b Buffer, r Request, remote uint64, rkey uint32, to Dest) {
		at, rest := s.Posted, uint32(1) // the segments after the destination, which share a block
		if r.Op() >= OpWrite {
			rest++
		}
		if q.Push(id, uint32(b.length), r, uint16(at)); !to.Set {
			to = q.Dest
		}
		switch {
		case !to.Set:
			wqe := (*Block)(s.Block(at))
			putPayload(&wqe[1], r, DataWords(b), RemoteWords(remote, rkey))
			wqe[0], s.Posted = s.Control(at, 1+rest, r, 0), at+1
		case to.Address == nil:
			wqe := (*Block)(s.Block(at))
			putPayload(wqe.PutNumber(to.Num), r, DataWords(b), RemoteWords(remote, rkey))
			wqe[0], s.Posted = s.Control(at, 2+rest, r, 0), at+1
		default:
			putPayload((*Words)(s.Block(at+1)), r, DataWords(b), RemoteWords(remote, rkey))
			from := to.Address.Vector()
			key, stream := from.Key, from.Stream
			if s.Addressing == ToDatagram {
				key, stream = be.U64(be.Of32(to.QKey)), 0
			}
			wqe := (*Block)(s.Block(at))
			wqe.PutVector(from, key, to.Num)
			wqe[0], s.Posted = s.Control(at, SegmentsPerBlock+rest, r, stream), at+2
		}
	}
}

func putPayload(next *Words, r Request, data, remote Words) {
	if r.Op() >= OpWrite {
		*next, next = remote, (*Words)(unsafe.Add(unsafe.Pointer(next), SegmentSize))
	}
	*next = data
}

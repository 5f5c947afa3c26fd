//go:build linux && cgo && (amd64 || arm64)

package mthca

import "github.com/goibv/goibv/internal/sim/dma"

// shape is what the adapter must know of a WQE before it can read it.
type shape struct {
	opcode, units uint8
}

// link is a WQE's account of the next.
type link struct {
	offset uint32
	shape
	// doorbell is set if Tavor must wait for one before it follows the link.
	doorbell bool
}

func readLink(wqe dma.Addr) link {
	word := wqe.Add(headerShape).LoadBE32() // written last
	target := wqe.Add(headerTarget).LoadBE32()
	return link{target & offsetMask, shape{uint8(target & opcodeMask), uint8(word & sizeMask)}, word&shapeDoorbell != 0}
}

// ring is a QP's send or receive queue.
type ring struct {
	buffer               dma.Addr
	first, stride, slots uint32
	record               record
	// WQEs have been announced up to head, and fetched up to tail. Arbel's receives use only tail.
	head, tail uint64
	shapes     []shape
}

func (r *ring) slot(n uint64) uint32   { return uint32(n % uint64(r.slots)) }
func (r *ring) offset(n uint64) uint32 { return r.first + r.slot(n)*r.stride }
func (r *ring) wqe(n uint64) dma.Addr  { return r.buffer.Add(int(r.offset(n))) }
func (r *ring) room() uint32           { return r.slots - uint32(r.head-r.tail) }

// linkTo reads the link that should lead to WQE n.
func (r *ring) linkTo(n uint64) link { return readLink(r.wqe(n + uint64(r.slots) - 1)) }

// announce adds a WQE, and says what is wrong with it, if anything.
func (r *ring) announce(l link) (fault string) {
	switch {
	case r.room() == 0:
		return "overflows the ring"
	case l.offset != r.offset(r.head):
		return "leads to the wrong WQE"
	case l.units == 0 || uint32(l.units)*unit > r.stride:
		return "gives a WQE an impossible size"
	}
	r.shapes[r.slot(r.head)] = l.shape
	r.head++
	return ""
}

// skipChain passes over the announced WQEs that Tavor's driver will reach from
// the one fetched last, and counts the doorbells among them.
func (r *ring) skipChain() (doorbells uint32) {
	for ; r.tail != r.head; r.tail++ {
		l := r.linkTo(r.tail)
		if l.units == 0 {
			break
		}
		if l.doorbell {
			doorbells++
		}
	}
	return doorbells
}

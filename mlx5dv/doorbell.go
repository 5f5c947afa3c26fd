package mlx5dv

import (
	"unsafe"

	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// Places in a queue's pair of doorbell records.
const (
	recordRecv, recordSend    = 0, 1 // of a QP
	recordConsumed, recordArm = 0, 1 // of a CQ
)

// A QP's and an SRQ's counters have 16 bits, and a CQ's have 24.
func workRecord(count uint32) uint32     { return uint32(be.Of32(count & 0xffff)) }
func consumedRecord(count uint32) uint32 { return uint32(be.Of32(count & numberMask)) }

const (
	armRegister      = 0x20 // the offset of a CQ's doorbell in the UAR page
	armSolicited     = 1 << 24
	armSequenceShift = 28
	armSequenceMask  = 3
)

// ringArm asks for an event. The adapter takes a request with the sequence
// number of the last event for a repeat, and ignores it.
func ringArm(record *uint32, uar unsafe.Pointer, cq, events, consumed uint32, solicitedOnly bool) {
	command := (events&armSequenceMask)<<armSequenceShift | consumed&numberMask
	if solicitedOnly {
		command |= armSolicited
	}
	mmio.Ring(record, uint32(be.Of32(command)),
		(*uint64)(unsafe.Add(uar, armRegister)), uint64(be.Of64(uint64(command)<<32|uint64(cq))))
}

// sendDoorbell is a send queue's record and register.
type sendDoorbell struct {
	record   *uint32
	register unsafe.Pointer
	// Doorbells alternate between the register's halves, so that the CPU cannot
	// merge two of them. offset is 0 or half.
	offset, half uint32
	// blueFlame is the most segments that may be written through the register.
	// It is 0 if another QP may ring there too, for two copies would mingle. The
	// QP then rings without libmlx5's lock, which an 8-byte store does not need.
	blueFlame uint32
	// announced is the first block that the adapter has not been told of.
	announced uint32
}

// ring tells the adapter of all that has been posted, of which the last WQE is at wqe and has that counter.
// If it is the only one, it hands over the whole of it, which saves a read across the bus.
func (qp *queuePair) ring(wqe unsafe.Pointer, counter uint16, segments uint32) {
	inlinedInner(func() {
		s := &qp.sq
		d := &s.doorbell
		first, register := d.announced, (*uint64)(unsafe.Add(d.register, d.offset))
		d.announced, d.offset = s.Posted, d.offset^d.half
		if uint16(first) != counter || segments == 1 || segments > d.blueFlame {
			mmio.Ring(d.record, workRecord(s.Posted), register, *(*uint64)(wqe))
		} else {
			mmio.RingCopy(d.record, workRecord(s.Posted), register, wqe, int(blocksFor(segments)), s.First, s.last)
		}
	})
}

// inlinedInner is datapath.InlinedVoid for a body that lies inside another.
func inlinedInner(body func()) { body() }

func (qp *queuePair) RingSend() error {
	if qp.sq.Posted != qp.sq.doorbell.announced {
		// A mark has the 16 bits of a counter, which is enough for the largest ring.
		counter := qp.sq.requests.Mark(qp.sq.requests.Head() - 1)
		wqe := qp.sq.Block(uint32(counter))
		qp.ring(wqe, counter, uint32((*controlSegment)(wqe).segments()))
	}
	return nil
}

package mthcadv

import (
	"errors"
	"fmt"

	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/be"
)

// sendRing is a QP's send queue. The WQEs since the last doorbell are a chain.
type sendRing struct {
	ring
	doorbell
	// wait is in each link inside a chain. It is 0 on Tavor, which runs to the end
	// of a chain, where Arbel counts.
	wait uint32
	// longest is the most WQEs in a chain, or 0 on Tavor, which has no limit.
	longest uint32
}

// command is what a request puts in its header, and in the link to it.
type command struct {
	flags         be.U32
	opcode, fence uint16
}

var commands = datapath.CommandTable(func(r datapath.Request) command {
	return command{
		flags:  be.Of32(flagSend | datapath.TranslateFlags[uint32](r, flagSignalled, 0, 0, flagSolicited)),
		opcode: uint16(opcodes[r.Op()]), fence: uint16(datapath.TranslateFlags[uint8](r, 0, 0, linkFence, 0)),
	}
})

// Each encoder writes what comes between the header's flags and the payload.

func (qp *queuePair) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	w := qp.sq.at(qp.sq.next)
	if r.Op() != datapath.OpSend {
		if r.Op() == datapath.OpSendInv {
			return unsupported(r)
		}
		w.imm = be.Of32(r.Value())
	}
	return qp.finish(w, unit, id, b, r)
}

func (qp *queuePair) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, qpn, qkey uint32) error {
	w := qp.sq.at(qp.sq.next)
	if r.Op() == datapath.OpSendImm {
		w.imm = be.Of32(r.Value())
	}
	s := (*datagramSegment)(w.at(unit))
	s.route[0], s.route[1], s.route[2], s.route[3] = to.Data[0], to.Data[1], to.Data[2], to.Data[3]
	s.qpn, s.qkey = be.Of32(qpn), be.Of32(qkey)
	return qp.finish(w, unit+datagramSize, id, b, r)
}

func (qp *queuePair) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	w := qp.sq.at(qp.sq.next)
	if r.Op() == datapath.OpWriteImm {
		w.imm = be.Of32(r.Value())
	}
	(*remoteSegment)(w.at(unit)).set(remote, rkey)
	return qp.finish(w, unit+remoteSize, id, b, r)
}

func (qp *queuePair) Atomic(id uint64, b datapath.Buffer, r datapath.Request, remote, compare, operand uint64) error {
	w := qp.sq.at(qp.sq.next)
	(*remoteSegment)(w.at(unit)).set(remote, r.Value())
	s := (*atomicSegment)(w.at(unit + remoteSize))
	s.operand, s.compare = be.Of64(operand), be.Of64(compare)
	return qp.finish(w, unit+remoteSize+atomicSize, id, b, r)
}

func (*queuePair) Invalidate(_ uint64, r datapath.Request) error { return unsupported(r) }

func (*queuePair) Bind(_ uint64, _ datapath.Buffer, r datapath.Request, _ *datapath.Window, _ uint32) error {
	return unsupported(r)
}

func unsupported(r datapath.Request) error {
	return fmt.Errorf("%w: the adapter has no %v", errors.ErrUnsupported, ringdriver.Op(r))
}

// finish adds the payload to the size bytes of w, and posts it. It is inlined with
// size constant, and makes no call for one buffer but to ring the doorbell.
func (qp *queuePair) finish(w wqe, size uint32, id uint64, b datapath.Buffer, r datapath.Request) error {
	return datapath.Inlined(func() error {
		if uint64(r&(datapath.Listed|datapath.Inline))|b.Len()&lengthInline != 0 {
			return qp.finishAny(id, b, r, w, size)
		}
		w.data(size).set(b.Segment())
		s := &qp.sq
		s.requests.PushUnmarked(id, uint32(b.Len()), r)
		if s.chain(w, size/unit+1, r); r&datapath.Batched == 0 || s.count == s.longest {
			s.announce()
		}
		return nil
	})
}

// finishAny is finish for any payload.
func (qp *queuePair) finishAny(id uint64, b datapath.Buffer, r datapath.Request, w wqe, size uint32) error {
	s := &qp.sq
	switch {
	case r&datapath.Inline != 0:
		payload := b.Bytes()
		*(*be.U32)(w.at(size)) = be.Of32(lengthInline | uint32(len(payload)))
		ringdriver.CopyInline(w.at(size+inlineHeaderSize), payload)
		size += inlineHeaderSize + uint32(b.Len()) + unit - 1
	case oversize(s.requests, b, r):
		return errSegment
	default:
		size = w.putList(size, s.requests.List())
	}
	s.requests.PushUnmarked(id, uint32(b.Len()), r)
	if s.chain(w, size/unit, r); r&datapath.Batched == 0 || s.count == s.longest {
		s.announce()
	}
	return nil
}

// chain adds w, which has so many units, to the chain.
func (s *sendRing) chain(w wqe, units uint32, r datapath.Request) {
	datapath.InlinedVoid(func() {
		c := &commands[r.Command()]
		if s.record == nil {
			w.link = link{}
		}
		w.flags = c.flags
		offset, previous := s.advance()
		target, shape, wait := offset|uint32(c.opcode), units|uint32(c.fence), s.wait
		if s.count++; s.count == 1 {
			s.target, s.shape, wait = target, shape, linkDoorbell
		}
		s.at(previous).link.set(target, shape|wait)
	})
}

// announce rings the doorbell for a chain that is not empty.
func (s *sendRing) announce() {
	datapath.InlinedVoid(func() {
		first := s.target
		if s.record != nil {
			head := s.requests.Head()
			publish(s.record, head)
			first = first&linkOpcodeMask | s.count<<doorbellCountShift | uint32(uint16(head-s.count))<<doorbellCounterShift
		}
		s.count = 0
		s.register.ring(first|s.shape&linkFence/(linkFence/doorbellFence), s.name|s.shape&linkSizeMask)
	})
}

func (qp *queuePair) RingSend() error {
	if qp.sq.count != 0 {
		qp.sq.announce()
	}
	return nil
}

//go:build linux && cgo && (amd64 || arm64)

package mthca

import (
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/dma"
)

// sharedQueue is an SRQ, whose WQEs the adapter takes in the order of their links.
type sharedQueue struct {
	*codec
	srq           *sim.SRQ
	buffer        dma.Addr
	stride, slots uint32
	record        record

	next    uint32 // the offset of the WQE to fetch
	fetched uint32
	// Tavor's doorbells have announced so many WQEs, of which the last is at newest.
	announced, newest uint32
	unannounced       uint32 // the offset of the one after it
}

func (k *codec) CreateSRQ(srq *sim.SRQ, call *sim.Call) (sim.SRQCodec, error) {
	req, err := request[srqRequest](call)
	if err != nil {
		return nil, err
	}
	s := &sharedQueue{
		codec: k, srq: srq, stride: strideFor(unit + srq.MaxSGE*unit), slots: k.slots(srq.MaxWR + 1),
		record: newRecord(req.Page, req.Index, sharedRecord, srq.Num),
	}
	if s.buffer, err = findRing(srq.PD, req.Key, s.slots*s.stride, 0); err != nil {
		return nil, err
	}
	srq.MaxWR, s.newest = s.slots-1, (s.slots-1)*s.stride
	call.Respond(srq.Num)
	return s, nil
}

func (*sharedQueue) Destroy() {}

// after follows the link of a posted WQE, which the spare one makes final.
func (s *sharedQueue) after(offset uint32) uint32 {
	l := readLink(s.buffer.Add(int(offset)))
	if l.opcode != 1 || l.offset%s.stride != 0 || l.offset/s.stride >= s.slots || l.offset == offset {
		s.dev.Violatef("SRQ %#x: the WQE at %#x was posted with the link %+v", s.srq.Num, offset, l)
		return 0
	}
	return l.offset
}

func (s *sharedQueue) doorbell(offset, count uint32) {
	if offset != s.unannounced || s.announced-s.fetched+count >= s.slots {
		s.dev.Violatef("SRQ %#x: a doorbell for %d WQEs at %#x, with %d posted and the next at %#x",
			s.srq.Num, count, offset, s.announced-s.fetched, s.unannounced)
		return
	}
	for range count {
		s.announce()
	}
}

func (s *sharedQueue) announce() {
	s.announced, s.newest, s.unannounced = s.announced+1, s.unannounced, s.after(s.unannounced)
}

func (s *sharedQueue) Posted() int {
	switch {
	case s.arbel:
		return int(s.ahead(s.record, s.fetched, s.slots-1))
	case s.trapped:
		s.dev.DeliverStores()
	default:
		s.followLinks()
	}
	return int(s.announced - s.fetched)
}

func (s *sharedQueue) FetchRecv(wr *sim.RecvWR) bool {
	if s.Posted() == 0 {
		return false
	}
	wqe := readWQE(s.buffer.Add(int(s.next)), s.stride)
	s.dev.Trace(sim.TraceSRQ, s.srq.Num, s.next/s.stride, decodeRecv(wqe, wr))
	wr.Tag[0], s.next = uint64(s.next), s.after(s.next)
	s.fetched++
	return true
}

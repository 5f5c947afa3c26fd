//go:build linux && cgo && (amd64 || arm64)

package bnxt

import (
	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
)

type srq struct {
	*sim.SRQ
	rq         workRing
	togglePage *sim.Page
}

func (x *context) CreateSRQ(engine *sim.SRQ, call *sim.Call) (_ sim.SRQCodec, err error) {
	limit := x.dev.Model.Limits.SRQDepth
	if int(engine.MaxWR) >= limit {
		return nil, unix.EINVAL
	}
	var addr uint64
	if call.Request(&addr, 16) != nil {
		return nil, unix.EFAULT
	}
	s := &srq{SRQ: engine, rq: workRing{x: x, unitSlots: staticSlots, most: staticSlots}}
	s.Silent = s.FirstLimit == 0 // as with a kernel that lacks the fix of 2025
	s.rq.producer.size = x.entries(s.MaxWR, 1, limit)
	size := s.rq.producer.size * staticSlots * slotSize
	if s.rq.base, err = x.pin(addr, size, size); err != nil {
		return nil, err
	}
	if x.p7 {
		if s.togglePage, err = x.newPage(); err != nil {
			x.unpin(s.rq.base)
			return nil, err
		}
	}
	call.Respond(&struct {
		ID, _ uint32
		Mask  uint64
	}{ID: s.Num, Mask: when[uint64](x.p7, hasTogglePage)})
	return s, nil
}

func (s *srq) ring(d doorbell) {
	if d.kind() == ringSRQ {
		s.rq.ring(d)
	} else if s.SetLimit(d.index()) != nil {
		s.rq.x.dev.Violatef("SRQ %d: doorbell %#016x arms a limit beyond its depth", s.Num, uint64(d))
	}
}

func (s *srq) FetchRecv(wr *sim.RecvWR) bool { return s.rq.fetchRecv(sim.TraceSRQ, s.Num, wr) }

func (s *srq) Posted() int {
	s.rq.x.dev.DeliverStores()
	return int(s.rq.pending)
}

func (s *srq) Destroy() {
	s.rq.x.unpin(s.rq.base)
	if s.togglePage != nil {
		s.togglePage.Free()
	}
}

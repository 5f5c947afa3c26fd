package efadv

import (
	"errors"
	"math"
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// sendRing is a QP's send queue, which is in the adapter and must not be read. A request's
// number in the ledger is its WQE's counter.
type sendRing struct {
	first    unsafe.Pointer
	doorbell *uint32
	// staged has room for as many WQEs as one doorbell may announce. The first count await it.
	staged      unsafe.Pointer
	count, room int
	// A counter times toPhase has its lap at phaseBit.
	mask, toPhase uint32

	reads, writes bool
}

func (s *sendRing) next() *sendWQE { return (*sendWQE)(unsafe.Add(s.staged, s.count*sendSize)) }

const (
	mostStaged = 64
	// unusual are the bits of a request that needs a closer look.
	unusual = datapath.Unsignalled | datapath.Fence | datapath.Listed | datapath.Inline
)

func (qp *queuePair) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	to := &qp.sends.Dest
	if !to.Set {
		return datapath.ErrNoDest
	}
	return qp.SendTo(id, b, r, to.Address, to.Num, to.QKey)
}

func (qp *queuePair) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, qpn, qkey uint32) error {
	w := qp.sq.next()
	w.route, w.qkey = uint64(r.Value())|uint64(to.Number)<<handleShift, uint64(qkey)
	if r&unusual != 0 || qpn > math.MaxUint16 || qp.Stopped.Load() {
		return qp.sendAny(id, b, r, qpn)
	}
	w.body[0].setLocal(b.Segment())
	w.body[1] = segment{}
	return qp.seal(w, 1<<countShift|uint64(qpn)<<destShift, id, uint32(b.Len()), r)
}

// sendAny ends SendTo for any payload.
func (qp *queuePair) sendAny(id uint64, b datapath.Buffer, r datapath.Request, qpn uint32) error {
	if err := qp.Check(qp.sends.Queue, r, qpn); err != nil {
		return err
	}
	w, head := qp.sq.next(), uint64(qpn)<<destShift
	if w.body = [2]segment{}; r&datapath.Inline != 0 {
		head |= b.Len()<<countShift | uint64(controlInline)<<controlShift
		ringdriver.CopyInline(unsafe.Pointer(&w.body), b.Bytes())
	} else {
		list := qp.sends.List()
		head |= uint64(len(list)) << countShift
		for i := range list {
			w.body[i].setLocal(list[i].Addr, list[i].Length, list[i].LKey)
		}
	}
	return qp.seal(w, head, id, uint32(b.Len()), r)
}

func (qp *queuePair) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	s, to := &qp.sq, &qp.sends.Dest
	if !to.Set {
		return datapath.ErrNoDest
	}
	w := s.next()
	w.route, w.qkey = uint64(r.Value())|uint64(to.Address.Number)<<handleShift, uint64(to.QKey)
	w.body[0].set(remote, uint32(b.Len()), rkey)
	if r&unusual != 0 || to.Num > math.MaxUint16 || !s.reads || !s.writes && r.Op() != datapath.OpRead || qp.Stopped.Load() {
		return qp.rdmaAny(id, b, r)
	}
	w.body[1].setLocal(b.Segment())
	return qp.seal(w, 1<<countShift|uint64(to.Num)<<destShift, id, uint32(b.Len()), r)
}

// rdmaAny ends RDMA for any payload.
func (qp *queuePair) rdmaAny(id uint64, b datapath.Buffer, r datapath.Request) error {
	q, w, count := qp.sends.Queue, qp.sq.next(), uint64(1)
	switch err := qp.Check(q, r, q.Dest.Num); {
	case err != nil:
		return err
	case r&datapath.Listed == 0:
		w.body[1].setLocal(b.Segment())
	case len(q.List()) == 0:
		w.body[1], count = segment{}, 0
	default:
		only := q.List()[0]
		w.body[1].setLocal(only.Addr, only.Length, only.LKey)
	}
	return qp.seal(w, count<<countShift|uint64(q.Dest.Num)<<destShift, id, uint32(b.Len()), r)
}

// seal adds what every request has to the head of the WQE that is being built, and records the request.
func (qp *queuePair) seal(w *sendWQE, head, id uint64, length uint32, r datapath.Request) error {
	return datapath.Inlined(func() error {
		s, q := &qp.sq, qp.sends.Queue
		seq := q.Head()
		w.head = head | uint64(controls[r.Op()])<<controlShift | uint64(seq*s.toPhase&phaseBit) | uint64(q.Mark(seq))
		q.PushUnmarked(id, length, r)
		if s.count++; r&datapath.Batched == 0 || s.count == s.room {
			count := s.count
			s.count = 0
			mmio.CopyToRing(s.first, s.mask, seq+1-uint32(count), s.staged, count, s.doorbell)
		}
		return nil
	})
}

func (qp *queuePair) RingSend() error {
	if s := &qp.sq; s.count != 0 {
		mmio.CopyToRing(s.first, s.mask, qp.sends.Head()-uint32(s.count), s.staged, s.count, s.doorbell)
		s.count = 0
	}
	return nil
}

// Neither transport has the operations below, so ibv refuses them first.

func (*queuePair) Atomic(uint64, datapath.Buffer, datapath.Request, uint64, uint64, uint64) error {
	return errors.ErrUnsupported
}

func (*queuePair) Invalidate(uint64, datapath.Request) error { return errors.ErrUnsupported }

func (*queuePair) Bind(uint64, datapath.Buffer, datapath.Request, *datapath.Window, uint32) error {
	return errors.ErrUnsupported
}

package efadv

import (
	"errors"
	"math"
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// sendRing is a QP's send queue, which is in the adapter and must not be read. A request's
// number in the ledger is its WQE's counter.
type sendRing struct {
	first    unsafe.Pointer
	doorbell *uint32
	// staged has room for as many WQEs as one doorbell may announce. The first count await it.
	staged      unsafe.Pointer
	count, room uint32
	// A counter times toPhase has its lap at phaseBit.
	mask, toPhase uint32

	// controls has the field for each operation, in its place in a head, or 0 if the adapter lacks it.
	controls [datapath.Ops]uint32
}

func (s *sendRing) next() *sendWQE {
	return (*sendWQE)(unsafe.Add(s.staged, uintptr(s.count)*sendSize))
}

const (
	mostStaged = 64
	// lacking are the flags that no request can have.
	lacking = datapath.Unsignalled | datapath.Fence
)

func (qp *queuePair) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	to := &qp.sends.Dest
	if !to.Set {
		return datapath.ErrNoDest
	}
	return qp.send(id, b, r, to.Address, to.Num, to.QKey)
}

func (qp *queuePair) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, qpn, qkey uint32) error {
	return qp.send(id, b, r, to, qpn, qkey)
}

func (qp *queuePair) send(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, qpn, qkey uint32) error {
	return datapath.Inlined(func() error {
		switch {
		case r&lacking != 0, qpn > math.MaxUint16, qp.Stopped.Load():
			return qp.Check(qp.sends.Queue, r, qpn)
		}
		w := qp.sq.next()
		w.route, w.qkey, w.body[1] = uint64(r>>32)|uint64(to.Number)<<handleShift, uint64(qkey), segment{}
		head := uint64(qp.sq.controls[r%datapath.Ops]) | uint64(qpn)<<destShift
		switch {
		case r&(datapath.Listed|datapath.Inline) == 0:
			head, w.body[0] = head|1<<countShift, local(b.Segment())
		case r&datapath.Listed != 0:
			list := qp.sends.List()
			if head, w.body[0] = head|uint64(len(list))<<countShift, (segment{}); len(list) > 0 {
				w.body[0] = listed(&list[0])
			}
			if len(list) > 1 {
				w.body[1] = listed(&list[1])
			}
		default:
			head, w.body[0] = head|b.Len()<<countShift|uint64(controlInline)<<controlShift, segment{}
			copyInline(unsafe.Pointer(&w.body), b.Bytes())
		}
		qp.seal(w, head, id, uint32(b.Len()), r)
		return nil
	})
}

func (qp *queuePair) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	q := qp.sends.Queue
	to, head := &q.Dest, uint64(qp.sq.controls[r%datapath.Ops])
	switch {
	case !to.Set:
		return datapath.ErrNoDest
	case r&(lacking|datapath.Inline|datapath.Listed) != 0, to.Num > math.MaxUint16, head == 0, qp.Stopped.Load():
		return qp.rdmaListed(id, b, r, remote, rkey)
	}
	w := qp.sq.next()
	w.route, w.qkey = uint64(r>>32)|uint64(to.Address.Number)<<handleShift, uint64(to.QKey)
	w.body[0] = segment{b.Len() | uint64(rkey)<<32, remote}
	w.body[1] = local(b.Segment())
	qp.seal(w, head|uint64(to.Num)<<destShift|1<<countShift, id, uint32(b.Len()), r)
	return nil
}

// rdmaListed refuses a read or a write, or posts one whose list has a buffer or none.
func (qp *queuePair) rdmaListed(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	q := qp.sends.Queue
	if err := qp.Check(q, r, q.Dest.Num); err != nil {
		return err
	}
	w, list := qp.sq.next(), q.List()
	w.route, w.qkey = uint64(r>>32)|uint64(q.Dest.Address.Number)<<handleShift, uint64(q.Dest.QKey)
	if w.body = [2]segment{{b.Len() | uint64(rkey)<<32, remote}}; len(list) != 0 {
		w.body[1] = listed(&list[0])
	}
	qp.seal(w, uint64(qp.sq.controls[r.Op()])|uint64(q.Dest.Num)<<destShift|uint64(len(list))<<countShift, id, uint32(b.Len()), r)
	return nil
}

// copyInline makes no call, which would cost more than the copy. Its two moves overlap.
func copyInline(to unsafe.Pointer, payload []byte) {
	datapath.InlinedVoid(func() {
		switch from, n := unsafe.Pointer(unsafe.SliceData(payload)), len(payload); {
		case n >= 16:
			*(*[16]byte)(to) = *(*[16]byte)(from)
			*(*[16]byte)(unsafe.Add(to, n-16)) = *(*[16]byte)(unsafe.Add(from, n-16))
		case n >= 8:
			*(*[8]byte)(to) = *(*[8]byte)(from)
			*(*[8]byte)(unsafe.Add(to, n-8)) = *(*[8]byte)(unsafe.Add(from, n-8))
		default:
			for i, b := range payload {
				(*[8]byte)(to)[i] = b
			}
		}
	})
}

// seal records the request, and ends the head of its WQE.
func (qp *queuePair) seal(w *sendWQE, head, id uint64, length uint32, r datapath.Request) {
	datapath.InlinedVoid(func() {
		s := &qp.sq
		seq, mark := qp.sends.Push(id, length, r)
		w.head = head | uint64(seq*s.toPhase&phaseBit|uint32(mark))
		if s.count++; r&datapath.Batched == 0 || s.count == s.room {
			count := s.count
			s.count = 0
			mmio.CopyToRing(s.first, s.mask, seq+1-count, s.staged, int(count), s.doorbell)
		}
	})
}

func (qp *queuePair) RingSend() error {
	if s := &qp.sq; s.count != 0 {
		mmio.CopyToRing(s.first, s.mask, qp.sends.Head()-s.count, s.staged, int(s.count), s.doorbell)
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

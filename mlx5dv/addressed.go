package mlx5dv

import (
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/be"
)

// XRC and DC have RC's requests, with the queue's Dest after the control segment.
// They have encoders of their own, so that RC's have nothing to test.
type (
	xrcQP struct{ *queuePair }
	dcQP  struct{ *queuePair }
)

// start writes the SRQ's number into the next WQE, and gives that.
func (qp xrcQP) start(srq uint32) unsafe.Pointer {
	wqe := qp.sq.block(qp.sq.posted)
	(*xrcSegment)(unsafe.Add(wqe, segmentSize)).srq = be.Of32(srq)
	return wqe
}

func (qp xrcQP) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	return qp.SendTo(id, b, r, nil, qp.sq.requests.Dest.Num, 0)
}

func (qp xrcQP) SendTo(id uint64, b datapath.Buffer, r datapath.Request, _ *datapath.Address, srq, _ uint32) error {
	qp.finish(qp.start(srq), 2, id, b, r)
	return nil
}

func (qp xrcQP) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	wqe := qp.start(qp.sq.requests.Dest.Num)
	(*block)(wqe)[2] = remoteWords(remote, rkey)
	qp.finish(wqe, 3, id, b, r)
	return nil
}

func (qp xrcQP) Atomic(id uint64, b datapath.Buffer, r datapath.Request, remote, compare, operand uint64) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	wqe := qp.start(qp.sq.requests.Dest.Num)
	(*block)(wqe)[2] = remoteWords(remote, r.Value())
	(*atomicSegment)(unsafe.Add(wqe, 3*segmentSize)).set(r, compare, operand)
	qp.finish(wqe, 4, id, b, r.Without())
	return nil
}

// start fills the first block of the next WQE with the target's address, and gives that.
func (qp dcQP) start(to *datapath.Address, dct uint32) unsafe.Pointer {
	return datapath.Inlined(func() unsafe.Pointer {
		s := &qp.sq
		if to.Stream != 0 {
			s.extra |= extras(to.Stream) << extraStreamShift
		}
		wqe := s.block(s.posted)
		v, from := (*vectorWords)(unsafe.Add(wqe, segmentSize)), vectorOf(to)
		v.key, v.route = be.Of64(to.AccessKey), from.aim(dct)
		v.rest = from.rest
		return wqe
	})
}

func (qp dcQP) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	return qp.SendTo(id, b, r, qp.sq.requests.Dest.Address, qp.sq.requests.Dest.Num, 0)
}

func (qp dcQP) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, dct, _ uint32) error {
	qp.finish(qp.start(to, dct), segmentsPerBlock, id, b, r)
	return nil
}

func (qp dcQP) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	*(*words)(qp.sq.block(qp.sq.posted + 1)) = remoteWords(remote, rkey)
	qp.finish(qp.start(qp.sq.requests.Dest.Address, qp.sq.requests.Dest.Num), segmentsPerBlock+1, id, b, r)
	return nil
}

func (qp dcQP) Atomic(id uint64, b datapath.Buffer, r datapath.Request, remote, compare, operand uint64) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	second := qp.sq.block(qp.sq.posted + 1)
	*(*words)(second) = remoteWords(remote, r.Value())
	(*atomicSegment)(unsafe.Add(second, segmentSize)).set(r, compare, operand)
	qp.finish(qp.start(qp.sq.requests.Dest.Address, qp.sq.requests.Dest.Num), segmentsPerBlock+2, id, b, r.Without())
	return nil
}

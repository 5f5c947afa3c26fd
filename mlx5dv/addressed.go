package mlx5dv

import (
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
)

// XRC and DC have RC's requests, with the queue's Dest after the control segment.
// They have encoders of their own, so that RC's have nothing to test.
type (
	xrcQP struct{ *queuePair }
	dcQP  struct{ *queuePair }
)

// start writes the destination into the next WQE, and gives that.
func (qp xrcQP) start(srq uint32) unsafe.Pointer {
	wqe := qp.sq.Block(qp.sq.Posted)
	(*block)(wqe).PutNumber(srq)
	return wqe
}

func (qp xrcQP) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	return qp.SendTo(id, b, r, nil, qp.sq.requests.Dest.Num, 0)
}

func (qp xrcQP) SendTo(id uint64, b datapath.Buffer, r datapath.Request, _ *datapath.Address, srq, _ uint32) error {
	return qp.finish(qp.start(srq), 2, id, b, r, 0)
}

func (qp xrcQP) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	wqe := qp.start(qp.sq.requests.Dest.Num)
	(*block)(wqe)[2] = datapath.RemoteWords(remote, rkey)
	return qp.finish(wqe, 3, id, b, r, 0)
}

func (qp xrcQP) Atomic(id uint64, b datapath.Buffer, r datapath.Request, remote, compare, operand uint64) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	wqe := qp.start(qp.sq.requests.Dest.Num)
	(*block)(wqe)[2] = datapath.RemoteWords(remote, r.Value())
	(*atomicSegment)(unsafe.Add(wqe, 3*segmentSize)).set(r, compare, operand)
	return qp.finish(wqe, 4, id, b, r.Without(), 0)
}

func (qp dcQP) start(to *datapath.Vector, dct uint32) unsafe.Pointer {
	wqe := qp.sq.Block(qp.sq.Posted)
	(*block)(wqe).PutVector(to, to.Key, dct)
	return wqe
}

func (qp dcQP) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	if !qp.sq.requests.Dest.Set {
		return datapath.ErrNoDest
	}
	return qp.SendTo(id, b, r, qp.sq.requests.Dest.Address, qp.sq.requests.Dest.Num, 0)
}

func (qp dcQP) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, dct, _ uint32) error {
	return qp.finish(qp.start(to.Vector(), dct), segmentsPerBlock, id, b, r, to.Vector().Stream)
}

func (qp dcQP) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	dest := &qp.sq.requests.Dest
	if !dest.Set {
		return datapath.ErrNoDest
	}
	to := dest.Address
	*(*words)(qp.sq.Block(qp.sq.Posted + 1)) = datapath.RemoteWords(remote, rkey)
	return qp.finish(qp.start(to.Vector(), dest.Num), segmentsPerBlock+1, id, b, r, to.Vector().Stream)
}

func (qp dcQP) Atomic(id uint64, b datapath.Buffer, r datapath.Request, remote, compare, operand uint64) error {
	dest := &qp.sq.requests.Dest
	if !dest.Set {
		return datapath.ErrNoDest
	}
	to, second := dest.Address, qp.sq.Block(qp.sq.Posted+1)
	*(*words)(second) = datapath.RemoteWords(remote, r.Value())
	(*atomicSegment)(unsafe.Add(second, segmentSize)).set(r, compare, operand)
	return qp.finish(qp.start(to.Vector(), dest.Num), segmentsPerBlock+2, id, b, r.Without(), to.Vector().Stream)
}

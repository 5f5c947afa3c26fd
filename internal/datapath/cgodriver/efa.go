package cgodriver

import (
	"math"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
)

// efaOrder is the state of a QP whose requests complete in any order.
type efaOrder struct {
	*providerqueue.EFAQP
	sends, recvs datapath.Unordered
}

// efaQP checks each request before it goes on.
type efaQP struct {
	datapath.QP
	sends   *datapath.Queue
	control *providerqueue.EFAQP
}

func (qp *queuePair) forEFA(inner datapath.QP, control *providerqueue.EFAQP) datapath.QP {
	order, post := &efaOrder{control, datapath.NewUnordered(qp.sends, 0), datapath.NewUnordered(qp.recvs, 0)}, qp.post
	qp.order, qp.datagram = order, true
	qp.post = func(wrs []cgo.SendWR) (int, error) {
		for i := range wrs {
			wrs[i].ID = withMark(wrs[i].ID, qp.sends)
			wrs[i].Flags &^= cgo.SendSolicited // no CQ of this adapter waits for those alone
		}
		return post(wrs)
	}
	return efaQP{inner, qp.sends, control}
}

func withMark(id uint64, q *datapath.Queue) uint64 {
	return id&^math.MaxUint32 | uint64(q.Mark(uint32(id)))
}

// prepareEFA gives receives their marks. A length has 16 bits there, of which libefa 44
// keeps the low ones. No message is as long.
func (q *recvBatch) prepareEFA() {
	c := &q.recv
	for i := range c.wrs[:c.count] {
		c.wrs[i].ID = withMark(c.wrs[i].ID, q.recvs)
	}
	for i := range c.sges[:c.segments] {
		c.sges[i].Length = min(c.sges[i].Length, math.MaxUint16)
	}
}

func (qp efaQP) Modify(attr *cgo.QPAttr, mask uint32) error { return qp.control.Modify(attr, mask) }

func (qp efaQP) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	if err := qp.control.Check(qp.sends, r, qp.sends.Dest.Num); err != nil {
		return err
	}
	return qp.QP.Send(id, b, r)
}

func (qp efaQP) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, qpn, qkey uint32) error {
	if err := qp.control.Check(qp.sends, r, qpn); err != nil {
		return err
	}
	return qp.QP.SendTo(id, b, r, to, qpn, qkey)
}

func (qp efaQP) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	if err := qp.control.Check(qp.sends, r, qp.sends.Dest.Num); err != nil {
		return err
	}
	return qp.QP.RDMA(id, b, r, remote, rkey)
}

package cgodriver

import (
	"errors"
	"syscall"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
)

// recvBatch is the [datapath.Receiver] of a QP, or of an SRQ if shared is set.
type recvBatch struct {
	recv   batch[cgo.RecvWR]
	recvs  *datapath.Queue
	shared *datapath.Pool
	recvID uint64 // all of a wr_id but the number
	qp     *cgo.QP
	srq    *cgo.SRQ
	faults *providerqueue.Faults
	order  *efaOrder // nil on other adapters
}

var padding = []datapath.Segment{{}}

func (q *recvBatch) Recv(id uint64, b datapath.Buffer, r datapath.Request) error {
	c, segments := &q.recv, int32(1)
	if r&datapath.Listed != 0 {
		list := q.recvs.List()
		if len(list) == 0 && q.faults.PadRecv {
			list = padding
		}
		segments = c.addList(list)
	} else {
		if !c.fits(1, 1) {
			c.reserve(1, 1)
		}
		sge := &c.sges[c.segments]
		sge.Addr, sge.Length, sge.LKey = b.Segment()
		c.segments++
	}
	wr := &c.wrs[c.count]
	c.count++
	if wr.NumSGE = segments; q.shared != nil {
		wr.ID = q.recvID | uint64(q.shared.Take(id))
	} else {
		wr.ID = q.recvID | uint64(q.recvs.PushRecv(id))
	}
	if r&datapath.Batched != 0 {
		return nil
	}
	return q.RingRecv()
}

func (q *recvBatch) RecvList(list datapath.Receives) (n int) {
	c := &q.recv
	if !c.fits(list.Len(), list.Len()) {
		c.reserve(list.Len(), list.Len())
	}
	wrs, sges, domain := c.wrs[c.count:][:list.Len()], c.sges[c.segments:][:list.Len()], q.recvs.Domain()
	for ; n < len(wrs); n++ {
		next := list.At(n)
		if !next.Buf.Usual(domain) {
			break
		}
		sges[n].Addr, sges[n].Length, sges[n].LKey = next.Buf.Segment()
		if wrs[n].NumSGE = 1; q.shared != nil {
			wrs[n].ID = q.recvID | uint64(q.shared.Take(next.ID))
		} else {
			wrs[n].ID = q.recvID | uint64(q.recvs.PushRecv(next.ID))
		}
	}
	c.count, c.segments = c.count+n, c.segments+n
	return n
}

func (q *recvBatch) RingRecv() error {
	if q.order != nil {
		q.prepareEFA()
	}
	wrs := q.recv.take()
	if q.shared != nil {
		n, err := q.srq.PostRecv(wrs, q.recv.sges)
		q.shared.Untake(len(wrs) - n)
		return err
	}
	n, err := q.qp.PostRecv(wrs, q.recv.sges)
	if err != nil {
		if q.recvs.Unpush(len(wrs) - n); q.faults.NoLatePosts && errors.Is(err, syscall.EINVAL) {
			err = providerqueue.ErrStopped
		}
	}
	return err
}

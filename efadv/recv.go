package efadv

import (
	"unsafe"

	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// recvRing is a QP's receive queue, which has an entry for each buffer.
type recvRing struct {
	first    unsafe.Pointer
	doorbell *uint32
	mask     uint32
	posted   uint32
}

func (r *recvRing) at(counter uint32) *recvWQE {
	return (*recvWQE)(unsafe.Add(r.first, uintptr(counter&r.mask)*recvSize))
}

func (qp *queuePair) Recv(id uint64, b datapath.Buffer, r datapath.Request) error {
	if qp.Stopped.Load() {
		return providerqueue.ErrStopped
	}
	ring, q := &qp.rq, qp.recvs.Queue
	if first := recvFirst | uint64(q.Mark(q.Head())); r&datapath.Listed != 0 {
		ring.putList(q.List(), first)
	} else {
		addr, length, lkey := b.Segment()
		ring.at(ring.posted).set(addr, length, lkey, first|recvLast)
		ring.posted++
	}
	if q.PushRecv(id); r&datapath.Batched == 0 {
		mmio.Doorbell32(ring.doorbell, uint32(uint16(ring.posted)))
	}
	return nil
}

var noBuffer = []datapath.Segment{{}}

func (r *recvRing) putList(list []datapath.Segment, marks uint64) {
	if len(list) == 0 {
		list = noBuffer
	}
	for i, s := range list {
		if i == len(list)-1 {
			marks |= recvLast
		}
		r.at(r.posted).set(s.Addr, s.Length, s.LKey, marks)
		r.posted, marks = r.posted+1, 0
	}
}

func (qp *queuePair) RecvList(list datapath.Receives) (n int) {
	if qp.Stopped.Load() {
		return 0
	}
	ring, q := &qp.rq, qp.recvs.Queue
	seq := q.Head()
	for ; n < list.Len(); n++ {
		next := list.At(n)
		b := next.Buf
		if !b.Usual(q.Domain()) {
			break
		}
		q.PutRecv(seq, next.ID)
		addr, length, lkey := b.Segment()
		ring.at(ring.posted+uint32(n)).set(addr, length, lkey, recvFirst|recvLast|uint64(q.Mark(seq)))
		seq++
	}
	ring.posted += uint32(n)
	q.Publish(seq)
	return n
}

func (qp *queuePair) RingRecv() error {
	mmio.Doorbell32(qp.rq.doorbell, uint32(uint16(qp.rq.posted)))
	return nil
}

package mlx5dv

import (
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/libmlx5"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// wqeArray is the receive WQEs of a QP or an SRQ, which are all of one size.
type wqeArray struct {
	first    unsafe.Pointer
	stride   uint32
	segments int // in each WQE
}

func newWQEArray(first unsafe.Pointer, stride uint32) wqeArray {
	return wqeArray{first, stride, int(stride / segmentSize)}
}

func (a *wqeArray) start(index uint32) *dataSegment {
	return (*dataSegment)(unsafe.Add(a.first, uintptr(index)*uintptr(a.stride)))
}

func (a *wqeArray) wqe(index uint32) []dataSegment { return unsafe.Slice(a.start(index), a.segments) }

func linkOf(wqe []dataSegment) *linkSegment { return (*linkSegment)(unsafe.Pointer(&wqe[0])) }

// put makes b the only buffer of a list that has room for so many.
func put(first *dataSegment, room int, b datapath.Buffer) {
	datapath.InlinedVoid(func() {
		*(*words)(unsafe.Pointer(first)) = datapath.DataWords(b)
		if room > 1 {
			*(*words)(unsafe.Add(unsafe.Pointer(first), segmentSize)) = endWords()
		}
	})
}

// fillList writes a receive's buffers, ends the list if it is short, and counts them.
func fillList(to []dataSegment, q *datapath.Queue, b datapath.Buffer, r datapath.Request) (n int) {
	if r&datapath.Listed == 0 {
		*(*words)(unsafe.Pointer(&to[0])) = datapath.DataWords(b)
		n = 1
	} else {
		list := q.List()
		for i := range list {
			*(*words)(unsafe.Pointer(&to[i])) = listedWords(&list[i])
		}
		n = len(list)
	}
	if n < len(to) {
		*(*words)(unsafe.Pointer(&to[n])) = endWords()
	}
	return n
}

// recvRing is a QP's own receive queue. A request's number in the queue is its
// WQE's counter, so the ring has no index of its own.
type recvRing struct {
	wqeArray
	mask   uint32
	record *uint32
	signed bool
}

func newRecvRing(dv libmlx5.QP) recvRing {
	return recvRing{
		wqeArray: newWQEArray(dv.Recv.Ring, dv.Recv.Stride), mask: dv.Recv.Count - 1,
		record: &dv.Records[recordRecv], signed: dv.Signed,
	}
}

// receive gives the number of the request that a CQE's counter names, which
// need not be outstanding.
func (qp *queuePair) receive(counter uint16) uint32 {
	tail := qp.recvs.Tail()
	return tail + (uint32(counter)-tail)&qp.rq.mask
}

func (qp *queuePair) Recv(id uint64, b datapath.Buffer, r datapath.Request) error {
	ring := &qp.rq
	if r&datapath.Listed != 0 || ring.signed {
		return qp.recvAny(id, b, r)
	}
	seq := qp.recvs.PushRecv(id)
	put(ring.start(seq&ring.mask), ring.segments, b)
	if r&datapath.Batched == 0 {
		mmio.Record32(ring.record, workRecord(seq+1))
	}
	return nil
}

func (qp *queuePair) recvAny(id uint64, b datapath.Buffer, r datapath.Request) error {
	ring := &qp.rq
	if wqe := ring.wqe(qp.recvs.PushRecv(id) & ring.mask); ring.signed {
		clear(wqe)
		qp.signReceive(wqe[:1+fillList(wqe[1:], qp.recvs, b, r)], be.U32(*ring.record).Get())
	} else {
		fillList(wqe, qp.recvs, b, r)
	}
	if r&datapath.Batched != 0 {
		return nil
	}
	return qp.RingRecv()
}

func (qp *queuePair) RecvList(list datapath.Receives) (n int) {
	q, ring := qp.recvs, &qp.rq
	if ring.signed {
		return 0
	}
	seq := q.Head()
	for ; n < list.Len(); n++ {
		next := list.At(n)
		b := next.Buf
		if !b.Usual(q.Domain()) {
			break
		}
		q.PutRecv(seq, next.ID)
		put(ring.start(seq&ring.mask), ring.segments, b)
		seq++
	}
	q.Publish(seq)
	return n
}

func (qp *queuePair) RingRecv() error {
	mmio.Record32(qp.rq.record, workRecord(qp.recvs.Head()))
	return nil
}

// signReceive signs the used part of a WQE. As in libmlx5, the signature also
// covers the QP's number and the counter of the first WQE of the batch.
func (qp *queuePair) signReceive(used []dataSegment, counter uint32) {
	others := qp.num ^ counter&0xffff
	linkOf(used).signature = ^(parity(unsafe.Slice((*byte)(unsafe.Pointer(&used[0])), len(used)*segmentSize)) ^
		uint8(others^others>>8^others>>16))
}

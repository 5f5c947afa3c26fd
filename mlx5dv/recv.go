package mlx5dv

import (
	"math/bits"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/direct"
	"github.com/goibv/goibv/internal/driver"
	"github.com/goibv/goibv/internal/libmlx5"
	"github.com/goibv/goibv/internal/mmio"
)

// wqeArray is the receive WQEs of a QP or an SRQ, which are all of one size.
type wqeArray struct {
	first       unsafe.Pointer
	strideShift uint8
	segments    int // in each WQE
}

func newWQEArray(first unsafe.Pointer, stride uint32) wqeArray {
	return wqeArray{first, uint8(bits.TrailingZeros32(stride)), int(stride / segmentSize)}
}

func (a *wqeArray) start(index uint32) *dataSegment {
	return (*dataSegment)(unsafe.Add(a.first, uintptr(index)<<(a.strideShift&31)))
}

func (a *wqeArray) wqe(index uint32) []dataSegment { return unsafe.Slice(a.start(index), a.segments) }

func linkOf(wqe []dataSegment) *linkSegment { return (*linkSegment)(unsafe.Pointer(&wqe[0])) }

// endAfter ends the list of a WQE whose first segment is its only one.
func (a *wqeArray) endAfter(first *dataSegment) {
	if a.segments > 1 {
		(*dataSegment)(unsafe.Add(unsafe.Pointer(first), segmentSize)).set(0, 0, endKey)
	}
}

// fillList writes the buffers that are not empty, ends the list if it is short,
// and counts them.
func fillList(list []dataSegment, wr *ibv.RecvWR) (n int) {
	if b := direct.Inside(wr.Buf); b.Len() != 0 {
		list[0].set(b.Addr(), uint32(b.Len()), b.LKey())
		n++
	}
	for _, buf := range wr.More {
		if b := direct.Inside(buf); b.Len() != 0 {
			list[n].set(b.Addr(), uint32(b.Len()), b.LKey())
			n++
		}
	}
	if n < len(list) {
		list[n].set(0, 0, endKey)
	}
	return n
}

// recvRing is a QP's own receive queue. A request's number in the queue is its
// WQE's counter, so the ring has no index of its own.
type recvRing struct {
	wqeArray
	mask    uint32
	record  *uint32
	queue   *driver.Queue
	targets targets
}

func newRecvRing(dv libmlx5.QP, queue *driver.Queue) recvRing {
	return recvRing{
		wqeArray: newWQEArray(dv.Recv.Ring, dv.Recv.Stride), mask: dv.Recv.Count - 1,
		record: &dv.Records[recordRecv], queue: queue,
	}
}

// request gives the number of the request that a CQE's counter names, which
// need not be outstanding.
func (r *recvRing) request(counter uint16) uint32 {
	tail := r.queue.Tail()
	return tail + (uint32(counter)-tail)&r.mask
}

func (qp *queuePair) Recv(id uint64, b driver.Buffer) error {
	if !qp.recvs.Takes(b) || qp.recvs.Full() {
		return qp.recvs.Owner.Detour(id, b)
	}
	qp.recvs.Push(driver.RecvSlot(id))
	addr, length, lkey := b.Segment()
	r := &qp.rq
	head := r.queue.Head()
	if qp.signed {
		qp.recvSigned(head-1, addr, length, lkey)
	} else {
		first := r.start((head - 1) & r.mask)
		first.set(addr, length, lkey)
		r.endAfter(first)
	}
	mmio.Record32(r.record, workRecord(head))
	return nil
}

func (qp *queuePair) recvSigned(seq uint32, addr uint64, length, lkey uint32) {
	wqe := qp.rq.wqe(seq & qp.rq.mask)
	clear(wqe)
	wqe[1].set(addr, length, lkey)
	if len(wqe) > 2 {
		wqe[2].set(0, 0, endKey)
	}
	qp.signReceive(wqe[:2], seq)
}

func (qp *queuePair) PostRecv(wrs []ibv.RecvWR) (int, error) {
	r := &qp.rq
	head := r.queue.Head()
	first := head - uint32(len(wrs))
	plain := !qp.signed && !r.targets.wanted()
	for i := range wrs {
		wr, seq := &wrs[i], first+uint32(i)
		if b := direct.Inside(wr.Buf); plain && b.Len() != 0 && len(wr.More) == 0 {
			only := r.start(seq & r.mask)
			only.set(b.Addr(), uint32(b.Len()), b.LKey())
			r.endAfter(only)
			continue
		}
		if r.targets.wanted() {
			r.targets.keep(seq, wr.Buf, wr.More)
		}
		if wqe := r.wqe(seq & r.mask); qp.signed {
			clear(wqe)
			qp.signReceive(wqe[:1+fillList(wqe[1:], wr)], first)
		} else {
			fillList(wqe, wr)
		}
	}
	mmio.Record32(r.record, workRecord(head))
	return len(wrs), nil
}

// signReceive signs the used part of a WQE. As in libmlx5, the signature also
// covers the QP's number and the counter of the first WQE of the batch.
func (qp *queuePair) signReceive(used []dataSegment, counter uint32) {
	others := qp.num ^ counter&0xffff
	linkOf(used).signature = ^(parity(unsafe.Slice((*byte)(unsafe.Pointer(&used[0])), len(used)*segmentSize)) ^
		uint8(others^others>>8^others>>16))
}

package mlx5dv

import (
	"errors"
	"unsafe"

	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/libmlx5"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// sharedQueue is an SRQ. The adapter follows a link from each WQE to the next, which
// it reads with the WQE. So the poster must know the next free one, and one is always spare.
// An index in the pool is a WQE's. Neither libmlx5 nor we sign these WQEs.
type sharedQueue struct {
	pool *datapath.Pool
	wqeArray
	record *uint32

	providerqueue.SRQ
	// index is what the CQEs of an XRC SRQ know it by. It closes with that CQ locked.
	index  uint32
	closed bool
	// resting holds WQEs out of use, the one at oldest for longest. The kernel reads a
	// WQE to serve its page fault, so it must not be reused soon. They are under Pause.
	resting []uint32
	oldest  int
}

func (d *device) CreateSRQ(cfg datapath.SRQConfig) (datapath.SRQ, error) {
	verbs, err := providerqueue.CreateSRQ(cfg)
	if err != nil {
		return nil, err
	}
	dv, err := libmlx5.DescribeSRQ(verbs.Verbs)
	if err != nil {
		return nil, errors.Join(err, verbs.Close())
	}
	// libmlx5 makes more WQEs than it links, if it can, and tells only the kernel.
	attr, err := verbs.Verbs.Query()
	if err != nil {
		return nil, errors.Join(err, verbs.Close())
	}
	srq := newSharedQueue(cfg, dv, max(attr.MaxWR, dv.Tail)+1)
	if srq.SRQ = verbs; cfg.XRCD != nil {
		if srq.index, err = libmlx5.UserIndex(verbs.Verbs); err != nil {
			return nil, errors.Join(err, verbs.Close())
		}
	}
	return srq, nil
}

func (srq *sharedQueue) Close() error {
	err := srq.SRQ.Close()
	srq.closed = destroyed(err)
	return err
}

func newSharedQueue(cfg datapath.SRQConfig, dv libmlx5.SRQ, count uint32) *sharedQueue {
	srq := &sharedQueue{pool: cfg.Pool, wqeArray: newWQEArray(dv.Ring, dv.Stride), record: dv.Record}
	// In a new SRQ, libmlx5 has linked the WQEs from 0 to Tail in order.
	srq.pool.Fill(int(dv.Tail)+1, int(count))
	for index := dv.Tail + 1; index < count; index++ {
		srq.resting = append(srq.resting, index)
	}
	return srq
}

// link joins the WQE that a request has just taken to the next, and gives the start of its list.
func (srq *sharedQueue) link(index uint32) *dataSegment {
	return datapath.Inlined(func() *dataSegment {
		wqe := unsafe.Pointer(srq.start(index))
		(*linkSegment)(wqe).next = be.Of16(uint16(srq.pool.Next()))
		return (*dataSegment)(unsafe.Add(wqe, segmentSize))
	})
}

func (srq *sharedQueue) Recv(id uint64, b datapath.Buffer, r datapath.Request) error {
	if list := srq.link(srq.pool.Take(id)); r&datapath.Listed != 0 {
		srq.fill(list)
	} else {
		put(list, srq.segments-1, b)
	}
	if r&datapath.Batched != 0 {
		return nil
	}
	return srq.RingRecv()
}

//go:noinline
func (srq *sharedQueue) fill(list *dataSegment) {
	fillList(unsafe.Slice(list, srq.segments-1), srq.pool.Queue, datapath.Buffer{}, datapath.Listed)
}

func (srq *sharedQueue) RecvList(list datapath.Receives) (n int) {
	pool := srq.pool
	first := pool.Head()
	for index := pool.Index(first); n < list.Len(); {
		next := list.At(n)
		if !next.Buf.Usual(pool.Domain()) {
			break
		}
		wqe := (*block)(unsafe.Pointer(srq.start(index)))
		if wqe[1] = datapath.DataWords(next.Buf); srq.segments > 2 {
			wqe[2] = endWords()
		}
		pool.Put(index, next.ID)
		n++
		index = pool.Index(first + uint32(n))
		(*linkSegment)(unsafe.Pointer(wqe)).next = be.Of16(uint16(index))
	}
	pool.Publish(first + uint32(n))
	return n
}

func (srq *sharedQueue) RingRecv() error {
	mmio.Record32(srq.record, workRecord(srq.pool.Head()))
	return nil
}

// repost moves a receive that met a page fault to another WQE. A poller calls it.
func (srq *sharedQueue) repost(index uint32) {
	pool := srq.pool
	pool.Pause()
	defer pool.Resume()
	pool.Pollers.Lock()
	defer pool.Pollers.Unlock()
	if srq.closed || !pool.Posted(index) { // a CQE on another CQ may have named it too
		return
	}
	freed := index
	if len(srq.resting) != 0 {
		freed, srq.resting[srq.oldest] = srq.resting[srq.oldest], index
		srq.oldest = (srq.oldest + 1) % len(srq.resting)
	}
	id := pool.Exchange(index, freed)
	pool.HasRoom()
	if pool.Keeps() {
		copy(pool.Kept(pool.Next()), pool.Kept(index))
	}
	list := unsafe.Slice(srq.link(pool.Take(id)), srq.segments-1)
	for i, segment := range srq.wqe(index)[1:] {
		if list[i] = segment; segment.lkey.Get() == endKey {
			break
		}
	}
	_ = srq.RingRecv() // it never fails
}

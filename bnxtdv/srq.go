package bnxtdv

import (
	"errors"
	"unsafe"

	"github.com/goibv/goibv/internal/control/kernelqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/uverbs"
)

// The adapter takes an SRQ's WQEs in order and completes them in any, so each
// carries an index into the pool. The kernel arms the limit.
type srq struct {
	pool *datapath.Pool
	ring recvQueue // only the poster's part is used
	kernelqueue.SRQ
	tag datapath.Tag
}

func (d *device) CreateSRQ(cfg datapath.SRQConfig) (datapath.SRQ, error) {
	shape, err := d.srqShape(uint32(cfg.Depth), uint32(cfg.MaxSGE))
	if err != nil {
		return nil, err
	}
	s := &srq{pool: cfg.Pool, tag: cfg.Tag}
	q := &s.ring
	q.size, q.stride = shape.entries, shape.stride
	if q.mem, err = uverbs.AllocRing(int(shape.bytes)); err != nil {
		return nil, err
	}
	var response srqResponse
	cfg.FirstLimit = 1 // it arms nothing, but older kernels enable the event only with one
	s.SRQ, _, err = d.NewSRQ(cfg, shape.entries-1, uverbs.DriverData{
		In:  uverbs.Bytes(&srqRequest{Ring: uverbs.Address(q.mem), Handle: uint64(cfg.Tag)}),
		Out: uverbs.Bytes(&response),
	})
	if err != nil {
		return nil, errors.Join(err, uverbs.FreeRing(q.mem))
	}
	q.base, q.doorbell = unsafe.Pointer(&q.mem[0]), d.newDoorbell(response.ID)
	s.pool.Fill(int(shape.entries), int(shape.entries))
	return s, nil
}

func (s *srq) Recv(id uint64, b datapath.Buffer, r datapath.Request) error {
	q := &s.ring
	if w, index := q.wqe(q.next), s.pool.Take(id); r&datapath.Listed == 0 {
		w.set(index, b)
	} else {
		w.setList(index, s.pool.List())
	}
	if q.next = q.after(q.next); r&datapath.Batched == 0 {
		q.doorbell.ring(doorbellSRQ, q.next)
	}
	return nil
}

func (s *srq) RecvList(list datapath.Receives) (n int) {
	q, requests := &s.ring, s.pool.Queue
	seq, at := requests.Head(), q.next
	for ; n < list.Len(); n++ {
		next := list.At(n)
		b := next.Buf
		if !b.Usual(requests.Domain()) {
			break
		}
		index := s.pool.Index(seq)
		s.pool.Put(index, next.ID)
		q.wqe(at).set(index, b)
		seq, at = seq+1, q.after(at)
	}
	q.next = at
	requests.Publish(seq)
	return n
}

func (s *srq) RingRecv() error {
	s.ring.doorbell.ring(doorbellSRQ, s.ring.next)
	return nil
}

func (s *srq) Close() error {
	if err := s.SRQ.Close(); err != nil {
		return err
	}
	return uverbs.FreeRing(s.ring.mem)
}

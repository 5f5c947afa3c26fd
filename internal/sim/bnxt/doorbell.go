//go:build linux && cgo && (amd64 || arm64)

package bnxt

import "github.com/goibv/goibv/internal/sim"

// doorbell is one 64-bit store to the start of the context's page.
type doorbell uint64

func (d doorbell) index() uint32  { return uint32(d) & 0xffffff }
func (d doorbell) epoch() bool    { return d>>24&1 != 0 }
func (d doorbell) toggle() uint32 { return uint32(d) >> 25 & 3 }
func (d doorbell) queue() uint32  { return uint32(d>>32) & 0xfffff }
func (d doorbell) valid() bool    { return d>>58&1 != 0 }
func (d doorbell) kind() int      { return int(d >> 60) }

const reservedBits doorbell = 0x0bf00000_f8000000

const (
	ringSend = iota
	ringRecv
	ringSRQ
	ringSRQArm
	ringConsumed
	ringArmSolicited
	ringArm
	ringCutoffAck = 9
)

func (x *context) stored(s sim.Store) {
	if s.Offset != 0 || s.Size != 8 {
		x.dev.Violatef("a store of %d bytes at offset %#x is no doorbell", s.Size, s.Offset)
		return
	}
	x.ring(doorbell(s.Value))
}

func (x *context) ring(d doorbell) {
	if d&reservedBits != 0 || x.exactDepths && !d.valid() {
		x.dev.Violatef("doorbell %#016x has a reserved bit, or lacks the valid bit", uint64(d))
		return
	}
	switch d.kind() {
	case ringSend, ringRecv:
		if q := x.qp(d.queue()); q != nil {
			q.ring(d)
			return
		}
	case ringSRQ, ringSRQArm:
		if s := x.srq(d.queue()); s != nil {
			s.ring(d)
			return
		}
	case ringConsumed, ringArmSolicited, ringArm, ringCutoffAck:
		if c := x.cq(d.queue()); c != nil {
			c.ring(d)
			return
		}
	}
	x.dev.Violatef("doorbell %#016x is for no queue of its context", uint64(d))
}

func (x *context) qp(num uint32) *qp {
	if q := x.dev.QP(num); q != nil && q.PD.Context == x.ctx {
		return q.Codec.(*qp)
	}
	return nil
}

func (x *context) srq(num uint32) *srq {
	if s := x.dev.SRQ(num); s != nil && s.PD.Context == x.ctx {
		return s.Codec.(*srq)
	}
	return nil
}

func (x *context) cq(num uint32) *cq {
	if c := x.dev.CQ(num); c != nil && c.Context == x.ctx {
		return c.Codec.(*cq)
	}
	return nil
}

// Poll reads the page in bench mode, where only the latest doorbell can be seen.
func (x *context) Poll(bool) {
	x.releaseHeld()
	if x.trapped || x.doorbells == nil {
		return
	}
	d := doorbell(x.doorbells.Addr.Take64())
	if d == 0 {
		return
	}
	if d.kind() > ringConsumed {
		x.ring(d)
	}
	for _, q := range x.qps {
		if q.sq.announced() {
			q.Kick()
		}
	}
}

// A cursor follows the index in one queue's doorbells.
type cursor struct {
	size, index uint32
	epoch       bool
}

// distance is how far the index lies ahead.
func (c *cursor) distance(index uint32) uint32 { return (index + c.size - c.index) % c.size }

func (c *cursor) moveTo(index uint32) {
	c.index, c.epoch = index, c.epoch != (index < c.index)
}

// follow moves to a doorbell's index, if that is at most limit ahead and has the
// right epoch, and gives the distance.
func (c *cursor) follow(dev *sim.Device, d doorbell, limit uint32) uint32 {
	n, next := c.distance(d.index()), *c
	next.moveTo(d.index())
	switch {
	case d.index() >= c.size || n > limit:
		dev.Violatef("doorbell %#016x: the index was %d of %d, and can move by %d at most", uint64(d), c.index, c.size, limit)
	case d.valid() && d.epoch() != next.epoch:
		dev.Violatef("doorbell %#016x has the wrong epoch: the index was %d of %d", uint64(d), c.index, c.size)
	default:
		*c = next
		return n
	}
	return 0
}

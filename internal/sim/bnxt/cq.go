//go:build linux && cgo && (amd64 || arm64)

package bnxt

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/dma"
)

var le = binary.LittleEndian

// The fields of a CQE. Its first 24 bytes are one of two sets.
const (
	cqeSize = 32

	requestHandleAt = 0
	sendIndexAt     = 8
	recvIndexAt     = 10

	lengthAt        = 0
	immediateAt     = 4
	receiveHandleAt = 8
	sourceMACAt     = 16
	sourceQPAt      = 22

	typeAt       = 24 // with the phase in bit 0
	statusAt     = 25
	flagsAt      = 26
	tagAt        = 28
	sourceHighAt = 31
)

// The types of CQE, in place.
const (
	cqeRequest  = 0x0 << 1
	cqeRC       = 0x1 << 1
	cqeUD       = 0x2 << 1
	cqeTerminal = 0xe << 1
	cqeCutoff   = 0xf << 1

	cutoffToggleShift = 5
)

type cqe [cqeSize]byte

// hasTogglePage is in the comp_mask of the responses for a CQ and an SRQ.
const hasTogglePage = 1

type cq struct {
	*sim.CQ
	x        *context
	base     dma.Addr
	next     uint32
	phase    byte
	consumer cursor
	unread   uint32

	togglePage *sim.Page
	toggle     uint32

	// A resize goes on until the driver acknowledges the cutoff. Meanwhile its
	// doorbells are about the old ring, and consumer follows those.
	resizing         bool
	old              dma.Addr // until POLL_CQ
	size             uint32
	cutAt, cutToggle uint32
}

func (x *context) pinCQ(entries int, call *sim.Call, requestSize int) (dma.Addr, uint32, error) {
	var addr uint64
	if call.Request(&addr, requestSize) != nil {
		return 0, 0, unix.EFAULT
	}
	size := x.entries(uint32(entries), 1, maxCQEs)
	base, err := x.pin(addr, size*cqeSize, size*cqeSize)
	return base, size, err
}

func (x *context) CreateCQ(engine *sim.CQ, call *sim.Call) (_ sim.CQCodec, err error) {
	c := &cq{CQ: engine, x: x, phase: 1}
	if c.base, c.size, err = x.pinCQ(c.Entries, call, 16); err != nil {
		return nil, err
	}
	if x.p7 {
		if c.togglePage, err = x.newPage(); err != nil {
			x.unpin(c.base)
			return nil, err
		}
		c.BeforeEvent = func() {
			c.toggle = (c.toggle + 1) & 3
			c.togglePage.Addr.Store32(c.toggle)
		}
	}
	c.Entries, c.consumer.size = int(c.size), c.size
	call.Respond(&struct {
		ID, Tail, Phase, _ uint32
		Mask               uint64
	}{ID: c.Num, Phase: 1, Mask: when[uint64](x.p7, hasTogglePage)})
	return c, nil
}

func (c *cq) Destroy() {
	c.x.unpin(c.base)
	c.x.unpin(c.old)
	if c.togglePage != nil {
		c.togglePage.Free()
	}
}

func (c *cq) put(e *cqe) {
	e[typeAt] = e[typeAt]&^1 | c.phase
	c.x.dev.Trace(sim.TraceCQE, c.Num, c.next, e[:])
	c.base.Add(int(c.next)*cqeSize).Publish(e[:], typeAt)
	if c.next++; c.next == c.size {
		c.next, c.phase = 0, c.phase^1
	}
}

// write adds a CQE. A ring is full with one entry to spare.
func (c *cq) write(e *cqe, solicited bool) {
	if c.x.trapped && c.unread >= c.size-1 {
		if c.x.dev.DeliverStores(); c.unread >= c.size-1 {
			c.Overrun()
		}
	}
	if !c.Failed {
		c.put(e)
		c.unread++
		c.Wrote(solicited)
	}
}

func (c *cq) Inject(raw []byte) error {
	if len(raw) != cqeSize {
		return fmt.Errorf("a CQE has %d bytes, not %d", cqeSize, len(raw))
	}
	e := cqe(raw)
	c.write(&e, true)
	return nil
}

func (c *cq) Resize(entries int, call *sim.Call) error {
	if c.resizing || c.old != 0 {
		return unix.EBUSY
	}
	base, size, err := c.x.pinCQ(entries, call, 8)
	if err != nil {
		return err
	}
	c.resizing, c.cutAt, c.cutToggle = true, c.next, when(c.x.p7, (c.cutToggle+1)&3)
	c.put(&cqe{typeAt: cqeCutoff | byte(c.cutToggle)<<cutoffToggleShift})
	c.old, c.base, c.size, c.Entries = c.base, base, size, int(size)
	c.next, c.phase, c.unread = 0, 1, 0
	return nil
}

// PollCommand lets go of the ring that a resize has replaced.
func (c *cq) PollCommand() error {
	c.x.unpin(c.old)
	c.old = 0
	return nil
}

func (c *cq) ring(d doorbell) {
	switch {
	case d.kind() == ringCutoffAck:
		c.acknowledge(d)
		return
	case !c.x.trapped:
		c.unread = (c.next + c.size - d.index()) % c.size
	case c.resizing:
		c.consumer.follow(c.x.dev, d, c.consumer.distance(c.cutAt))
	default:
		c.unread -= c.consumer.follow(c.x.dev, d, c.unread)
	}
	// An arm with an old toggle crossed an event, and is dropped.
	if d.kind() != ringConsumed && (!d.valid() || d.toggle() == c.toggle) {
		c.Arm(d.kind() == ringArmSolicited, int(c.unread))
	}
}

func (c *cq) acknowledge(d doorbell) {
	if !c.resizing {
		c.x.dev.Violatef("CQ %d: doorbell %#016x acknowledges no cutoff", c.Num, uint64(d))
		return
	}
	c.consumer.moveTo(c.cutAt)
	c.consumer.moveTo(0)
	c.consumer.size, c.resizing = c.size, false
	if c.old != 0 {
		c.x.dev.Violatef("CQ %d: the cutoff was acknowledged with no POLL_CQ, so the kernel still pins the old ring", c.Num)
	}
	if d.index() != 0 || d.toggle() != c.cutToggle || c.x.trapped && d.epoch() != c.consumer.epoch {
		c.x.dev.Violatef("CQ %d: doorbell %#016x should have index 0, toggle %d and epoch %t", c.Num, uint64(d), c.cutToggle, c.consumer.epoch)
	}
}

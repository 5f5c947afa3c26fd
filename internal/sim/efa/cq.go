//go:build linux && cgo && (amd64 || arm64)

package efa

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/dma"
)

// The fields of a CQE. The short form ends before sourceAt.
const (
	requestAt, statusAt, flagsAt, qpAt          = 0, 2, 3, 4
	lengthAt, handleAt, sourceQPAt, immediateAt = 6, 8, 10, 12
	sourceAt, lengthHighAt                      = 16, 16
	cqeSize                                     = 32

	ofSend, ofRecv, withImm, opShift = 1 << 1, 2 << 1, 1 << 3, 4
)

type cqe [cqeSize]byte

type cq struct {
	*sim.CQ
	x         *context
	pages     []*sim.Page
	ring      dma.Addr
	entrySize int
	sources   bool
	// consumed is known only where the doorbell is trapped.
	produced, consumed uint32
	trapped            bool
}

func (x *context) CreateCQ(engine *sim.CQ, call *sim.Call) (_ sim.CQCodec, err error) {
	const withChannel, withSources, hasDoorbell, leastRequest = 1, 2, 1, 10
	var request struct {
		Mask, EntrySize uint32
		SubCQs          uint16
		Flags           uint8
	}
	if err := call.Request(&request, leastRequest); err != nil {
		return nil, err
	}
	c := &cq{CQ: engine, x: x, entrySize: int(request.EntrySize), sources: request.Flags&withSources != 0}
	if request.Mask != 0 || request.SubCQs != 1 || c.entrySize != cqeSize && (c.sources || c.entrySize != sourceAt) || c.Entries&(c.Entries-1) != 0 {
		return nil, unix.EINVAL
	}
	size := c.Entries * c.entrySize
	if c.pages, err = x.newPages(size, os.Getpagesize()); err != nil {
		return nil, err
	}
	c.ring = c.pages[0].Addr
	response := struct {
		Mask, _    uint32
		Ring, Size int64
		Number, _  uint16
		_          uint32
		Doorbell   int64
	}{Ring: c.pages[0].Offset, Size: int64(size), Number: uint16(c.Num), Doorbell: c.pages[1].Offset}
	if x.notifies() && request.Flags&withChannel != 0 {
		response.Mask, c.trapped = hasDoorbell, c.pages[1].Trap(c.stored)
	}
	call.Respond(&response)
	return c, nil
}

// attach follows the making of a QP, before which the doorbell was not trapped.
func (c *cq) attach() {
	if word := c.pages[1].Addr.Take64(); word != 0 {
		c.stored(sim.Store{Size: 4, Value: word})
	}
}

func (c *cq) unread() int { return int(uint16(c.produced - c.consumed)) }

func (c *cq) stored(s sim.Store) {
	const arm, reserved = 1 << 31, 0x1fff0000
	if s.Offset != 0 || s.Size != 4 || s.Value&reserved != 0 || int(uint16(uint32(s.Value)-c.consumed)) > c.unread() {
		c.Context.Device.Violatef("CQ %d: a store of %#x in %d bytes at %#x is no doorbell of its", c.Num, s.Value, s.Size, s.Offset)
		return
	}
	if c.consumed = uint32(uint16(s.Value)); s.Value&arm != 0 {
		c.Arm(false, c.unread())
	}
}

func (c *cq) write(e *cqe) {
	dev := c.Context.Device
	if c.trapped && c.unread() >= c.Entries {
		if dev.DeliverStores(); c.unread() >= c.Entries {
			c.Overrun()
		}
	}
	if c.Failed {
		return
	}
	lap, index := c.produced/uint32(c.Entries), c.produced%uint32(c.Entries)
	e[flagsAt] = e[flagsAt]&^1 | byte(^lap&1)
	dev.Trace(sim.TraceCQE, c.Num, index, e[:c.entrySize])
	c.ring.Add(int(index)*c.entrySize).Publish(e[:c.entrySize], flagsAt)
	c.produced++
	c.Wrote(true)
}

func (c *cq) Inject(raw []byte) error {
	if len(raw) != c.entrySize {
		return fmt.Errorf("a CQE has %d bytes, not %d", c.entrySize, len(raw))
	}
	var e cqe
	copy(e[:], raw)
	c.write(&e)
	return nil
}

func (*cq) Resize(int, *sim.Call) error { return unix.EOPNOTSUPP }
func (c *cq) Destroy()                  { c.x.free(c.pages) }

//go:build linux && cgo && (amd64 || arm64)

package mthca

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/dma"
)

// The fields of a CQE. Those of a failure take the place of the immediate data.
const (
	cqeQPN       = 0
	cqeSourceQPN = 8
	cqePath      = 12
	cqeSourceLID = 14
	cqeImm       = 16
	cqeSyndrome  = 16
	cqeVendor    = 17
	cqeDoorbells = 18
	cqeLength    = 20
	cqeWQE       = 24
	cqeOpcode    = 28
	cqeIsSend    = 29
	cqeOwner     = 31
	cqeSize      = 32

	flagSet       = 0x80 // in cqeIsSend, and for the adapter in cqeOwner
	pathHasGRH    = 0x80
	recvErrorCode = 0xfe
	sendErrorCode = 0xff
)

// syndromes has no code for a general error, which is what a driver makes of 0.
var syndromes = [sim.StatusGeneral + 1]uint8{
	sim.StatusLocalLength: 0x01, sim.StatusLocalQPOperation: 0x02, sim.StatusLocalProtection: 0x04,
	sim.StatusFlushed: 0x05, sim.StatusBind: 0x06, sim.StatusBadResponse: 0x10, sim.StatusLocalAccess: 0x11,
	sim.StatusRemoteInvalidRequest: 0x12, sim.StatusRemoteAccess: 0x13, sim.StatusRemoteOperation: 0x14,
	sim.StatusRetryExceeded: 0x15, sim.StatusRNRRetryExceeded: 0x16, sim.StatusRemoteAborted: 0x22,
}

type entry [cqeSize]byte

func (e *entry) put16(at int, v uint16) { binary.BigEndian.PutUint16(e[at:], v) }
func (e *entry) put32(at int, v uint32) { binary.BigEndian.PutUint32(e[at:], v) }

// fail makes e a failure that also flushes what so many more doorbells announced.
func (e *entry) fail(code uint8, status sim.Status, doorbells uint32) {
	if int(status) < len(syndromes) {
		e[cqeSyndrome] = syndromes[status]
	}
	e[cqeOpcode], e[cqeVendor] = code, 0x40|e[cqeSyndrome]
	e.put16(cqeDoorbells, uint16(doorbells))
}

type completionQueue struct {
	*codec
	cq       *sim.CQ
	pd       *sim.PD
	ring     dma.Addr
	mask     uint32
	produced uint32
	consumed uint32 // by Tavor's doorbells

	consumer, arm record
	lastArm       uint64 // the arm record as last seen, where there are no traps
}

func (k *codec) CreateCQ(cq *sim.CQ, call *sim.Call) (sim.CQCodec, error) {
	req, err := request[cqRequest](call)
	if err != nil {
		return nil, err
	}
	c := &completionQueue{
		codec: k, cq: cq, pd: k.pds[req.PD],
		consumer: newRecord(req.ConsumerPage, req.ConsumerIndex, consumerRecord, cq.Num),
		arm:      newRecord(req.ArmPage, req.ArmIndex, armRecord, cq.Num),
	}
	if err := c.useRing(cq.Entries, req.Key); err != nil {
		return nil, err
	}
	if k.arbel && !k.trapped {
		k.watchedCQs.Add(c)
	}
	call.Respond(cq.Num)
	return c, nil
}

// maskFor leaves one entry spare, which tells a full ring from an empty one.
func maskFor(entries int) uint32 { return 1<<bits.Len(uint(entries)) - 1 }

func (c *completionQueue) useRing(entries int, key uint32) error {
	mask := maskFor(entries)
	ring, err := findRing(c.pd, key, (mask+1)*cqeSize, sim.AccessLocalWrite)
	if err == nil {
		c.ring, c.mask, c.cq.Entries = ring, mask, int(mask)
	}
	return err
}

func (c *completionQueue) Resize(entries int, call *sim.Call) error {
	req, err := request[resizeRequest](call)
	old, unread := c.mask, c.unread()
	switch {
	case err != nil || maskFor(entries) == old:
		return err
	case unread > maskFor(entries):
		return unix.EINVAL
	}
	if err = c.useRing(entries, req.Key); err == nil && !c.arbel {
		c.produced &= old // Tavor keeps no more bits than the ring needed
		c.consumed = c.produced - unread
	}
	return err
}

func (c *completionQueue) Destroy() { c.watchedCQs.Remove(c) }

func (c *completionQueue) at(index uint32) dma.Addr { return c.ring.Add(int(index&c.mask) * cqeSize) }

// handedBack reports whether the adapter owns an entry.
func (c *completionQueue) handedBack(index uint32) bool {
	return c.at(index).Add(cqeOpcode).LoadBE32()&flagSet != 0
}

// unread counts the entries that the driver has not reported as consumed.
func (c *completionQueue) unread() uint32 {
	switch {
	case c.arbel:
		return c.produced - c.count(c.consumer)
	case !c.trapped:
		return c.unreadByOwner()
	}
	return c.produced - c.consumed
}

func (c *completionQueue) full() bool {
	if !c.arbel && !c.trapped {
		return !c.handedBack(c.produced + 1)
	}
	if c.unread() >= c.mask {
		c.dev.DeliverStores()
	}
	unread := c.unread()
	if unread > c.mask {
		c.dev.Violatef("CQ %#x: the consumer index is %d past the producer's", c.cq.Num, -unread)
	}
	return unread >= c.mask
}

func (c *completionQueue) write(e *entry, solicited bool) {
	switch {
	case c.cq.Failed:
		return
	case c.full():
		c.cq.Overrun()
		return
	case !c.handedBack(c.produced):
		c.dev.Violatef("CQ %#x: entry %d was consumed but not handed back", c.cq.Num, c.produced&c.mask)
	}
	c.dev.Trace(sim.TraceCQE, c.cq.Num, c.produced&c.mask, e[:])
	c.at(c.produced).Publish(e[:], cqeOwner)
	c.produced++
	c.cq.Wrote(solicited || e[cqeOpcode] >= recvErrorCode)
}

func (c *completionQueue) Inject(raw []byte) error {
	if len(raw) != cqeSize {
		return fmt.Errorf("a CQE has %d bytes, not %d", cqeSize, len(raw))
	}
	e := entry(raw)
	e[cqeOwner] &^= flagSet
	c.write(&e, false)
	return nil
}

// The commands of a CQ doorbell. Arbel has the arm sequence number above them.
const (
	tavorConsumed     = 1
	tavorArmAny       = 2
	tavorArmSolicited = 3
	arbelArmSolicited = 1
	arbelArmAny       = 2
)

func (c *completionQueue) doorbell(command, parameter uint32) {
	switch {
	case c.arbel:
		// The driver may have armed again since, but there can have been only one event.
		index, name := words(c.arm.at.Load64())
		if seq := command >> 4; name&recordNameMask != c.arm.name || name&7 == 0 || (name>>3-seq)&3 > 1 || int32(index-parameter) < 0 {
			c.dev.Violatef("CQ %#x: the arm record %08x %08x is older than the doorbell %#x %#x", c.cq.Num, index, name, command, parameter)
		}
		c.armArbel(command>>4, command&0xf, parameter)
	case command == tavorConsumed && parameter < c.unread():
		c.consumed += parameter + 1
	case (command == tavorArmAny || command == tavorArmSolicited) && parameter == 1<<32-1:
		c.cq.Arm(command == tavorArmSolicited, int(c.unread()))
	default:
		c.dev.Violatef("CQ %#x: doorbell command %d with %#x, and %d entries unread", c.cq.Num, command, parameter, c.unread())
	}
}

func (c *completionQueue) armArbel(seq, command, index uint32) {
	switch want := (1 + c.cq.Notified) & 3; {
	case command != arbelArmAny && command != arbelArmSolicited, c.produced-index > 1<<31:
		c.dev.Violatef("CQ %#x: arm command %d at index %d of %d", c.cq.Num, command, index, c.produced)
	case seq == want:
		c.cq.Arm(command == arbelArmSolicited, int(c.produced-index))
	case seq != (want-1)&3 || c.cq.Notified == 0: // else the driver has yet to read the event
		c.dev.Violatef("CQ %#x: armed with sequence number %d, not %d", c.cq.Num, seq, want)
	}
}

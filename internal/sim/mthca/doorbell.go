//go:build linux && cgo && (amd64 || arm64)

package mthca

import (
	"math/bits"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/dma"
)

// The registers in the doorbell page. Each takes two big-endian words at once.
const (
	sendRegister = 0x10
	recvRegister = 0x18
	cqRegister   = 0x20
)

const (
	numberMask    = 1<<24 - 1
	doorbellFence = 1 << 5
)

func words(value uint64) (first, second uint32) {
	value = bits.ReverseBytes64(value)
	return uint32(value >> 32), uint32(value)
}

func (k *codec) doorbell(s sim.Store) {
	first, second := words(s.Value)
	num, low := second>>8, second&0xff
	switch {
	case s.Size != 8:
	case s.Offset == cqRegister:
		if cq := k.dev.CQ(first & numberMask); cq != nil && cq.Context == k.ctx {
			cq.Codec.(*completionQueue).doorbell(first>>24, second)
			return
		}
	case s.Offset == sendRegister:
		if qp := k.qp(num); qp != nil {
			qp.sendDoorbell(first, low)
			return
		}
	case s.Offset != recvRegister || k.arbel:
	case first&sizeMask != 0:
		if qp := k.qp(num); qp != nil {
			qp.recvDoorbell(first, (low-1)&0xff+1)
			return
		}
	default: // only an SRQ's WQEs have no size
		if srq := k.dev.SRQ(num); srq != nil && srq.PD.Context == k.ctx {
			srq.Codec.(*sharedQueue).doorbell(first, (low-1)&0xff+1)
			return
		}
	}
	k.dev.Violatef("the %d-byte doorbell %08x %08x at %#x is for none of the context's queues", s.Size, first, second, s.Offset)
}

func (k *codec) qp(num uint32) *queuePair {
	if qp := k.dev.QP(num); qp != nil && qp.PD.Context == k.ctx {
		return qp.Codec.(*queuePair)
	}
	return nil
}

// The kinds of doorbell record.
const (
	consumerRecord = 1 + iota
	armRecord
	sendRecord
	recvRecord
	sharedRecord
)

// record is one of Arbel's doorbell records: a count, and then a word that names its queue.
type record struct {
	at   dma.Addr
	name uint32
}

// recordNameMask leaves out the bits that an arm record has its request in.
const recordNameMask = 1<<32 - 1<<5

func newRecord(page uint64, index, kind, num uint32) record {
	return record{at: dma.Addr(page).Add(int(index * recordSize % recordPage)), name: num<<8 | kind<<5}
}

// count reads a record. Its name is written after its queue is created, and before it counts anything.
func (k *codec) count(r record) uint32 {
	count, name := words(r.at.Load64())
	if count != 0 && name&recordNameMask != r.name {
		k.dev.Violatef("the doorbell record named %#x should be named %#x", name, r.name)
	}
	return count
}

// ahead is how far a work queue's 16-bit record has run ahead of seen.
func (k *codec) ahead(r record, seen, limit uint32) uint32 {
	count := k.count(r)
	n := (count - seen) & 0xffff
	if count > 0xffff || n > limit {
		k.dev.Violatef("the doorbell record %#x jumped from %d to %d, with room for %d", r.name, seen&0xffff, count, limit)
		return 0
	}
	return n
}

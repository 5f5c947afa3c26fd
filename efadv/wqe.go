package efadv

import (
	"math"

	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/libefa"
)

// The adapter's formats are little-endian, and are built and read here in whole words.

// sendWQE is an entry of the send ring.
type sendWQE struct {
	// head has the request's ID, its control bits, the destination QP and the count of
	// segments or of inline bytes, in 16 bits each.
	head uint64
	// route has the immediate data, and above it the address handle's number.
	route uint64
	qkey  uint64
	_     uint64
	// body is a send's segments or its inline bytes, or else the remote range and the local one.
	body [2]segment
}

const (
	sendSize, maxInline = 64, 32

	controlShift, destShift, countShift = 16, 32, 48 // in head
	handleShift                         = 32         // in route
)

// phaseBit, in the head of a send or of a CQE, changes with each lap of the ring.
const phaseBit = 1 << 24

type opcode uint8

const (
	opSend opcode = iota
	opRead
	opWrite
)

// control is the second field of a send's head. Its low four bits are the opcode.
type control uint16

const (
	controlOpcode control = 0xf
	controlImm    control = 1 << 4
	controlInline control = 1 << 5
	// controlAlways marks the header of a request that takes one WQE, and wants a completion.
	controlAlways control = 1<<7 | 1<<10 | 1<<11 | 1<<12
)

func controlsOf(caps libefa.Caps) (table [datapath.Ops]uint32) {
	set := func(op datapath.Op, code opcode, imm control) {
		table[op] = uint32(controlAlways|control(code)|imm) << controlShift
	}
	set(datapath.OpSend, opSend, 0)
	set(datapath.OpSendImm, opSend, controlImm)
	if caps&libefa.CapRead != 0 {
		set(datapath.OpRead, opRead, 0)
	}
	if caps&libefa.CapWrite != 0 {
		set(datapath.OpWrite, opWrite, 0)
		set(datapath.OpWriteImm, opWrite, controlImm)
	}
	return table
}

// segment is a range of memory in a send. Its first word has the length, and above it the key.
type segment struct{ sizeAndKey, addr uint64 }

const lkeyMask = 1<<24 - 1

func local(addr uint64, length, lkey uint32) segment {
	return segment{uint64(length) | uint64(lkey&lkeyMask)<<32, addr}
}

func listed(s *datapath.Segment) segment { return local(s.Addr, s.Length, s.LKey) }

// recvWQE is one buffer of a receive. Its second word has the request's ID, the length in 16
// bits, the key, and the two marks below. Only a request's first buffer has the ID.
type recvWQE struct{ addr, rest uint64 }

const (
	recvSize = 16

	recvFirst, recvLast uint64 = 1 << 62, 1 << 63
)

// set offers no more than the field can say, which is more than any message has.
func (w *recvWQE) set(addr uint64, length, lkey uint32, idAndMarks uint64) {
	w.addr, w.rest = addr, idAndMarks|uint64(min(length, math.MaxUint16))<<16|uint64(lkey&lkeyMask)<<32
}

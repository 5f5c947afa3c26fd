//go:build linux && cgo && (amd64 || arm64)

package mthca

import (
	"encoding/binary"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/dma"
)

// A WQE is a header and segments, in units of 16 bytes.
const (
	unit         = 16
	remoteSize   = 16
	atomicSize   = 16
	bindSize     = 32
	vectorSize   = 32
	datagramSize = 48
	inlineHeader = 4

	// The header starts with the link to the next WQE: its offset and opcode, and its size and flags.
	headerTarget = 0
	headerShape  = 4
	headerFlags  = 8
	headerImm    = 12

	offsetMask    = 1<<32 - 64
	opcodeMask    = 0x1f
	sizeMask      = 0x3f
	shapeFence    = 1 << 6
	shapeDoorbell = 1 << 7

	flagSend      = 1 << 0
	flagSolicited = 1 << 1
	flagSignalled = 1 << 3

	lengthInline = 1 << 31
	keyEnd       = 0x100
)

// The fields of the segments, and of an address vector.
const (
	dataLength, dataKey, dataAddr = 0, 4, 8
	remoteAddr, remoteKey         = 0, 8
	atomicOperand, atomicCompare  = 0, 8

	datagramKey, datagramAddr = 4, 8 // of Tavor's vector; Arbel has the vector itself here
	datagramQPN, datagramQKey = 32, 36

	vectorPortAndPD, vectorPathBits, vectorLID     = 0, 5, 6
	vectorGIDIndex, vectorHopLimit, vectorClassing = 9, 11, 12
	vectorGID                                      = 16
	vectorGlobal                                   = 0x80
)

var operations = [opcodeMask + 1]struct {
	op  sim.Opcode
	imm bool
}{
	0x08: {sim.OpWrite, false}, 0x09: {sim.OpWrite, true}, 0x0a: {sim.OpSend, false}, 0x0b: {sim.OpSend, true},
	0x10: {sim.OpRead, false}, 0x11: {sim.OpCompareSwap, false}, 0x12: {sim.OpFetchAdd, false},
}

// fields is a copy of part of a WQE.
type fields []byte

func (f fields) u32(at int) uint32 { return binary.BigEndian.Uint32(f[at:]) }
func (f fields) u64(at int) uint64 { return binary.BigEndian.Uint64(f[at:]) }

// scratch is under the engine's lock.
var scratch [(sizeMask + 1) * unit]byte

func readWQE(at dma.Addr, size uint32) fields {
	at.Read(scratch[:size])
	return scratch[:size]
}

// segment decodes the data segment that f starts with.
func (f fields) segment() sim.SGE {
	return sim.SGE{Length: f.u32(dataLength), Key: f.u32(dataKey), Addr: f.u64(dataAddr)}
}

// decodeRecv reads a list up to its end mark, and cuts the WQE off after that.
func decodeRecv(wqe fields, wr *sim.RecvWR) fields {
	for at := unit; at < len(wqe); at += unit {
		sge := wqe[at:].segment()
		if sge.Key == keyEnd {
			return wqe[:at+unit]
		}
		wr.SGEs = append(wr.SGEs, sge)
	}
	return wqe
}

// decodeSend fills in wr, and says what is wrong with the WQE, if anything.
func (q *queuePair) decodeSend(wqe fields, opcode uint8, wr *sim.SendWR) (fault string) {
	operation, flags := operations[opcode], wqe.u32(headerFlags)
	wr.Op, wr.HasImm, wr.Imm = operation.op, operation.imm, wqe.u32(headerImm)
	wr.Signaled, wr.Solicited = flags&flagSignalled != 0 || q.qp.SignalAll, flags&flagSolicited != 0
	operands, size := wqe[unit:], 0
	switch {
	case wr.Op == sim.OpNop:
		return "an unknown opcode"
	case flags&^(flagSignalled|flagSolicited) != flagSend:
		return "unknown flags"
	case q.qp.Type == sim.UD:
		size = datagramSize
	case wr.Op > sim.OpRead:
		size = remoteSize + atomicSize
	case wr.Op != sim.OpSend:
		size = remoteSize
	}
	switch {
	case len(operands) < size:
		return "too few segments"
	case q.qp.Type == sim.UD:
		q.decodeDatagram(operands, wr)
	case size > 0:
		wr.RemoteAddr, wr.RemoteKey = operands.u64(remoteAddr), operands.u32(remoteKey)
		if size > remoteSize {
			wr.Operand, wr.Compare = operands.u64(remoteSize+atomicOperand), operands.u64(remoteSize+atomicCompare)
		}
	}
	for rest := operands[size:]; len(rest) > 0; rest = rest[unit:] {
		sge := rest.segment()
		if sge.Length&lengthInline == 0 {
			wr.SGEs = append(wr.SGEs, sge)
			continue
		}
		end := inlineHeader + int(sge.Length&^lengthInline)
		if end > len(rest) || end <= len(rest)-unit || len(wr.SGEs) > 0 || wr.Op >= sim.OpRead {
			return "inline data that does not fit it"
		}
		wr.Inline = append(wr.Inline, rest[inlineHeader:end]...)
		break
	}
	return ""
}

// decodeDatagram puts Tavor's vector in place of the pointer to it, so that a
// trace does not depend on where the driver keeps it.
func (q *queuePair) decodeDatagram(segment fields, wr *sim.SendWR) {
	v := segment[:vectorSize]
	if !q.arbel {
		at, ok := q.qp.PD.Locate(sim.SGE{Addr: v.u64(datagramAddr), Length: vectorSize, Key: v.u32(datagramKey)}, 0)
		if !ok {
			wr.Fault = sim.StatusLocalProtection
			return
		}
		at.Read(v)
	}
	if v.u32(vectorPortAndPD)&numberMask != q.qp.PD.Num {
		wr.Fault = sim.StatusLocalQPOperation
	}
	classing := v.u32(vectorClassing)
	wr.Dest = sim.Path{
		Port: v[vectorPortAndPD], DLID: binary.BigEndian.Uint16(v[vectorLID:]), SL: uint8(classing >> 28),
		SrcPathBits: v[vectorPathBits] &^ vectorGlobal, Global: v[vectorPathBits]&vectorGlobal != 0,
	}
	if p := &wr.Dest; p.Global {
		p.DGID, p.SGIDIndex, p.HopLimit = sim.GID(v[vectorGID:]), v[vectorGIDIndex], v[vectorHopLimit]
		p.TrafficClass, p.FlowLabel = uint8(classing>>20), classing&(1<<20-1)
	}
	wr.DestQPN, wr.DestQKey = segment.u32(datagramQPN)&numberMask, segment.u32(datagramQKey)
}

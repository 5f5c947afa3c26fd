//go:build linux && cgo && (amd64 || arm64)

package bnxt

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
)

const (
	sendReserve   = 128 + 1
	slotAlignment = 256
	mostSendSlots = 1 << 16

	psnMask = 1<<24 - 1
	noIndex = 0xffff
	// mostCoalesced is how many signalled sends one CQE may stand for.
	mostCoalesced = 3
)

type qpRequest struct {
	SendRing, RecvRing, Handle, _ uint64
	SendSlots                     uint32
}

// oldRequestSize is that of a qpRequest from before variable WQEs.
const oldRequestSize = 24

type qp struct {
	*sim.QP
	x              *context
	handle         uint64
	sq, rq         workRing
	sendCQ, recvCQ *cq

	// ended counts the sends that have completed, and held those of them whose
	// CQE is left to a later one.
	ended, held       uint32
	terminated, muted bool

	msn, msnEntries uint32
	// fillsMSNs says that the driver is new enough to, and msnLost that a reset
	// left it at a place in the table that the codec must search for.
	fillsMSNs, msnLost bool
}

func (x *context) CreateQP(engine *sim.QP, call *sim.Call) (_ sim.QPCodec, err error) {
	var request qpRequest
	if err := call.Request(&request, oldRequestSize); err != nil {
		return nil, err
	}
	q := &qp{QP: engine, x: x, handle: request.Handle, sendCQ: x.cq(engine.SendCQ.Num), recvCQ: x.cq(engine.RecvCQ.Num)}
	q.sq = workRing{x: x, unitSlots: staticSlots, most: staticSlots}
	q.rq = q.sq
	switch {
	case q.Cap.Inline > uint32(x.sges)*slotSize, x.variable && request.SendSlots-1 >= mostSendSlots:
		return nil, unix.EINVAL
	case x.variable:
		if request.SendSlots%slotAlignment != 0 {
			x.dev.Violatef("the kernel would round %d send slots up for the adapter, and pin fewer", request.SendSlots)
		}
		q.sq.unitSlots, q.sq.most, q.sq.producer.size = 1, headerSlots+uint32(x.sges), request.SendSlots
		q.rq.unitSlots, q.rq.most = headerSlots+q.Cap.RecvSGE, headerSlots+q.Cap.RecvSGE
	default:
		q.sq.producer.size = x.entries(q.Cap.SendWR, sendReserve, x.depth)
		q.Cap.Inline = when[uint32](q.Cap.Inline > 0, staticSGEs*slotSize)
	}
	// An old provider allocates less on P7 than the kernel pins. It gets by only
	// where other memory happens to follow, which here it always does.
	lenient := x.p7 && len(call.In) == oldRequestSize
	if err := q.pinSends(request.SendRing, lenient); err != nil {
		return nil, err
	}
	if q.SRQ == nil {
		q.rq.producer.size = x.entries(q.Cap.RecvWR, 1, x.depth)
		used := q.rq.producer.size * q.rq.unitSlots * slotSize
		pinned := max(used, when(!x.variable && !lenient, q.rq.producer.size*(headerSlots+uint32(x.sges))*slotSize))
		if q.rq.base, err = x.pin(request.RecvRing, used, pinned); err != nil {
			x.unpin(q.sq.base)
			return nil, err
		}
	}
	if !x.trapped {
		x.qps = append(x.qps, q)
	}
	call.Respond([]uint32{q.Num, 0})
	return q, nil
}

func (q *qp) ringBytes() uint32 { return q.sq.producer.size * q.sq.unitSlots * slotSize }

func (q *qp) psnEntrySize() uint32 { return 8 + when[uint32](q.x.longPSNs, 8) }

func (q *qp) pinSends(addr uint64, lenient bool) (err error) {
	var used, pinned uint32
	switch entries := q.sq.producer.size; {
	case q.Type != sim.RC:
	case q.x.p7:
		entries = powerOfTwo(entries)
		q.msnEntries = entries >> when[uint32](q.x.variable, 1)
		used, pinned = q.msnEntries*8, when(!lenient, entries*q.psnEntrySize())
	default:
		used = entries * q.psnEntrySize()
	}
	q.sq.base, err = q.x.pin(addr, q.ringBytes()+used, q.ringBytes()+max(used, pinned))
	return err
}

func (q *qp) Destroy() {
	q.held = 0
	q.x.unpin(q.sq.base)
	q.x.unpin(q.rq.base)
	q.x.qps = slices.DeleteFunc(q.x.qps, func(other *qp) bool { return other == q })
}

func (q *qp) Modify(attr *sim.QPAttr, _ sim.AttrMask, _ *sim.Call) error {
	// The kernel grants these whatever was asked for.
	attr.Access |= sim.AccessRemoteRead | sim.AccessRemoteWrite
	if attr.State == sim.StateReset {
		q.release()
		q.sq.rewind()
		q.rq.rewind()
		q.ended, q.terminated, q.msnLost = 0, false, true
	}
	return nil
}

func (q *qp) ring(d doorbell) {
	r := &q.sq
	if d.kind() == ringRecv {
		r = &q.rq
	}
	switch {
	case r.base == 0 || q.Attr.State == sim.StateReset:
		q.Device.Violatef("QP %d: doorbell %#016x is for a ring that is absent or reset", q.Num, uint64(d))
		return
	case q.terminated:
		r.pending = 0 // the driver flushes, and so frees the WQEs
	}
	if r.ring(d); r == &q.sq {
		q.fillsMSNs = d.valid()
		q.Kick()
	}
}

func (q *qp) FetchRecv(wr *sim.RecvWR) bool { return q.rq.fetchRecv(sim.TraceRecv, q.Num, wr) }

// FetchSend keeps the WQE's index in Tag[0].
func (q *qp) FetchSend(wr *sim.SendWR) bool {
	if !q.sq.announced() {
		return false
	}
	index := q.sq.next
	wr.Tag[0] = uint64(index)
	wqe := q.sq.fetch(sim.TraceSend, q.Num)
	if wqe == nil {
		wr.Fault = sim.StatusLocalQPOperation
		return true
	}
	length, wrong := q.decode(wqe, wr)
	if wrong == "" && q.Type == sim.RC && !q.inTable(index, length) {
		wrong = "no matching entry in the table of PSNs"
	}
	if wrong != "" {
		q.Device.Violatef("QP %d: the send at %d has %s: %x", q.Num, index, wrong, wqe)
		wr.Fault = sim.StatusLocalQPOperation
	}
	return true
}

// inTable checks the entry from which the adapter would send the WQE again. The
// drivers disagree on a PSN entry's opcode and slot, so those cannot matter.
func (q *qp) inTable(index uint32, length uint64) bool {
	mtu := q.Attr.MTU.Bytes()
	first := uint64(q.Attr.SendPSN)
	next := (first + max((length+mtu-1)/mtu, 1)) & psnMask
	table := q.sq.base.Add(int(q.ringBytes()))
	if !q.x.p7 {
		return table.Add(int(index*q.psnEntrySize())).Load64()&(psnMask<<32|psnMask) == next<<32|first
	}
	if !q.fillsMSNs {
		return true
	}
	for range max(when(q.msnLost, q.msnEntries), 1) {
		entry := table.Add(int(q.msn) * 8).Load64()
		if q.msn = (q.msn + 1) % q.msnEntries; entry == uint64(index)<<48|next<<24|first {
			return true
		}
	}
	return false
}

// The adapter's codes for the engine's statuses.
var (
	requestStatuses = [...]byte{
		sim.StatusBadResponse: 1, sim.StatusLocalLength: 2, sim.StatusLocalQPOperation: 3, sim.StatusLocalProtection: 4,
		sim.StatusRemoteInvalidRequest: 6, sim.StatusRemoteAccess: 7, sim.StatusRemoteOperation: 8,
		sim.StatusRNRRetryExceeded: 9, sim.StatusRetryExceeded: 10, sim.StatusFlushed: 11,
	}
	receiveStatuses = [...]byte{
		sim.StatusLocalAccess: 1, sim.StatusLocalLength: 2, sim.StatusLocalProtection: 3, sim.StatusLocalQPOperation: 4,
		sim.StatusRemoteInvalidRequest: 6, sim.StatusFlushed: 7,
	}
)

func statusCode(table []byte, status sim.Status) byte {
	const memoryManagement = 5
	if status != sim.StatusSuccess && (int(status) >= len(table) || table[status] == 0) {
		return memoryManagement
	}
	return table[status]
}

func (q *qp) writeRequest(index uint32, status byte) {
	e := cqe{typeAt: cqeRequest, statusAt: status}
	le.PutUint64(e[requestHandleAt:], q.handle)
	le.PutUint16(e[sendIndexAt:], uint16(index))
	q.held = 0
	q.sendCQ.write(&e, status != 0)
}

// release writes the CQE that has been held back, if any.
func (q *qp) release() {
	if q.held > 0 {
		q.writeRequest(q.ended, 0)
	}
}

// releaseHeld keeps a request that must wait from holding up the CQE of those before it.
func (x *context) releaseHeld() {
	if q := x.holder; q != nil {
		x.holder = nil
		q.release()
	}
}

// CompleteSend lets a run of signalled requests share a CQE.
func (q *qp) CompleteSend(wr *sim.SendWR, c *sim.Completion) {
	if c.Status != sim.StatusSuccess || !wr.Signaled {
		q.release()
	}
	q.ended = (q.ended + 1) % q.sq.producer.size
	switch {
	case c.Status != sim.StatusSuccess && q.x.variable:
		q.writeRequest(uint32(wr.Tag[0]), statusCode(requestStatuses[:], c.Status))
	case c.Status != sim.StatusSuccess:
		q.writeRequest(q.ended, statusCode(requestStatuses[:], c.Status))
	case wr.Signaled:
		if q.held++; q.held == mostCoalesced || !q.x.trapped || !q.sq.announced() {
			q.release()
		} else if q.x.holder != q {
			q.x.releaseHeld()
			q.x.holder = q
		}
	}
}

// The flags of a receive's CQE.
const (
	recvShared = 1 << iota
	recvImm
	recvInvalidated
	recvWrite
)

var networkFlags = [...]uint32{sim.NetworkIPv4: 0x20, sim.NetworkIPv6: 0x30}

func (q *qp) CompleteRecv(wr *sim.RecvWR, c *sim.Completion) {
	e := cqe{typeAt: cqeRC, statusAt: statusCode(receiveStatuses[:], c.Status)}
	flags := when[uint32](q.SRQ != nil, recvShared) | when[uint32](c.HasImm, recvImm) |
		when[uint32](c.HasInvalidate, recvInvalidated) | when[uint32](c.Op == sim.OpWrite, recvWrite)
	le.PutUint32(e[lengthAt:], c.Length)
	le.PutUint32(e[immediateAt:], when(c.HasImm, c.Imm)|when(c.HasInvalidate, c.InvalidatedKey))
	le.PutUint64(e[receiveHandleAt:], q.handle)
	le.PutUint32(e[tagAt:], uint32(wr.Tag[0]))
	if q.Type == sim.UD {
		e[typeAt], e[sourceHighAt], flags = cqeUD, byte(c.SrcQPN>>16), flags|networkFlags[c.Network]
		copy(e[sourceMACAt:], c.SrcMAC[:])
		le.PutUint16(e[sourceQPAt:], uint16(c.SrcQPN))
	}
	le.PutUint16(e[flagsAt:], uint16(flags))
	q.recvCQ.write(&e, c.Solicited || c.Status != sim.StatusSuccess)
}

// Flush writes a terminal CQE to each of the QP's CQs. The adapter has no SQE state.
func (q *qp) Flush() {
	if q.Attr.State == sim.StateSQE {
		q.Fail()
	}
	if q.terminated {
		return
	}
	q.terminated = true
	q.release()
	if q.muted {
		q.muted = false
		return
	}
	if q.sendCQ == q.recvCQ {
		q.terminate(q.sendCQ, q.ended, q.rq.next)
		return
	}
	q.terminate(q.sendCQ, q.ended, noIndex)
	q.terminate(q.recvCQ, noIndex, q.rq.next)
}

func (q *qp) terminate(c *cq, sendIndex, recvIndex uint32) {
	if q.SRQ != nil {
		recvIndex = noIndex
	}
	e := cqe{typeAt: cqeTerminal}
	le.PutUint64(e[requestHandleAt:], q.handle)
	le.PutUint16(e[sendIndexAt:], uint16(sendIndex))
	le.PutUint16(e[recvIndexAt:], uint16(recvIndex))
	c.write(&e, true)
}

// Mute has a QP write no terminal CQE when it next stops.
func Mute(q *sim.QP) { q.Codec.(*qp).muted = true }

// Handle is what a QP's CQEs name it by, for a test that injects some.
func Handle(q *sim.QP) uint64 { return q.Codec.(*qp).handle }

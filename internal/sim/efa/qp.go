//go:build linux && cgo && (amd64 || arm64)

package efa

import (
	"encoding/binary"
	"math/bits"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/dma"
)

var le = binary.LittleEndian

const (
	wqeSize, recvSize = 64, 16
	recvDoorbellAt    = 64
	// spread is the most requests among which SRD picks the next.
	spread = 8
)

type wqe [wqeSize]byte

type qp struct {
	*sim.QP
	x                    *context
	pages                []*sim.Page
	sq, rq, doorbells    dma.Addr
	sendSlots, recvSlots uint16
	// These follow the doorbells' counters.
	taken, takenRecvs uint16
	// pending is the sends that the adapter has copied, and not begun.
	pending []wqe
	// held is a receive's CQE that the next may pass.
	held    cqe
	holding bool
	trapped bool
}

func (x *context) CreateQP(engine *sim.QP, call *sim.Call) (_ sim.QPCodec, err error) {
	var request struct {
		Mask, RecvRing, SendRing, Type uint32
		Flags                          uint16
	}
	if err := call.Request(&request, 16); err != nil {
		return nil, err
	}
	switch c := engine.Cap; {
	case c.SendWR > sendDepth, c.SendSGE > sendSGEs, c.Inline > maxInline, request.Mask != 0,
		bits.OnesCount32(request.SendRing) != 1, request.SendRing < minSendDepth*wqeSize, request.SendRing > sendDepth*wqeSize,
		bits.OnesCount32(request.RecvRing) != 1, request.RecvRing > recvDepth*recvSize:
		return nil, unix.EINVAL
	case engine.Type == sim.Vendors && request.Type == 0 && request.Flags == 0:
		engine.Type = sim.SRD
	case engine.Type != sim.UD || request.Flags != 0:
		return nil, unix.EOPNOTSUPP
	}
	q := &qp{QP: engine, x: x, sendSlots: uint16(request.SendRing / wqeSize), recvSlots: uint16(request.RecvRing / recvSize)}
	if q.pages, err = x.newPages(int(request.SendRing), int(request.RecvRing), os.Getpagesize()); err != nil {
		return nil, err
	}
	q.sq, q.rq, q.doorbells = q.pages[0].Addr, q.pages[1].Addr, q.pages[2].Addr
	call.Respond(&struct {
		_, RecvDoorbellAt, _, _                                  uint32
		RecvRing, RecvSize, RecvDoorbell, SendDoorbell, SendRing int64
	}{
		RecvDoorbellAt: recvDoorbellAt, RecvRing: q.pages[1].Offset, RecvSize: int64(request.RecvRing),
		RecvDoorbell: q.pages[2].Offset, SendDoorbell: q.pages[2].Offset, SendRing: q.pages[0].Offset,
	})
	if x.dev.Config.TrapDoorbells {
		q.trapped = q.pages[2].Trap(q.stored)
	}
	q.sendCQ().attach()
	q.recvCQ().attach()
	x.qps = append(x.qps, q)
	return q, nil
}

func (q *qp) sendCQ() *cq { return q.SendCQ.Codec.(*cq) }
func (q *qp) recvCQ() *cq { return q.RecvCQ.Codec.(*cq) }

func (q *qp) Destroy() {
	q.x.free(q.pages)
	q.x.qps = slices.DeleteFunc(q.x.qps, func(other *qp) bool { return other == q })
}

func (q *qp) Modify(attr *sim.QPAttr, mask sim.AttrMask, _ *sim.Call) error {
	switch from := q.Attr.State; {
	case mask&sim.AttrRNRRetry != 0 && !q.Device.Has(sim.FeatureSRDAccess):
		return unix.EOPNOTSUPP
	case attr.State == sim.StateReset && from != sim.StateReset:
		q.Device.Violatef("QP %d is reset, which leaves libefa's phase and its pool of request IDs as they were", q.Num)
	case from == sim.StateReset:
		// These are the adapter's own affair: 33 ms for a silent peer, and 1.28 ms for a receive.
		q.Attr.Access, q.Attr.MTU = sim.AccessRemoteRead|sim.AccessRemoteWrite, sim.MTU4096
		q.Attr.Timeout, q.Attr.RetryCount, q.Attr.RNRTimer, q.Attr.RNRRetry = 12, 1, 14, 7
	}
	return nil
}

func (q *qp) announced() uint16 { return uint16(q.doorbells.Load32()) }

func (q *qp) stored(s sim.Store) {
	switch batch := uint16(s.Value) - q.announced(); {
	case s.Size != 4 || s.Value>>16 != 0 || s.Offset != 0 && s.Offset != recvDoorbellAt:
		q.Device.Violatef("QP %d: a store of %#x in %d bytes at %#x is no doorbell of its", q.Num, s.Value, s.Size, s.Offset)
	case s.Offset == 0 && batch > min(maxBatch, q.sendSlots-1):
		q.Device.Violatef("QP %d: one doorbell announces %d sends", q.Num, batch)
	default:
		q.doorbells.Add(s.Offset).Store32(uint32(s.Value))
	}
}

// The operations, and the bits of a WQE's two control bytes.
const (
	opSend, opRead, opWrite = 0, 1, 2

	opMask, hasImm, inline, isMeta = 0x0f, 0x10, 0x20, 0x80
	whole                          = 0x1c // first, last, and completion requested
)

// takeSends copies the sends that the doorbell has announced.
func (q *qp) takeSends() {
	for end := q.announced(); q.taken != end; q.taken++ {
		q.pending = append(q.pending, wqe{})
		w, index := &q.pending[len(q.pending)-1], q.taken%q.sendSlots
		q.sq.Add(int(index) * wqeSize).Read(w[:])
		q.Device.Trace(sim.TraceSend, q.Num, uint32(index), w[:])
		if w[2]&isMeta == 0 || w[3] != whole|byte(q.taken/q.sendSlots&1) {
			q.Device.Violatef("QP %d: the send at %d has the wrong phase or flags: %x", q.Num, index, w[:])
		}
	}
}

// FetchSend keeps the request's ID in Tag[0], and a status of the adapter's own in Tag[1].
func (q *qp) FetchSend(wr *sim.SendWR) bool {
	if q.takeSends(); len(q.pending) == 0 {
		return false
	}
	next := 0
	if q.Type == sim.SRD {
		next = q.x.dice.IntN(min(len(q.pending), spread))
	}
	q.decode(&q.pending[next], wr)
	q.pending = slices.Delete(q.pending, next, next+1)
	return true
}

func segment(b []byte) sim.SGE {
	return sim.SGE{Length: le.Uint32(b), Key: le.Uint32(b[4:]), Addr: le.Uint64(b[8:])}
}

func (q *qp) decode(w *wqe, wr *sim.SendWR) {
	op, count, body := w[2]&opMask, int(le.Uint16(w[6:])), w[32:]
	wr.Tag[0], wr.Signaled, wr.HasImm, wr.Imm = uint64(le.Uint16(w[:])), true, w[2]&hasImm != 0, le.Uint32(w[8:])
	wr.Op, wr.DestQPN, wr.DestQKey = sim.OpSend, uint32(le.Uint16(w[4:])), le.Uint32(w[16:])
	most := sendSGEs
	if op != opSend {
		remote := segment(body)
		wr.Op, wr.RemoteAddr, wr.RemoteKey, body, most = sim.OpWrite, remote.Addr, remote.Key, body[16:], 1
		if op == opRead {
			wr.Op = sim.OpRead
		}
	}
	ah := q.Device.AH(uint32(le.Uint16(w[12:])))
	switch {
	case op > opWrite, op != opSend && (q.Type != sim.SRD || !q.Device.Has(sim.FeatureSRDAccess)):
		refuse(wr, statusUnsupportedOp)
	case ah == nil || ah.PD != q.PD:
		refuse(wr, statusInvalidAH)
	case w[2]&inline != 0 && op == opSend && count <= maxInline:
		wr.Dest, wr.Inline = ah.Path, append(wr.Inline, body[:count]...)
	case w[2]&inline != 0 || count > most:
		q.Device.Violatef("QP %d: a send has too long a payload: %x", q.Num, w[:])
		refuse(wr, statusInternal)
	default:
		for wr.Dest = ah.Path; len(wr.SGEs) < count; body = body[16:] {
			wr.SGEs = append(wr.SGEs, segment(body))
		}
	}
}

func refuse(wr *sim.SendWR, status byte) {
	wr.Fault, wr.Tag[1] = sim.StatusLocalQPOperation, uint64(status)
}

// FetchRecv keeps the request's ID in Tag[0].
func (q *qp) FetchRecv(wr *sim.RecvWR) bool {
	const keyMask, first, last = 1<<24 - 1, 1 << 30, 1 << 31
	if q.trapped {
		q.Device.DeliverStores()
	}
	for end := uint16(q.doorbells.Add(recvDoorbellAt).Load32()); q.takenRecvs != end; {
		var d [recvSize]byte
		index := q.takenRecvs % q.recvSlots
		q.rq.Add(int(index) * recvSize).Read(d[:])
		q.Device.Trace(sim.TraceRecv, q.Num, uint32(index), d[:])
		q.takenRecvs++
		control := le.Uint32(d[12:])
		if control&first != 0 {
			wr.Tag[0] = uint64(le.Uint16(d[8:]))
		}
		if (control&first != 0) != (len(wr.SGEs) == 0) || len(wr.SGEs) == recvSGEs {
			q.Device.Violatef("QP %d: the receive descriptor at %d is out of place: %x", q.Num, index, d)
			return false
		}
		wr.SGEs = append(wr.SGEs, sim.SGE{Addr: le.Uint64(d[:]), Length: uint32(le.Uint16(d[10:])), Key: control & keyMask})
		if control&last != 0 {
			return true
		}
	}
	return false
}

// Admits is [sim.SRDCodec]'s.
func (q *qp) Admits(sender *sim.QP, wr *sim.SendWR) bool {
	if wr.Op != sim.OpSend && q.x.handleFor(q.PD, sender.Device) == noAH {
		wr.Tag[1] = statusUnknownPeer
	}
	return wr.Tag[1] == 0
}

// The adapter's statuses that the engine has no word for, and then the others.
const statusInternal, statusUnsupportedOp, statusInvalidAH, statusUnknownPeer = 2, 3, 4, 14

var statuses = map[sim.Status]byte{
	sim.StatusSuccess: 0, sim.StatusFlushed: 1, sim.StatusLocalProtection: 5, sim.StatusLocalLength: 6, sim.StatusRemoteAccess: 7,
	sim.StatusRemoteAborted: 8, sim.StatusNoQP: 9, sim.StatusRNRRetryExceeded: 10, sim.StatusRemoteInvalidRequest: 11,
	sim.StatusRemoteOperation: 12, sim.StatusBadResponse: 12, sim.StatusRetryExceeded: 13,
}

var ops = [...]byte{sim.OpRead: opRead, sim.OpWrite: opWrite}

func (q *qp) entry(request uint64, op sim.Opcode, flags byte, status sim.Status) (e cqe) {
	code, known := statuses[status]
	if !known {
		code = statusInternal
	}
	e[statusAt], e[flagsAt] = code, flags|ops[op]<<opShift
	le.PutUint16(e[requestAt:], uint16(request))
	le.PutUint16(e[qpAt:], uint16(q.Num))
	return e
}

func (q *qp) CompleteSend(wr *sim.SendWR, c *sim.Completion) {
	e := q.entry(wr.Tag[0], wr.Op, ofSend, c.Status)
	if wr.Tag[1] != 0 && c.Status != sim.StatusFlushed {
		e[statusAt] = byte(wr.Tag[1])
	}
	q.sendCQ().write(&e)
}

func (q *qp) CompleteRecv(wr *sim.RecvWR, c *sim.Completion) {
	e := q.entry(wr.Tag[0], c.Op, ofRecv, c.Status)
	if c.Status == sim.StatusSuccess {
		q.describe(&e, c)
	}
	if !q.holding && q.Type == sim.SRD && c.Status == sim.StatusSuccess && q.x.dice.IntN(2) == 0 {
		q.held, q.holding = e, true
		return
	}
	q.recvCQ().write(&e)
	q.releaseHeld()
}

func (q *qp) describe(e *cqe, c *sim.Completion) {
	handle := q.x.handleFor(q.PD, c.Sender)
	le.PutUint16(e[lengthAt:], uint16(c.Length))
	le.PutUint16(e[handleAt:], handle)
	le.PutUint16(e[sourceQPAt:], uint16(c.SrcQPN))
	if c.HasImm {
		e[flagsAt] |= withImm
		le.PutUint32(e[immediateAt:], c.Imm)
	}
	if source, _ := c.Sender.GID(1, 0); handle == noAH && q.recvCQ().sources {
		copy(e[sourceAt:], source.GID[:])
	} else if c.Op == sim.OpWrite {
		le.PutUint16(e[lengthHighAt:], uint16(c.Length>>16))
	}
}

func (q *qp) releaseHeld() {
	if q.holding {
		q.holding = false
		q.recvCQ().write(&q.held)
	}
}

func (q *qp) Flush() {
	q.releaseHeld()
	q.FlushEach()
}

package ibv

import (
	"math"
	"syscall"
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
)

// sendQueue is the posting side of a QP's send queue. All is under the Queue's lock.
// What a lone request reads lies together, from longest to the start of the Queue.
type sendQueue struct {
	kinds [datapath.Ops]requestKind
	// addressed says that each request has the Queue's Dest, and byHandle that this has an AH.
	addressed, byHandle bool
	// leastNum is the lowest Dest.QPN that the quick check of a send takes, and leastDest the lowest
	// that the Queue's Dest may have.
	leastNum, leastDest uint32
	blocks              *datapath.BlockRing
	epoch               datapath.Epoch // advances when a Batch fails or ends
	// The quick checks take a payload of up to so many bytes: to a Dest with an AH and without,
	// inline, and by operation. They leave all to checkSend where that is 0.
	toHandle, toNumber, maxInline uint64
	longest                       [OpLocalInv]uint64
	ring                          datapath.Sender
	datapath.Queue

	handles uint64 // the tag of the domain that the AH of the Queue's Dest must be in
	failure error  // of the open Batch
	full    error  // made once, for callers meet it all the time
	// joined holds an inline payload that came in several buffers, or in none.
	joined datapath.Region
}

func (q *sendQueue) overflow() error {
	q.CountFull()
	return q.full
}

// inBatch is the mode of a request of a [Batch].
const inBatch = datapath.Batched

// setLimits fills in the tables of the quick checks.
func (qp *QP) setLimits(mtu MTU) {
	q := &qp.sq
	q.maxInline = uint64(qp.cfg.MaxInline)
	transport := qp.cfg.Transport.rule()
	q.addressed, q.byHandle = transport.Addressing >= datapath.ToNumber, transport.Addressing == datapath.ToHandle
	if !qp.dev.numbersSenders { // EFA gives 0 to its first QP
		q.leastNum = 1
	}
	if q.leastDest, q.handles = 0, math.MaxUint64; !q.addressed {
		q.leastDest = math.MaxUint32
	} else if !transport.Datagrams() {
		q.leastDest = 1
	}
	for op, rule := range &opRules {
		kind := rule.kind
		if transport.Ops>>op&1 == 0 {
			kind = kindNone
		} else if transport.Addressing == datapath.ToDatagram {
			kind = kindDatagram
		}
		switch q.kinds[op] = kind; {
		case kind == kindDatagram:
			q.toHandle = uint64(mtu)
		case kind == kindNone, !rule.sends && !rule.fetches:
		case rule.fetches && qp.cfg.InlineRecv:
		case rule.invalidates && qp.checkInvalidation() != nil:
		case kind == kindAtomic && qp.dev.attr.Atomics == AtomicsNone:
		default:
			q.longest[op] = datapath.MaxMessage - 1
		}
	}
	if q.byHandle {
		q.toHandle, q.handles = q.longest[OpSend], qp.pd.tag
	} else if q.addressed {
		q.toNumber = q.longest[OpSend]
	}
}

// plainFlags need no check.
const plainFlags = allSendFlags &^ SendInline

// takesFlags is the quick check of the flags of a request with one buffer, which is
// not empty. With constant flags, most of it compiles to nothing.
func (q *sendQueue) takesFlags(op Op, b datapath.Buffer, flags SendFlags) bool {
	return flags&^plainFlags == 0 || flags <= allSendFlags && sendingOps>>op&1 != 0 && b.Len() <= q.maxInline && b.Region().Mem != nil
}

// sendingOps has a bit for each operation whose payload goes to the peer.
const sendingOps = uint32(1<<OpSend | 1<<OpSendImm | 1<<OpSendInv | 1<<OpWrite | 1<<OpWriteImm)

func request(op Op, flags SendFlags) datapath.Request {
	return datapath.NewRequest(datapath.Op(op), uint16(flags))
}

func insides(bufs []Buffer) []datapath.Buffer { return *(*[]datapath.Buffer)(unsafe.Pointer(&bufs)) }

// PostSend posts any requests in order, with one doorbell (ibv_post_send). It gives
// the number that were posted; if that is not all, the error says what was wrong
// with the next. [ErrQueueFull] passes once completions have been polled.
//
// Filling in a SendWR costs more than posting it, so [QP.Write] and its kin, and
// [QP.Batch], are quicker.
func (qp *QP) PostSend(wrs []SendWR) (n int, err error) {
	if qp == nil {
		return 0, errNoQueue
	}
	q := &qp.sq
	q.Enter()
	// Behind a shut gate a reset may be moving the head.
	if !q.IsOpen() {
		return 0, qp.turnAway()
	}
	q.Room(len(wrs))
	b, first, mode := Batch{qp: qp}, q.Head(), inBatch
	for i := range wrs {
		wr := &datapath.NoEscape(wrs)[i]
		if i == len(wrs)-1 {
			mode = 0
		}
		aimless := false
		if q.addressed {
			q.aim(wr.Dest)
			aimless = !q.takes(wr.Dest)
		}
		switch op := wr.Op; {
		case aimless:
			err = qp.badDest(wr.Dest)
		case len(wr.More) != 0:
			err = qp.postOne(mode, wr)
		case op == OpWrite:
			err = b.rdma(viaList, mode, OpWrite, wr.ID, wr.Buf, wr.Remote, 0, wr.Flags)
		case op == OpRead:
			err = b.rdma(viaList, mode, OpRead, wr.ID, wr.Buf, wr.Remote, 0, wr.Flags)
		case op == OpSend && q.kinds[OpSend] == kindSend:
			err = b.send(viaList, mode, OpSend, wr.ID, wr.Buf, 0, wr.Flags)
		case op == OpSend:
			err = b.sendTo(viaList, mode, OpSend, wr.ID, wr.Buf, wr.Dest, 0, wr.Flags)
		case op == OpWriteImm:
			err = b.rdma(viaList, mode, OpWriteImm, wr.ID, wr.Buf, wr.Remote, wr.Imm, wr.Flags)
		case op == OpCompareSwap:
			err = b.atomic(viaList, mode, OpCompareSwap, wr.ID, wr.Buf, wr.Remote, wr.Compare, wr.Operand, wr.Flags)
		case op == OpFetchAdd:
			err = b.atomic(viaList, mode, OpFetchAdd, wr.ID, wr.Buf, wr.Remote, 0, wr.Operand, wr.Flags)
		case op == OpSendImm && q.kinds[OpSend] == kindSend:
			err = b.send(viaList, mode, OpSendImm, wr.ID, wr.Buf, wr.Imm, wr.Flags)
		case op == OpSendImm:
			err = b.sendTo(viaList, mode, OpSendImm, wr.ID, wr.Buf, wr.Dest, wr.Imm, wr.Flags)
		default:
			err = qp.postOne(mode, wr)
		}
		if err != nil {
			q.failure, q.Dest.Set = nil, false
			n, err = qp.ringSince(first, err)
			q.Leave()
			return n, err
		}
	}
	q.Dest.Set = false
	q.Leave()
	return len(wrs), err
}

// postOne posts any request, or says why not. It is for those that have no quick
// checks in send.go, or failed them.
func (qp *QP) postOne(mode datapath.Request, given *SendWR) (err error) {
	if given == nil {
		return qp.endBatch(mode, qp.fail("post send", invalidf("the SendWR is nil")))
	}
	wr := &datapath.NoEscape(unsafe.Slice(given, 1))[0]
	q, op := &qp.sq, wr.Op%datapath.Ops
	kind, r := q.kinds[op], request(op, wr.Flags)|mode

	// A list of buffers is common enough for quick checks of its own.
	admits, longest, length := q.Admits(), uint64(0), uint64(0)
	switch {
	case kind == kindSend:
		longest = q.longest[op]
	case kind == kindRDMA:
		longest = min(q.longest[op], wr.Remote.Len)
	case kind == kindDatagram && wr.Dest.AH != nil && wr.Dest.AH.inside.In(admits) && wr.Dest.QPN <= maxPSN:
		longest = q.toHandle
	}
	if len(wr.More) != 0 && wr.Flags&^plainFlags == 0 && op == wr.Op {
		length = q.Stage(admits, wr.Buf.inside(), insides(wr.More))
	}
	b := datapath.NewBuffer(nil, 0, length)
	if b.Within(longest) && q.HasRoom() {
		r |= datapath.Listed
	} else if b, r, err = qp.admit(wr, r); err != nil {
		return qp.endBatch(mode, err)
	}

	if opRules[op].imm {
		r = r.With(wr.Imm)
	}
	switch kind {
	case kindSend:
		if opRules[op].invalidates {
			r = r.With(wr.Key)
		}
		err = q.ring.Send(wr.ID, b, r)
	case kindRDMA:
		err = q.ring.RDMA(wr.ID, b, r, wr.Remote.Addr, wr.Remote.Key)
	case kindDatagram:
		err = q.ring.SendTo(wr.ID, b, r, &wr.Dest.AH.inside, wr.Dest.QPN, wr.Dest.QKey)
	case kindAtomic:
		var compare uint64
		if op == OpCompareSwap {
			compare = wr.Compare
		}
		err = q.ring.Atomic(wr.ID, b, r.With(wr.Remote.Key), wr.Remote.Addr, compare, wr.Operand)
	default:
		err = qp.changeKey(wr, r)
	}
	if err != nil {
		return qp.refused(mode, err)
	}
	return nil
}

// admit is the close look at a request. It gives the payload as the driver wants it.
func (qp *QP) admit(wr *SendWR, r datapath.Request) (b datapath.Buffer, _ datapath.Request, _ error) {
	q := &qp.sq
	if gate := q.Gate(); gate != 0 {
		return b, r, gateError(&qp.node, "post send", gate)
	}
	length, err := qp.checkSend(wr)
	if err != nil {
		return b, r, qp.fail("post "+wr.Op.String(), err)
	}
	if !q.HasRoom() {
		return b, r, q.overflow()
	}
	if q.Keeps() && opRules[wr.Op].fetches {
		q.Keep(q.Head(), wr.Buf.inside(), insides(wr.More))
	}
	switch {
	case wr.Op == OpBind || length != 0 && length == wr.Buf.inside().Len():
		return wr.Buf.inside(), r, nil
	case length != 0 && r&datapath.Inline != 0:
		q.joined.Mem = append(q.joined.Mem[:0], wr.Buf.Bytes()...)
		for _, buf := range wr.More {
			q.joined.Mem = append(q.joined.Mem, buf.Bytes()...)
		}
		return datapath.NewBuffer(&q.joined, 0, length), r, nil
	}
	if q.Stage(q.Domain(), wr.Buf.inside(), insides(wr.More)) != length {
		return b, r, qp.fail("post "+wr.Op.String(), errRegionClosed)
	}
	return datapath.NewBuffer(nil, 0, length), r&^datapath.Inline | datapath.Listed, nil
}

// changeKey posts an invalidation or a bind.
func (qp *QP) changeKey(wr *SendWR, r datapath.Request) error {
	if r = (r &^ datapath.Listed).With(wr.Key); wr.Op == OpLocalInv {
		return qp.sq.ring.Invalidate(wr.ID, r)
	}
	// The next request may depend on the new key, so the adapter must have this one first.
	err := qp.sq.ring.Bind(wr.ID, wr.Buf.inside(), r&^datapath.Batched, &wr.Window.inside, uint32(wr.Access))
	if err == nil {
		wr.Window.posted(qp, wr.Key)
	}
	return err
}

// endBatch makes a request's error, if there is one, the end of its Batch, if it has one.
func (qp *QP) endBatch(mode datapath.Request, err error) error {
	if err != nil && mode == inBatch {
		qp.sq.failure = err
		qp.sq.epoch.Advance()
	}
	return err
}

// ringSince rings the doorbell for the requests from first on, and counts those that
// the adapter got. Its error comes before err, for it is of an earlier request.
func (qp *QP) ringSince(first uint32, err error) (int, error) {
	return inlined(func() (int, error) {
		q := &qp.sq
		if q.Head() != first {
			if refusal := q.ring.RingSend(); refusal != nil {
				return int(q.Head() - first), qp.refused(0, refusal)
			}
		}
		return int(q.Head() - first), err
	})
}

// turnAway leaves a send queue whose gate was shut.
func (qp *QP) turnAway() error {
	gate := qp.sq.Gate()
	qp.sq.Leave()
	return gateError(&qp.node, "post send", gate)
}

// credentialsHint explains the kernel's check on the write system call, with which
// some providers post. After Setuid no two threads pass for the same opener.
const credentialsHint = "the process has changed its user: start it as that user, or use a direct path"

// refused words an error of the data path.
func (qp *QP) refused(mode datapath.Request, err error) error {
	return qp.endBatch(mode, qp.fail("post send", hinted(err, credentialsHint, syscall.EACCES)))
}

var errNoQueue = &Error{Verb: "post", Err: invalidf("the queue is nil, or was not made by a PD")}

// gateError says why the queue of n takes no posts.
func gateError(n *node, verb string, gate datapath.Gate) error {
	var err error
	switch {
	case n == nil || n.dev == nil:
		return errNoQueue
	case gate&datapath.GateClosed != 0:
		err = errClosed
	case gate&datapath.GateLost != 0:
		err = ErrDeviceLost
	case gate&datapath.GateSRQ != 0:
		err = invalidf("the QP's receives are posted to its SRQ")
	case gate&datapath.GateAbsent != 0:
		err = invalidf("the transport has no such queue")
	case gate&datapath.GateDrained != 0:
		err = &Error{Err: ErrState, Hint: "it was drained: Reset it to use it again"}
	case gate&datapath.GateResetting != 0:
		err = &Error{Err: ErrState, Hint: "it is being reset"}
	default:
		err = &Error{Err: ErrState, Hint: "receives need INIT or later, and sends RTS: Connect first"}
	}
	return n.fail(verb, err)
}

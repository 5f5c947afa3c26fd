package ibv

import (
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
)

// ToSRQ is the destination of an [XRCSend] QP's request: the peer's SRQ with that
// [SRQ.Num]. A write, a read or an atomic needs one too, and reaches the regions of its PD.
func ToSRQ(num uint32) Dest { return Dest{QPN: num} }

// Sender posts single requests to one destination, on a QP whose writes, reads and atomics
// name one, such as [XRCSend]. Its methods are those of [QP]. It is a small value, made by [QP.To].
type Sender struct {
	qp   *QP
	dest Dest
}

// To gives the QP's methods for requests to dest. A bad Dest is the error of each.
// [Batch.To] is for several requests with one doorbell.
func (qp *QP) To(dest Dest) Sender { return Sender{qp, dest} }

// Send is [QP.SendWith].
func (s Sender) Send(id uint64, buf Buffer, flags SendFlags) error {
	return s.alone(func() error { return Batch{qp: s.qp}.send(viaQP, 0, OpSend, id, buf, 0, flags) })
}

// SendImm is [QP.SendImm].
func (s Sender) SendImm(id uint64, buf Buffer, imm uint32, flags SendFlags) error {
	return s.alone(func() error { return Batch{qp: s.qp}.send(viaQP, 0, OpSendImm, id, buf, imm, flags) })
}

// SendGather is [QP.SendGather].
func (s Sender) SendGather(id uint64, bufs []Buffer, flags SendFlags) error {
	return s.alone(func() error { return Batch{qp: s.qp}.sendGather(viaQP, 0, id, bufs, flags) })
}

// Write is [QP.Write].
func (s Sender) Write(id uint64, buf Buffer, to RemoteBuffer, flags SendFlags) error {
	return s.alone(func() error { return Batch{qp: s.qp}.rdma(viaQP, 0, OpWrite, id, buf, to, 0, flags) })
}

// WriteImm is [QP.WriteImm].
func (s Sender) WriteImm(id uint64, buf Buffer, to RemoteBuffer, imm uint32, flags SendFlags) error {
	return s.alone(func() error { return Batch{qp: s.qp}.rdma(viaQP, 0, OpWriteImm, id, buf, to, imm, flags) })
}

// Read is [QP.Read].
func (s Sender) Read(id uint64, buf Buffer, from RemoteBuffer, flags SendFlags) error {
	return s.alone(func() error { return Batch{qp: s.qp}.rdma(viaQP, 0, OpRead, id, buf, from, 0, flags) })
}

// CompareSwap is [QP.CompareSwap].
func (s Sender) CompareSwap(id uint64, buf Buffer, at RemoteBuffer, compare, swap uint64, flags SendFlags) error {
	return s.alone(func() error {
		return Batch{qp: s.qp}.atomic(viaQP, 0, OpCompareSwap, id, buf, at, compare, swap, flags)
	})
}

// FetchAdd is [QP.FetchAdd].
func (s Sender) FetchAdd(id uint64, buf Buffer, at RemoteBuffer, add uint64, flags SendFlags) error {
	return s.alone(func() error { return Batch{qp: s.qp}.atomic(viaQP, 0, OpFetchAdd, id, buf, at, 0, add, flags) })
}

// alone runs one post under the lock, with the queue aimed.
func (s Sender) alone(post func() error) error {
	return inlinedOuter(func() error {
		if s.qp == nil {
			return errNoQueue
		}
		q := &s.qp.sq
		if q.Enter(); !q.takes(s.dest) {
			return s.qp.turnAwayDest(s.dest)
		}
		q.aim(s.dest)
		err := post()
		q.Dest.Set = false
		q.Leave()
		return err
	})
}

// turnAwayDest leaves a send queue that does not take dest.
func (qp *QP) turnAwayDest(dest Dest) error {
	if !qp.sq.IsOpen() {
		return qp.turnAway()
	}
	defer qp.sq.Leave()
	return qp.badDest(dest)
}

// takes reports whether the queue's requests name a destination, and dest is a good one.
func (q *sendQueue) takes(dest Dest) bool {
	return dest.QPN <= maxPSN && dest.QPN >= q.leastDest && (dest.AH != nil && dest.AH.inside.In(q.handles) || dest.AH == nil && !q.byHandle)
}

// aim makes dest the queue's.
func (q *sendQueue) aim(dest Dest) { q.Dest = dest.inside() }

func (d Dest) inside() datapath.Dest {
	return datapath.Dest{Address: (*datapath.Address)(unsafe.Pointer(d.AH)), Num: d.QPN, QKey: d.QKey, Set: true}
}

// badDest says why the QP's requests cannot go to dest.
func (qp *QP) badDest(dest Dest) error {
	var err error
	switch q := &qp.sq; {
	case q.kinds[OpSend] == kindDatagram:
		err = &Error{Err: invalidf("each datagram has a Dest of its own"), Hint: "use SendTo"}
	case !q.addressed:
		err = invalidf("%v sends only to its peer, and takes no Dest", qp.cfg.Transport)
	case dest == Dest{}:
		err = datapath.ErrNoDest
	case q.byHandle != (dest.AH != nil):
		err = invalidf("the Dest is not one for %v", qp.cfg.Transport)
	case q.byHandle:
		err = qp.checkDest(dest)
	}
	return qp.fail("post send", firstError(err, invalidf("the Dest's number is %d, not from 1 to %d", dest.QPN, maxPSN)))
}

// postAddressed adds a request with a Dest of its own to a batch, which keeps the one that it has.
func (qp *QP) postAddressed(given *SendWR) error {
	wr, before := &datapath.NoEscape(unsafe.Slice(given, 1))[0], qp.sq.Dest
	if !qp.sq.takes(wr.Dest) {
		return qp.endBatch(inBatch, qp.badDest(wr.Dest))
	}
	qp.sq.aim(wr.Dest)
	err := qp.postOne(inBatch, wr)
	qp.sq.Dest = before
	return err
}

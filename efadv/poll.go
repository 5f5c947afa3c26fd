package efadv

import (
	"cmp"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// Poll gives a run of CQEs back with one doorbell. It rings before it retires their requests, for a
// successor of one could otherwise overrun a CQ of the exact size. The entries are safe meanwhile,
// unless more requests can be outstanding than the ring holds: then it rings last.
func (cq *completionQueue) Poll(wcs []ibv.WC) (n int, err error) {
	if !cq.written(cq.consumed) || len(wcs) == 0 {
		return 0, nil
	}
	end := cq.consumed + 1
	for n = 1; n < len(wcs); n, end = n+1, end+1 { // it ends within a lap, where the phase changes
		if !cq.written(end) {
			break
		}
	}
	mmio.AfterOwner()
	if cq.spare >= 0 {
		cq.ring(end, 0)
	}
	if n = cq.successes(wcs[:n]); cq.consumed != end || cq.spare < 0 {
		return cq.finish(wcs, n, end)
	}
	return n, nil
}

// finish ends a Poll that has n completions, and must consume the CQEs before end.
func (cq *completionQueue) finish(wcs []ibv.WC, n int, end uint32) (_ int, err error) {
	passed := false
	for cq.consumed != end {
		done, bad := cq.other(&wcs[n])
		if err, passed = cmp.Or(err, bad), passed || !done; done {
			n++
		}
		n += cq.successes(wcs[n:][:end-cq.consumed])
	}
	if cq.told != end {
		cq.ring(end, 0)
	}
	if !passed || err != nil {
		return n, err
	}
	more, err := cq.Poll(wcs[n:]) // for a short count must mean that the ring is dry
	return n + more, err
}

// successes consumes CQEs that have been written, up to one for each of wcs, and stops
// before any that is not a success. It makes no call, so that its variables stay in registers.
func (cq *completionQueue) successes(wcs []ibv.WC) (n int) {
	for ; n < len(wcs); n++ {
		e, qp, wc := cq.at(cq.consumed), cq.last, &wcs[n]
		head := e.head
		if head.qp() != cq.lastNum {
			if qp = cq.qps.Find(head.qp()); qp == nil {
				break
			}
			cq.last, cq.lastNum = qp, head.qp()
		}
		// The CQE is read before its request is retired.
		switch head & (headStatus | headQueue | headUnsolicited) {
		case headSend:
			if qp.sends.cq != cq || !qp.sends.End(head.id(), func(slot datapath.Slot) {
				ringdriver.Succeed(wc, qp.owner, slot.ID, ibv.Op(slot.Op), slot.Len)
			}) {
				return n
			}
		case headRecv:
			ringdriver.Succeed(wc, qp.owner, 0, ibv.OpRecv, uint32(head>>48))
			if wc.SLID, wc.SrcQP = e.handle(), e.sourceQP(); head&headImm != 0 {
				wc.Flags, wc.Imm = ibv.WCImm, e.immediate()
			}
			if head.opcode() == opWrite {
				wc.Op, wc.Len = ibv.OpRecvWriteImm, e.length()
			}
			if qp.recvs.cq != cq || !qp.recvs.End(head.id(), func(slot datapath.Slot) { wc.ID = slot.ID }) {
				return n
			}
		default:
			return n
		}
		cq.consumed++
	}
	return n
}

// other consumes the CQE that successes has stopped at, and reports whether it ends a request.
func (cq *completionQueue) other(wc *ibv.WC) (bool, error) {
	e := cq.at(cq.consumed)
	cq.consumed++
	qp := cq.qps.Find(e.head.qp())
	if qp == nil {
		return false, cq.stray(e, nil)
	}
	q := &qp.sends
	switch e.head & (headQueue | headUnsolicited) {
	case headSend:
	case headRecv:
		q = &qp.recvs
	default:
		return false, malformed("it is of no queue", e)
	}
	if e.head.status() == 0 || q.cq != cq || !q.End(e.head.id(), func(slot datapath.Slot) {
		ringdriver.Succeed(wc, qp.owner, slot.ID, ibv.Op(slot.Op), slot.Len)
	}) {
		return false, cq.stray(e, qp)
	}
	wc.Status, wc.VendorErr = e.head.status().meaning().verbs, uint32(e.head.status())
	q.CountFailure()
	return true, nil
}

// stray is for a CQE of no outstanding request. It is no fault if it can be a late one of a
// QP that has closed, or that ibv has flushed.
func (cq *completionQueue) stray(e *cqe, qp *queuePair) error {
	switch {
	case cq.hadDeparture, qp != nil && qp.Stopped.Load():
		return nil
	case qp == nil:
		return malformed("no such QP completes here", e)
	}
	return malformed("no such request is outstanding", e)
}

func malformed(why string, e *cqe) error { return ringdriver.BadCompletion("%s: %v", why, e) }

package ibv

import (
	"time"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
)

// apply makes any change but a move to RESET.
func (qp *QP) apply(attr *cgo.QPAttr, mask QPMask) error {
	if err := qp.ring.Modify(attr, uint32(mask)); err != nil {
		return err
	}
	if mask&AttrPort != 0 && qp.port.Swap(uint32(attr.Port)) != uint32(attr.Port) {
		qp.source = nil
	}
	if mask&AttrMigration != 0 {
		qp.migrated.Store(true)
	}
	if mask&AttrQKey != 0 {
		qp.qkey.Store(attr.QKey)
	}
	if mask&AttrState != 0 {
		qp.state = QPState(attr.State)
		qp.rq.Open(datapath.GateState)
		if qp.state >= StateRTS {
			qp.sq.Open(datapath.GateState)
		}
	}
	return nil
}

// toReset is called with the control lock, and gives it up meanwhile: see locks.go.
// Unless lost is nil, it gets the requests that have not succeeded.
func (qp *QP) toReset(lost *[]WC) error {
	qp.control.Unlock()
	qp.resetting.Lock()
	defer qp.resetting.Unlock()
	defer qp.openGates(datapath.GateResetting)
	defer qp.control.Lock()
	qp.stopPosts(datapath.GateResetting)
	if err := qp.quiesce(); err != nil {
		return err
	}
	qp.withCQs(func() {
		for _, cq := range qp.cqs() {
			if cq.sweep(); lost == nil {
				continue
			}
			*lost = append(*lost, cq.backlog.salvage(qp)...)
			for _, q := range qp.queuesOn(cq) {
				for seq := q.Tail(); q.Outstanding(seq); seq++ {
					*lost = append(*lost, qp.flushed(q, seq))
				}
			}
		}
		qp.ring.Rewind()
		qp.sq.Restart(0)
		qp.rq.Restart(0)
		qp.life.Add(1)
	})
	qp.lastWQE.Store(false)
	qp.openGates(datapath.GateDrained)
	qp.drainWakeup.signal()
	return nil
}

// quiesce moves a QP whose posts have stopped to RESET. A provider discards the QP's
// entries then, each time in a pass over the whole ring, so the ring is swept first.
func (qp *QP) quiesce() error {
	if qp.cfg.SRQ != nil {
		qp.leaveSRQ()
	}
	qp.sweepCQs()
	qp.control.Lock()
	defer qp.control.Unlock()
	if err := qp.ring.Modify(&cgo.QPAttr{State: cgo.QPStateReset}, uint32(AttrState)); err != nil {
		return err
	}
	qp.state = StateReset
	qp.shutGates(datapath.GateState)
	return nil
}

// leaveSRQ stops the QP, and waits until the adapter has completed each receive that it
// took from the SRQ. A move to RESET would lose those, and their places in the SRQ.
func (qp *QP) leaveSRQ() {
	qp.control.Lock()
	// If the move fails, so will the next.
	waits := qp.state > StateInit && qp.toError() == nil
	qp.control.Unlock()
	if !waits || qp.dev.noLastWQE.Load() {
		return
	}
	defer qp.drainWakeup.signal() // it may have been meant for a Drain
	ticker := time.NewTicker(drainTick)
	defer ticker.Stop()
	for waited := time.Duration(0); !qp.lastWQE.Load() && !qp.dev.lost.Load(); {
		select {
		case <-qp.drainWakeup:
		case <-ticker.C:
			if waited += drainTick; waited >= lastWQEGrace {
				qp.dev.noLastWQE.Store(true)
				return
			}
		}
	}
}

// toError moves a QP that is not in RESET to the error state, under the control lock.
func (qp *QP) toError() error {
	if qp.state == StateInit {
		qp.lastWQE.Store(true) // it never took from an SRQ
	} else if qp.state != StateError && qp.lastWQE.Load() {
		// The event of a reset can come after it, and says nothing of this life.
		if now, err := qp.ring.Query(); err == nil && QPState(now.State) != StateError {
			qp.lastWQE.Store(false)
		}
	}
	return qp.modify(QPAttr{State: StateError}, AttrState)
}

// release needs no control lock, for no other control call is under way.
func (qp *QP) release() (err error) {
	// The kernel will not destroy a member of a group.
	for group := range qp.groups {
		if err := gone(qp.leave(group)); err != nil {
			return err
		}
	}
	qp.stopPosts(datapath.GateClosed)
	defer func() {
		if err != nil {
			qp.openGates(datapath.GateClosed)
		}
	}()
	if qp.cfg.Transport.rule().Ops == 0 {
		return qp.releasePassive()
	}
	// If this fails, destroying the QP stops it all the same, but may leave entries behind.
	if qp.quiesce() != nil {
		qp.withCQs(func() { qp.expectOrphans(1) })
		defer qp.withCQs(func() { qp.expectOrphans(-1) })
	}
	if err := qp.unbindWindows(); err != nil {
		return err
	}
	qp.withCQs(func() {
		qp.detach()
		qp.life.Add(1)
	})
	if err := gone(qp.ring.Close()); err != nil {
		qp.withCQs(qp.attach)
		return err
	}
	qp.replies.close()
	qp.dev.events.forget(qp.tag)
	qp.drainWakeup.signal()
	return nil
}

// releasePassive ends a QP that only receives. It is not stopped first: that may be
// impossible, or other processes may have it open. So it completes until it is destroyed.
func (qp *QP) releasePassive() error {
	qp.withCQs(func() { qp.expectOrphans(1) })
	defer qp.withCQs(func() { qp.expectOrphans(-1) })
	if err := gone(qp.ring.Close()); err != nil {
		return err
	}
	qp.withCQs(qp.detach)
	qp.dev.events.forget(qp.tag)
	qp.drainWakeup.signal()
	return nil
}

// expectOrphans starts or ends a time in which the QP's CQs, which are locked, pass
// over entries that name no QP of theirs.
func (qp *QP) expectOrphans(change int) {
	for _, cq := range qp.cqs() {
		cq.sweep()
		if cq.orphans += change; cq.orphans != 0 {
			cq.flags.Or(cqOrphans)
		} else {
			cq.flags.And(^cqOrphans)
		}
	}
}

package mlx5dv

import (
	"cmp"
	"errors"
	"math"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// Poll has the successes written out. Its loop makes no call, so that its variables
// stay in registers: at any other CQE it hands over to pollAny.
func (cq *completionQueue) Poll(wcs []ibv.WC) (int, error) {
	n := 0
	for ; n < len(wcs); n++ {
		e := cq.ring.at(cq.consumed)
		end := e.loadEnd()
		if !cq.ring.written(end.kind(), cq.consumed) {
			goto done
		}
		mmio.AfterOwner()
		qp := cq.last
		if end.qp() != cq.lastNum {
			if qp = cq.qps.Find(end.qp()); qp != nil {
				cq.last, cq.lastNum = qp, end.qp()
			} else if qp = cq.srqs.Find(e.index()); qp == nil || end.kind().sent() {
				break
			}
		}
		wc := &wcs[n]
		if end.kind().sent() {
			q := qp.sends
			seq := q.Tail()
			if !q.Oldest(end.counter()) {
				if seq = q.Marked(end.counter(), math.MaxUint16); !q.Outstanding(seq) {
					break
				}
			}
			if qp.sendCQ != cq || !end.sendOpcode().known() || cq.clock != datapath.NoClock {
				break
			}
			cq.consume()
			slot := q.Retire(seq)
			ringdriver.Succeed(wc, qp.owner, slot.ID, ibv.Op(slot.Op), slot.Len)
			continue
		}
		if !end.kind().received() || qp.recvCQ != cq || cq.clock != datapath.NoClock {
			break
		}
		// The CQE is read before it is given back, and that before the request is retired.
		ringdriver.Succeed(wc, qp.owner, 0, ibv.OpRecv, e.length.Get())
		if op := end.kind().opcode(); op != cqeSend {
			wc.Op, wc.Flags, wc.Imm = receiveOps[op], receiveFlags[op], e.immediate.Get()
		}
		if !qp.sourced {
		} else if qp.owner != nil {
			e.describeDatagram(wc)
		} else {
			wc.SRQ, wc.SrcQP = qp.srq.Num, end.qp()
		}
		if qp.srq == nil {
			seq := qp.receive(end.counter())
			if !qp.recvs.Outstanding(seq) {
				break
			}
			cq.consume()
			wc.ID = qp.recvs.Retire(seq).ID
			continue
		}
		pool := qp.srq.pool
		if cq.held == nil && pool.Pollers.TryLock() {
			cq.held = pool
		}
		if cq.held != pool || !pool.Posted(uint32(end.counter())) {
			break
		}
		cq.consume()
		wc.ID = pool.Release(uint32(end.counter()))
	}
	if n < len(wcs) {
		return cq.pollAny(wcs, n)
	}
done:
	if cq.held != nil {
		return cq.letGo(n), nil
	}
	return n, nil
}

// letGo unlocks the pool that Poll took, and passes n on.
func (cq *completionQueue) letGo(n int) int {
	cq.held.Pollers.Unlock()
	cq.held = nil
	return n
}

// pollAny fills wcs from n on. It takes any CQE.
func (cq *completionQueue) pollAny(wcs []ibv.WC, n int) (int, error) {
	if cq.held != nil {
		cq.letGo(0)
	}
	for n < len(wcs) {
		e := cq.peek()
		if e == nil {
			break
		}
		cq.consumed++
		done, err := cq.complete(&wcs[n], e, true)
		if err != nil {
			return n, err
		}
		if done {
			n++
		}
	}
	return n, nil
}

// complete handles any CQE that has just been consumed, and reports whether it
// was a completion. With release it gives the entry back; a view does that itself.
func (cq *completionQueue) complete(wc *ibv.WC, e *cqe, release bool) (done bool, err error) {
	var work retirement
	switch op := e.opcode(); {
	case e.kind&kindFormat == formatCompressed:
		err = errors.New("it is compressed")
	case op == cqeRequest || op == cqeRequestError:
		work, err = cq.decodeSend(wc, e)
	case receiveOps[op].IsRecv():
		work, err = cq.decodeReceive(wc, e)
	case op == cqeSignatureError:
		cq.signatures.add(e.signature())
	case op == cqeResize && cq.next != nil:
		return false, cq.changeRing()
	case op == cqeResize:
		err = errors.New("no resize is under way")
	default:
		err = errors.New("the opcode is unknown")
	}
	if err != nil {
		err = ringdriver.BadCompletion("%w: %s", err, DumpCQE(cq.ring.bytes(e)))
	}
	if done = work.queue != nil || work.srq != nil && !work.again; release || !done {
		cq.commit()
	}
	work.finish()
	if done && wc.Status != ibv.StatusSuccess {
		work.ledger().CountFailure()
	}
	return done, err
}

// retirement is the request that a CQE ends. The zero value is none.
type retirement struct {
	queue *datapath.Queue
	srq   *sharedQueue
	index uint32
	again bool // the receive goes back to the SRQ, and nobody is told
}

func (r retirement) ledger() *datapath.Queue {
	if r.queue != nil {
		return r.queue
	}
	return r.srq.pool.Queue
}

func (r retirement) finish() {
	switch {
	case r.queue != nil:
		r.queue.Retire(r.index)
	case r.again:
		r.srq.repost(r.index)
	case r.srq != nil:
		r.srq.pool.Complete(r.index)
	}
}

var (
	errUnknownQP = errors.New("no such QP completes here")
	errNoRequest = errors.New("no such request is outstanding")
)

// decodeSend finds the request by its WQE's counter. The unsignalled ones before it
// retire with it. An atomic's result is left in the adapter's byte order, as the kernel leaves it.
func (cq *completionQueue) decodeSend(wc *ibv.WC, e *cqe) (retirement, error) {
	qp := cq.find(e.qp())
	if qp == nil || qp.sendCQ != cq {
		return retirement{}, errUnknownQP
	}
	seq := qp.sends.Marked(e.counter.Get(), math.MaxUint16)
	if !qp.sends.Outstanding(seq) {
		// Each WQE of a key's configuration fails on its own, and the last ends the request.
		if op := e.sendOpcode(); qp.keyEntries == 0 || e.opcode() != cqeRequestError || op != opUMR && op != opSetPSV {
			return retirement{}, errNoRequest
		}
		qp.failure = cmp.Or(qp.failure, *e.failure())
		return retirement{}, nil
	}
	slot := qp.sends.Peek(seq)
	ringdriver.Succeed(wc, qp.owner, slot.ID, ibv.Op(slot.Op), slot.Len)
	var err error
	switch {
	case e.opcode() == cqeRequestError:
		cmp.Or(qp.failure, *e.failure()).describe(wc)
		qp.failure = errorCQE{}
	case !e.sendOpcode().known():
		err = errors.New("the request's opcode is unknown")
	case e.kind&kindFormat != 0 && !fetches(wc.Op):
		err = errors.New("it has a payload for a request that fetches none")
	default:
		wc.Timestamp = cq.stamp(e)
		wc.Status, err = scatter(qp.sends, seq, cq.ring.bytes(e), slot.Len)
	}
	if err != nil {
		return retirement{}, err
	}
	return retirement{queue: qp.sends, index: seq}, nil
}

func (cq *completionQueue) decodeReceive(wc *ibv.WC, e *cqe) (work retirement, err error) {
	qp := cq.find(e.qp())
	if qp == nil {
		qp = cq.srqs.Find(e.index())
	}
	if qp == nil || qp.recvCQ != cq {
		return work, errUnknownQP
	}
	if ringdriver.Succeed(wc, qp.owner, 0, receiveOps[e.opcode()], 0); qp.owner == nil && qp.sourced {
		wc.SRQ, wc.SrcQP = qp.srq.Num, e.qp()
	}
	var ok bool
	ledger := qp.recvs
	if qp.srq != nil {
		pool := qp.srq.pool
		work, ledger = retirement{srq: qp.srq, index: uint32(e.counter.Get())}, pool.Queue
		if ok = pool.Posted(work.index); ok {
			wc.ID = pool.ID(work.index)
		}
	} else {
		work = retirement{queue: qp.recvs, index: qp.receive(e.counter.Get())}
		if ok = qp.recvs.Outstanding(work.index); ok {
			wc.ID = qp.recvs.Peek(work.index).ID
		}
	}
	if !ok {
		return retirement{}, errNoRequest
	}
	if e.opcode() == cqeReceiveError {
		e.failure().describe(wc)
		work.again = qp.srq != nil && e.failure().pageFault()
		return work, nil
	}
	if wc.Status, err = scatter(ledger, work.index, cq.ring.bytes(e), e.length.Get()); err != nil {
		return retirement{}, err
	}
	if wc.Status != ibv.StatusSuccess {
		wc.Op = ibv.OpRecv
		return work, nil
	}
	wc.Len, wc.Imm, wc.Flags, wc.Timestamp = e.length.Get(), e.immediateOrKey(), receiveFlags[e.opcode()], cq.stamp(e)
	if qp.sourced && qp.owner != nil {
		e.describeDatagram(wc)
	}
	return work, nil
}

// describe leaves Timestamp 0, for the syndromes take its place in the CQE.
func (e errorCQE) describe(wc *ibv.WC) {
	wc.Status, wc.VendorErr = e.syndrome.status(), uint32(e.vendor)
}

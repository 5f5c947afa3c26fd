package mlx5dv

import (
	"errors"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/direct"
	"github.com/goibv/goibv/internal/driver"
	"github.com/goibv/goibv/internal/libmlx5"
	"github.com/goibv/goibv/internal/libverbs"
	"github.com/goibv/goibv/internal/mmio"
	"github.com/goibv/goibv/internal/uverbs"
)

// cqRing is a ring of CQEs. The adapter flips the owner bit that it writes on
// each lap, so an entry is new if that bit is the parity of the reader's lap.
type cqRing struct {
	first       unsafe.Pointer // the CQE of entry 0
	mask        uint32
	lapShift    uint8
	strideShift uint8
	// memory is the ring if a resize made it. The first ring is libmlx5's.
	memory []byte
}

func newCQRing(base unsafe.Pointer, count, stride uint32) cqRing {
	return cqRing{
		first: unsafe.Add(base, stride-cqeSize), mask: count - 1,
		lapShift: uint8(bits.TrailingZeros32(count)), strideShift: uint8(bits.TrailingZeros32(stride)),
	}
}

func (r *cqRing) at(index uint32) *cqe {
	return (*cqe)(unsafe.Add(r.first, uintptr(index&r.mask)<<(r.strideShift&31)))
}

// written reports whether the entry at index, whose kind that is, is the reader's.
func (r *cqRing) written(kind cqeKind, index uint32) bool {
	return (kind^cqeKind(index>>(r.lapShift&31)))&kindOwner == 0 && kind.opcode() != cqeInvalid
}

func (r *cqRing) stride() int { return 1 << (r.strideShift & 31) }

// bytes is the whole entry that ends with e.
func (r *cqRing) bytes(e *cqe) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(e), cqeSize-r.stride())), r.stride())
}

// completionQueue is a CQ that libmlx5 created and never reads.
type completionQueue struct {
	ring     cqRing
	consumed uint32
	clock    driver.Clock
	records  *[2]uint32
	// last is the QP of the last CQE, and lastNum its number or noQP.
	lastNum uint32
	last    *queuePair
	qps     driver.Table[queuePair]

	libverbs.CQ
	commands  uverbs.Context
	uar       unsafe.Pointer
	num       uint32
	entries   int
	next      *cqRing // where the adapter goes on after a resize CQE
	clockPage []byte

	events     atomic.Uint32
	signatures signatureLog
}

const noQP = numberMask + 1

func (d *device) CreateCQ(cfg driver.CQConfig) (_ driver.CQ[ibv.WC], err error) {
	cq := &completionQueue{clock: cfg.Clock, lastNum: noQP, commands: d.commands}
	if cfg.Clock == driver.WallClock {
		// Some adapters would stamp in a format of their own. Ticks work on all.
		cfg.Clock = driver.DeviceClock
		if cq.clockPage, err = mapClock(d.commands); err != nil {
			return nil, err
		}
	}
	if cq.CQ, err = libverbs.CreateCQ(d.verbs, cfg); err != nil {
		return nil, errors.Join(err, cq.free())
	}
	dv, err := libmlx5.DescribeCQ(cq.Verbs)
	if err != nil {
		return nil, errors.Join(err, cq.Close())
	}
	cq.ring, cq.entries = newCQRing(dv.Ring, dv.Count, dv.Stride), int(dv.Count-1)
	cq.records, cq.uar, cq.num = dv.Records, dv.UAR, dv.Num
	return cq, nil
}

func (cq *completionQueue) Entries() int { return cq.entries }

func (cq *completionQueue) Arm(solicitedOnly bool) error {
	ringArm(&cq.records[recordArm], cq.uar, cq.num, cq.events.Load(), cq.consumed, solicitedOnly)
	return nil
}

func (cq *completionQueue) Notified() { cq.events.Add(1) }

func (cq *completionQueue) Close() error {
	err := cq.CQ.Close()
	if !destroyed(err) {
		return err
	}
	if freeing := cq.free(); freeing != nil {
		return freeing
	}
	return err
}

// free unmaps what libmlx5 does not know of.
func (cq *completionQueue) free() error {
	err := errors.Join(cq.ring.free(), cq.next.free())
	if cq.clockPage != nil {
		err = errors.Join(err, cq.commands.Munmap(cq.clockPage))
		cq.clockPage = nil
	}
	return err
}

// peek gives the next CQE, or nil.
func (cq *completionQueue) peek() *cqe {
	e := cq.ring.at(cq.consumed)
	if !cq.ring.written(e.loadKind(), cq.consumed) {
		return nil
	}
	mmio.AfterOwner()
	return e
}

// commit gives the consumed entries back to the adapter.
//
// Poll does so before it retires each request. A poster on another CPU may refill
// the place in the work queue at once, and that completion needs room too.
func (cq *completionQueue) commit() {
	mmio.Release32(&cq.records[recordConsumed], consumedRecord(cq.consumed))
}

// find gives the QP with that number, or nil.
func (cq *completionQueue) find(num uint32) *queuePair {
	if num != cq.lastNum {
		qp := cq.qps.Find(num)
		if qp == nil {
			return nil
		}
		cq.last, cq.lastNum = qp, num
	}
	return cq.last
}

func (cq *completionQueue) forget(num uint32) {
	cq.qps.Delete(num)
	cq.last, cq.lastNum = nil, noQP
}

func (cq *completionQueue) stamp(e *cqe) uint64 {
	switch cq.clock {
	case driver.DeviceClock:
		return e.timestamp.Get()
	case driver.WallClock:
		return clockIn(cq.clockPage).wallTime(e.timestamp.Get())
	}
	return 0
}

// Poll has the two common completions written out, and leaves the rest to complete.
func (cq *completionQueue) Poll(wcs []ibv.WC) (n int, err error) {
	for n < len(wcs) {
		e := cq.ring.at(cq.consumed)
		kind := e.loadKind()
		if !cq.ring.written(kind, cq.consumed) {
			break
		}
		mmio.AfterOwner()
		cq.consumed++
		wc, qp := &wcs[n], cq.last
		if e.qp() != cq.lastNum {
			qp = cq.find(e.qp())
		}
		switch {
		case qp == nil || cq.clock != driver.NoClock:
		case kind.plainSend():
			if seq, ok := qp.sq.request(e.counter.Get()); ok && qp.sendCQ == cq && e.sendOpcode().known() && qp.sends.Outstanding(seq) {
				cq.commit()
				slot := qp.sends.Retire(seq)
				*wc = ibv.WC{}
				wc.ID, wc.QP, wc.Len, wc.Op = slot.ID, qp.owner, slot.Len, ibv.Op(slot.Op)
				n++
				continue
			}
		case kind.plainReceive() && qp.plainRecvCQ == cq:
			if seq := qp.rq.request(e.counter.Get()); qp.recvs.Outstanding(seq) {
				*wc = ibv.WC{}
				wc.QP, wc.Len, wc.Op = qp.owner, e.length.Get(), receiveOps[kind.opcode()]
				if flags := receiveFlags[kind.opcode()]; flags != 0 {
					wc.Flags, wc.Imm = flags, e.immediate.Get()
				}
				cq.commit()
				wc.ID = qp.recvs.Retire(seq).ID
				n++
				continue
			}
		}
		done, err := cq.complete(wc, e, true)
		if err != nil {
			return n, err
		}
		if done {
			n++
		}
	}
	return n, nil
}

// retirePlain is a view's form of Poll's common cases. It sets only the fields
// of wc that a lazy entry has.
func (cq *completionQueue) retirePlain(wc *ibv.WC, e *cqe) bool {
	qp := cq.last
	if e.qp() != cq.lastNum {
		qp = cq.find(e.qp())
	}
	switch {
	case qp == nil:
		return false
	case e.kind.plainSend() && qp.sendCQ == cq && e.sendOpcode().known():
		seq, ok := qp.sq.request(e.counter.Get())
		if !ok || !qp.sends.Outstanding(seq) {
			return false
		}
		slot := qp.sends.Retire(seq)
		wc.ID, wc.Len, wc.Op = slot.ID, slot.Len, ibv.Op(slot.Op)
	case e.kind.plainReceive() && qp.plainRecvCQ == cq:
		seq := qp.rq.request(e.counter.Get())
		if !qp.recvs.Outstanding(seq) {
			return false
		}
		wc.ID, wc.Len, wc.Op = qp.recvs.Retire(seq).ID, e.length.Get(), receiveOps[e.opcode()]
	default:
		return false
	}
	wc.QP, wc.Status = qp.owner, ibv.StatusSuccess
	return true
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
		cq.signatures.add(e.signature().decode())
	case op == cqeResize && cq.next != nil:
		return false, cq.changeRing()
	case op == cqeResize:
		err = errors.New("no resize is under way")
	default:
		err = errors.New("the opcode is unknown")
	}
	if err != nil {
		err = direct.BadCompletion("%w: %s", err, DumpCQE(cq.ring.bytes(e)))
	}
	if done = work.queue != nil || work.srq != nil && !work.again; release || !done {
		cq.commit()
	}
	work.finish()
	return done, err
}

// retirement is the request that a CQE ends. The zero value is none.
type retirement struct {
	queue *driver.Queue
	srq   *sharedQueue
	index uint32
	again bool // the receive goes back to the SRQ, and nobody is told
}

func (r retirement) finish() {
	switch {
	case r.queue != nil:
		r.queue.Retire(r.index)
	case r.srq != nil:
		r.srq.release(r.index, r.again)
	}
}

var (
	errUnknownQP = errors.New("no such QP completes here")
	errNoRequest = errors.New("no such request is outstanding")
)

func (cq *completionQueue) decodeSend(wc *ibv.WC, e *cqe) (retirement, error) {
	qp := cq.find(e.qp())
	if qp == nil || qp.sendCQ != cq {
		return retirement{}, errUnknownQP
	}
	seq, ok := qp.sq.request(e.counter.Get())
	if !ok || !qp.sends.Outstanding(seq) {
		return retirement{}, errNoRequest
	}
	slot := qp.sends.Peek(seq)
	*wc = ibv.WC{ID: slot.ID, QP: qp.owner, Len: slot.Len, Op: ibv.Op(slot.Op)}
	var err error
	switch {
	case e.opcode() == cqeRequestError:
		e.describeFailure(wc)
	case !e.sendOpcode().known():
		err = errors.New("the request's opcode is unknown")
	case e.kind&kindFormat != 0 && !fetches(wc.Op):
		err = errors.New("it has a payload for a request that fetches none")
	default:
		wc.Timestamp = cq.stamp(e)
		wc.Status, err = qp.sq.targets.scatter(seq, cq.ring.bytes(e), slot.Len)
	}
	if err != nil {
		return retirement{}, err
	}
	return retirement{queue: qp.sends, index: seq}, nil
}

func (cq *completionQueue) decodeReceive(wc *ibv.WC, e *cqe) (work retirement, err error) {
	qp := cq.find(e.qp())
	if qp == nil || qp.recvCQ != cq {
		return work, errUnknownQP
	}
	*wc = ibv.WC{QP: qp.owner, Op: receiveOps[e.opcode()]}
	var ok bool
	targets := &qp.rq.targets
	if qp.srq != nil {
		work, targets = retirement{srq: qp.srq, index: uint32(e.counter.Get())}, &qp.srq.targets
		wc.ID, ok = qp.srq.request(work.index)
	} else {
		work = retirement{queue: qp.recvs, index: qp.rq.request(e.counter.Get())}
		if ok = qp.recvs.Outstanding(work.index); ok {
			wc.ID = qp.recvs.Peek(work.index).ID
		}
	}
	if !ok {
		return retirement{}, errNoRequest
	}
	if e.opcode() == cqeReceiveError {
		e.describeFailure(wc)
		work.again = qp.srq != nil && e.failure().pageFault()
		return work, nil
	}
	if wc.Status, err = targets.scatter(work.index, cq.ring.bytes(e), e.length.Get()); err != nil {
		return retirement{}, err
	}
	if wc.Status != ibv.StatusSuccess {
		wc.Op = ibv.OpRecv
		return work, nil
	}
	wc.Len, wc.Imm, wc.Flags, wc.Timestamp = e.length.Get(), e.immediateOrKey(), receiveFlags[e.opcode()], cq.stamp(e)
	if qp.datagram {
		e.describeDatagram(wc)
	}
	return work, nil
}

// describeFailure leaves Timestamp 0, for the syndromes take its place in the CQE.
func (e *cqe) describeFailure(wc *ibv.WC) {
	wc.Status, wc.VendorErr = e.failure().syndrome.status(), uint32(e.failure().vendor)
}

package ibv

import (
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
)

// Recv posts one receive.
func (qp *QP) Recv(id uint64, buf Buffer) error { return qp.recvs().one(id, buf) }

// RecvList posts receives of one buffer each, in the manner of [QP.PostSend]. It is
// the quick way to give back the buffers of a poll's completions.
func (qp *QP) RecvList(list []Receive) (int, error) { return qp.recvs().list(list) }

// RecvSlots cuts slab into slots of size bytes, and posts a receive for each in the
// manner of [QP.PostSend]. Slot i starts at i*size and has the id firstID+i. Bytes
// after the last whole slot are left out.
func (qp *QP) RecvSlots(firstID uint64, slab Buffer, size int) (int, error) {
	return qp.recvs().slots(firstID, slab, size)
}

// PostRecv posts any receives in the manner of [QP.PostSend] (ibv_post_recv).
func (qp *QP) PostRecv(wrs []RecvWR) (int, error) { return qp.recvs().post(datapath.NoEscape(wrs)) }

// Recv posts one receive.
func (srq *SRQ) Recv(id uint64, buf Buffer) error { return srq.recvs().one(id, buf) }

// RecvList is [QP.RecvList].
func (srq *SRQ) RecvList(list []Receive) (int, error) { return srq.recvs().list(list) }

// RecvSlots is [QP.RecvSlots].
func (srq *SRQ) RecvSlots(firstID uint64, slab Buffer, size int) (int, error) {
	return srq.recvs().slots(firstID, slab, size)
}

// PostRecv is [QP.PostRecv] (ibv_post_srq_recv).
func (srq *SRQ) PostRecv(wrs []RecvWR) (int, error) { return srq.recvs().post(datapath.NoEscape(wrs)) }

// recvQueue is the posting side of a QP's receive queue or of an SRQ. It is the first
// field of both, so that a nil one of those is a nil one of these.
type recvQueue struct {
	ring datapath.Receiver
	// longest is the longest buffer that the quick check takes, and 0 with InlineRecv.
	longest uint64
	datapath.Queue

	pool   *datapath.Pool // of an SRQ
	owner  *node
	maxSGE int
	full   error // made once, for callers meet it all the time
}

func (qp *QP) recvs() *recvQueue   { return (*recvQueue)(unsafe.Pointer(qp)) }
func (srq *SRQ) recvs() *recvQueue { return (*recvQueue)(unsafe.Pointer(srq)) }

// Each of these fails to compile unless the offset is 0.
const _, _ = -unsafe.Offsetof(QP{}.rq), -unsafe.Offsetof(SRQ{}.q)

func (q *recvQueue) init(owner *node, cfg datapath.QueueConfig) {
	cfg.Receives = true
	q.Init(cfg)
	q.owner, q.maxSGE, q.longest = owner, cfg.MaxSGE, datapath.MaxMessage-1
}

func (q *recvQueue) keepTargets(count int) {
	q.KeepTargets(count)
	q.longest = 0
}

// one is inlined as the methods in send.go are.
func (q *recvQueue) one(id uint64, buf Buffer) error {
	return inlinedOuter(func() (err error) {
		if q == nil {
			return errNoQueue
		}
		q.Enter()
		switch b := buf.inside(); {
		case !b.Within(q.longest), !b.In(q.Admits()), !q.HasRoom():
			err = q.admitOne(id, buf)
		default:
			if err = q.ring.Recv(id, b, 0); err != nil {
				err = q.fail(err)
			}
		}
		q.Leave()
		return err
	})
}

func (q *recvQueue) admitOne(id uint64, buf Buffer) error {
	if err := q.awaitGate(); err != nil {
		return err
	}
	return q.admit(id, buf, nil, 0)
}

//go:noinline
func (q *recvQueue) fail(err error) error { return q.owner.fail("post receive", err) }

func (q *recvQueue) awaitGate() error {
	if gate := q.AwaitGate(); gate != 0 {
		return gateError(q.owner, "post receive", gate)
	}
	return nil
}

// admit takes a close look at a receive, and posts it or says why not.
func (q *recvQueue) admit(id uint64, first Buffer, more []Buffer, r datapath.Request) error {
	b, length := first.inside(), q.Stage(q.Domain(), first.inside(), insides(more))
	if length > q.longest {
		var err error
		if length, err = checkList(&q.Queue, q.maxSGE, first, more, false, q.Keeps()); err != nil {
			return q.fail(err)
		}
		if length != b.Len() && q.Stage(q.Domain(), b, insides(more)) != length {
			return q.fail(errRegionClosed)
		}
	}
	if !q.HasRoom() {
		q.CountFull()
		return q.full
	}
	if q.Keeps() {
		index := q.Head()
		if q.pool != nil {
			index = q.pool.Next()
		}
		q.Keep(index, b, insides(more))
	}
	if length == 0 || length != b.Len() {
		b, r = datapath.NewBuffer(nil, 0, length), r|datapath.Listed
	}
	if err := q.ring.Recv(id, b, r); err != nil {
		return q.fail(err)
	}
	return nil
}

// batch runs add under the lock, rings the doorbell, and counts what the adapter got.
func (q *recvQueue) batch(add func() error) (int, error) {
	return inlined(func() (n int, err error) {
		if q == nil {
			return 0, errNoQueue
		}
		q.Enter()
		if !q.IsOpen() {
			err = q.awaitGate()
		}
		if err == nil {
			first := q.Head()
			if err = add(); q.Head() != first {
				if refusal := q.ring.RingRecv(); refusal != nil {
					err = q.fail(refusal)
				}
			}
			n = int(q.Head() - first)
		}
		q.Leave()
		return n, err
	})
}

// addRun posts count receives of one buffer each, which are size bytes apart.
func (q *recvQueue) addRun(first unsafe.Pointer, size uintptr, count int) error {
	for {
		done := 0
		if room := q.Room(count); room != 0 && q.longest != 0 {
			if done = q.ring.RecvList(datapath.NewReceives(first, size, room)); done == count {
				return nil
			}
		}
		next := (*Receive)(unsafe.Add(first, uintptr(done)*size))
		if err := q.admit(next.ID, next.Buf, nil, datapath.Batched); err != nil || done+1 == count {
			return err
		}
		first, count = unsafe.Add(unsafe.Pointer(next), size), count-done-1
	}
}

func (q *recvQueue) list(list []Receive) (int, error) {
	return q.batch(func() error {
		if len(list) == 0 {
			return nil
		}
		return q.addRun(unsafe.Pointer(&list[0]), unsafe.Sizeof(list[0]), len(list))
	})
}

func (q *recvQueue) post(wrs []RecvWR) (int, error) {
	if len(wrs) == 1 && len(wrs[0].More) == 0 {
		if err := q.one(wrs[0].ID, wrs[0].Buf); err != nil {
			return 0, err
		}
		return 1, nil
	}
	return q.batch(func() (err error) {
		for rest := wrs; len(rest) > 0 && err == nil; {
			run := 0
			for run < len(rest) && len(rest[run].More) == 0 {
				run++
			}
			if wr := &rest[0]; run == 0 {
				run, err = 1, q.admit(wr.ID, wr.Buf, wr.More, datapath.Batched)
			} else {
				err = q.addRun(unsafe.Pointer(wr), unsafe.Sizeof(*wr), run)
			}
			rest = rest[run:]
		}
		return err
	})
}

func (q *recvQueue) slots(id uint64, slab Buffer, size int) (int, error) {
	return q.batch(func() (err error) {
		if size <= 0 || size > slab.Len() {
			return q.fail(firstError(slab.check(q.Domain()), invalidf("the size of a slot is %d, and of the slab %d", size, slab.Len())))
		}
		var run [16]Receive
		region, addr := slab.inside().Region(), slab.inside().Addr()
		for left := slab.Len() / size; left > 0 && err == nil; left -= len(run) {
			count := min(left, len(run))
			for i := range count {
				run[i].ID, run[i].Buf = id, Buffer(datapath.NewBuffer(region, addr, uint64(size)))
				id, addr = id+1, addr+uint64(size)
			}
			err = q.addRun(unsafe.Pointer(&run), unsafe.Sizeof(run[0]), count)
		}
		return err
	})
}

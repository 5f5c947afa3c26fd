package datapath

import (
	"runtime"
	"sync/atomic"
	"time"
)

// Gate is a set of reasons why a queue takes no posts. It shares a word with the
// tag of the queue's protection domain, so one comparison checks both a buffer and the gate.
//
// Control calls never hold the posters' lock. They shut the gate, and [Queue.Settle].
type Gate uint64

// The reasons.
const (
	GateClosed Gate = 1 << (62 - iota)
	GateLost
	GateState // too early in the QP's life
	GateResetting
	GateDrained
	GateSRQ
	GateAbsent // the transport has no such queue
	gatePaused

	gates = 1<<63 - gatePaused
)

// Shut adds reasons.
func (q *Queue) Shut(reasons Gate) { q.admits.Or(uint64(reasons)) }

// Open removes reasons.
func (q *Queue) Open(reasons Gate) { q.admits.And(^uint64(reasons)) }

// Gate gives the reasons. A queue that was never initialised counts as closed.
func (q *Queue) Gate() Gate {
	if word := q.admits.Load(); word != 0 {
		return Gate(word) & (gates &^ gatePaused)
	}
	return GateClosed
}

// IsOpen is a quick look at the gate.
func (q *Queue) IsOpen() bool { return q.admits.Load() == q.domain && q.domain != 0 }

// Admits is the domain's tag while the gate is open, and otherwise no tag at all.
func (q *Queue) Admits() uint64 { return q.admits.Load() }

// Takes reports whether the gate is open, and a buffer that is not empty is of an open region of the domain.
func (q *Queue) Takes(b Buffer) bool { return q.admits.Load() == load64(&b.region.Domain) }

// Enter takes the posters' lock. The poster must look at the gate next, and leave
// the queue and its ring alone if that is shut.
//
// A single owner only marks the lock, with a plain store. [Queue.Settle] pays for the fence.
func (q *Queue) Enter() {
	InlinedVoid(func() {
		if LoadAcquire(&q.lock.held) == ownerOut {
			StoreRelease(&q.lock.held, taken)
		} else if !q.lock.TryLock() {
			q.lock.wait()
		}
	})
}

// Leave gives the posters' lock up.
func (q *Queue) Leave() {
	InlinedVoid(func() {
		StoreRelease(&q.lock.held, q.lock.free)
		if load32(&q.lock.asleep) != 0 {
			q.lock.rouse()
		}
	})
}

// Settle returns when each post that found the gate open has ended, doorbell and
// all. The caller has shut the gate.
func (q *Queue) Settle() {
	if q.lock.free != ownerOut {
		q.lock.Lock()
		q.Leave()
		return
	}
	// From here on, either we see the owner's mark or the owner sees the gate.
	fenceOthers()
	for tries := 0; atomic.LoadUint32(&q.lock.held) != ownerOut; tries++ {
		if tries < lockSpins {
			runtime.Gosched()
		} else {
			time.Sleep(lockRecheck / 100)
		}
	}
}

// Pause makes the caller the poster of a receive queue until Resume, even beside
// a single owner. It is slow.
func (q *Queue) Pause() {
	q.pause.Lock()
	q.Shut(gatePaused)
	q.Settle()
}

// Resume ends a Pause.
func (q *Queue) Resume() {
	q.Open(gatePaused)
	q.pause.Unlock()
}

// AwaitGate is Gate for a poster that has entered and written nothing yet. It waits out a Pause.
func (q *Queue) AwaitGate() Gate {
	for Gate(q.admits.Load())&gatePaused != 0 {
		q.Leave()
		q.pause.Lock()
		q.Enter()
		q.pause.Unlock()
	}
	return q.Gate()
}

package datapath

import (
	"sync"
	"sync/atomic"
	"time"
)

// Lock is the mutex of a queue. Where a sync.Mutex takes two locked instructions,
// which cost more than a whole post, it takes one: Unlock is a plain store.
//
// A goroutine that parks comes back behind all that are runnable, which can take
// milliseconds, so a waiter first spins and yields its CPU to the holder's thread.
// After that waiters line up on a sync.Mutex, and newcomers join them, so a loop of
// polls starves nobody. The first in line parks. With no fence in Unlock, a wake-up
// can be missed in theory, so it also looks now and then.
type Lock struct {
	held    uint32
	free    uint32 // the value of held that nobody has it with: 0, or ownerOut
	waiting atomic.Uint32
	asleep  atomic.Uint32

	line  sync.Mutex // guards the making of the two below
	wake  chan struct{}
	timer *time.Timer
}

// Values of held beside 0.
const (
	taken    = 1
	ownerOut = 2 // see [Queue.Enter]
	// neverHeld is above those, and so are its multiples.
	neverHeld = 4
)

const (
	lockSpins   = 200
	lockYields  = 100
	lockRecheck = 10 * time.Millisecond
)

// Lock waits for l, and takes it.
func (l *Lock) Lock() {
	if !atomic.CompareAndSwapUint32(&l.held, load32(&l.waiting)*neverHeld, taken) {
		l.wait()
	}
}

// TryLock takes l if nobody has it or waits for it. It has a single condition, for with two
// the compiler saves its caller's registers before the first.
func (l *Lock) TryLock() bool {
	return atomic.CompareAndSwapUint32(&l.held, load32(&l.waiting)*neverHeld, taken)
}

// LockBoth takes two locks, and never waits for one while it holds the other.
func LockBoth(a, b *Lock) {
	for a.Lock(); !b.spin(); a.Lock() {
		a.Unlock()
		a, b = b, a
	}
}

// Unlock gives l up.
func (l *Lock) Unlock() {
	StoreRelease(&l.held, 0)
	if load32(&l.asleep) != 0 {
		l.rouse()
	}
}

func (l *Lock) spin() bool {
	for range lockSpins {
		if atomic.LoadUint32(&l.held) == l.free && atomic.CompareAndSwapUint32(&l.held, l.free, taken) {
			return true
		}
	}
	return false
}

func (l *Lock) wait() {
	for i := 0; i < lockYields && load32(&l.waiting) == 0; i++ {
		if l.spin() {
			return
		}
		yieldCPU()
	}
	l.waiting.Add(1)
	l.line.Lock()
	if !l.spin() {
		l.park()
	}
	l.line.Unlock()
	l.waiting.Add(^uint32(0))
}

func (l *Lock) park() {
	if l.wake == nil {
		l.wake, l.timer = make(chan struct{}, 1), time.NewTimer(lockRecheck)
	}
	l.asleep.Store(1)
	for !l.spin() {
		l.timer.Reset(lockRecheck)
		select {
		case <-l.wake:
		case <-l.timer.C:
		}
	}
	l.asleep.Store(0)
	l.timer.Stop()
}

//go:noinline
func (l *Lock) rouse() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

package rdmanet

import (
	"sync"
	"time"
)

// waiter is where one direction of a connection blocks, up to its deadline. The
// connection's lock guards it.
type waiter struct {
	sync.Cond
	deadline time.Time
	expired  bool
	timer    *time.Timer // is reused, so that setting a deadline allocates nothing
}

func (w *waiter) setDeadline(t time.Time) {
	if w.timer != nil {
		w.timer.Stop()
	}
	w.deadline, w.expired = time.Time{}, false
	if t.IsZero() {
		return
	}
	now := time.Now()
	left := t.Sub(now)
	w.deadline = now.Add(left) // on the monotonic clock, as the timer is
	switch {
	case left <= 0:
		w.expired = true
		w.Broadcast()
	case w.timer == nil:
		w.timer = time.AfterFunc(left, w.expire)
	default:
		w.timer.Reset(left)
	}
}

// expire may run late, for a deadline that has been replaced.
func (w *waiter) expire() {
	w.L.Lock()
	defer w.L.Unlock()
	if !w.deadline.IsZero() && !time.Now().Before(w.deadline) {
		w.expired = true
		w.Broadcast()
	}
}

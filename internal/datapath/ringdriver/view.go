package ringdriver

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
)

// Entry is the part of a view's current completion that all drivers have.
type Entry struct {
	// WC is whole unless Lazy is set. Then it is a success, of which the driver has
	// set only ID, Op and Len. It finds the rest, QP included, when it is asked.
	WC   ibv.WC
	Lazy bool
	// Raw is the CQE in the ring of a completion that is not Lazy, or nil for one from elsewhere.
	Raw unsafe.Pointer
}

// View is the part of a zero-copy view that knows no ring format.
//
// A driver's loop is between Enter and a deferred Leave, for the body may panic. It has
// the Lazy completions written out, and leaves the rest to Step. Go inlines no function
// with a defer, so each step costs an indirect call of the body.
type View struct {
	cq     *ibv.CQ
	guard  datapath.RingGuard
	held   bool
	left   int // ring entries for this loop, while a whole completion is current
	polls  int
	err    error
	polled [1]ibv.WC
}

// NewView starts a view of cq, whose ring must be the named driver's R.
func NewView[R CQ](cq *ibv.CQ, name string) (view View, ring R, err error) {
	if cq == nil {
		return view, ring, &ibv.Error{Verb: "view", Err: fmt.Errorf("%w: the CQ is nil", os.ErrInvalid)}
	}
	guard, inside := datapath.GuardOf[ibv.WC](cq)
	ring, ok := inside.(R)
	if !ok {
		return view, ring, &ibv.Error{
			Verb: "view",
			Err:  fmt.Errorf("%w: the CQ is on the %s path", errors.ErrUnsupported, cq.DataPath().Name),
			Hint: "open the device with " + name + ".Driver, and leave ForceCgo unset",
		}
	}
	return View{cq: cq, guard: guard}, ring, nil
}

// maxPolled bounds the part of a loop that goes through Poll.
const maxPolled = 1 << 22

// End is the result of [View.Step] when the loop is over.
const End = -1

// Enter starts a loop. It gives the most Lazy completions that may follow, which is 0
// while the ring may not be read in place. A loop ends after one ringful, so that
// traffic cannot keep the CQ held.
func (v *View) Enter(entry *Entry) int {
	return inlined(func() int {
		if v.polls = 0; v.err != nil {
			v.err = nil
		}
		return v.acquire(entry)
	})
}

// These are [datapath.Inlined] for bodies that lie one inside the other.
func inlined(body func() int) int      { return body() }
func inlinedInner(body func() int) int { return body() }

func (v *View) acquire(entry *Entry) int {
	return inlinedInner(func() (left int) {
		if v.cq == nil {
			return 0
		}
		left = v.guard.Acquire()
		v.held, v.left = left != 0, 0
		entry.Lazy, entry.WC.Status = true, ibv.StatusSuccess
		return left
	})
}

// ErrNoView is the error of a nil or zero view.
var ErrNoView = &ibv.Error{Verb: "view", Err: fmt.Errorf("%w: it was not made by NewView", os.ErrInvalid)}

// Step is for when the driver's loop has no Lazy completion, and had so many left.
// It gives 0 with a whole completion in entry; or a new count, with none; or [End].
//
// next consumes any CQEs up to a completion, decodes it, and leaves it in the ring. It
// reports whether there was one. Injected and swept completions, and the flush of a
// lost device, come through Poll.
func (v *View) Step(entry *Entry, left int, next func(*Entry) (bool, error)) int {
	switch {
	case v.cq == nil:
		v.err = ErrNoView
		return End
	case v.err != nil:
		return End
	case !v.held:
		if v.polls != 0 {
			if left = v.acquire(entry); v.held {
				return left
			}
		}
		var n int
		if v.polls++; v.polls <= maxPolled {
			n, v.err = v.cq.Poll(v.polled[:])
		}
		if *entry = (Entry{WC: v.polled[0]}); n == 0 {
			return End
		}
		return 0
	case left == 0:
		if left, v.left = v.left, 0; left == 0 {
			return End
		}
		entry.Lazy, entry.WC.Status = true, ibv.StatusSuccess
		return left
	}
	var found bool
	entry.Lazy, v.left = false, left-1
	if found, v.err = next(entry); !found {
		return End
	}
	return 0
}

// Fail notes why the driver ends a loop.
func (v *View) Fail(err error) { v.err = err }

// Held reports whether the loop has the ring.
func (v *View) Held() bool { return v.held }

// Leave ends a loop.
func (v *View) Leave() {
	if v.held {
		v.held = false
		v.guard.Release()
	}
}

// Err is what ended the last loop.
func (v *View) Err() error { return v.err }

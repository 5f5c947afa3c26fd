package rxedv

import (
	"iter"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
)

// View reads a CQ's completions where the kernel wrote them. It serves one
// goroutine at a time; others may poll the CQ, or have views of their own.
type View struct {
	view ringdriver.View
	cq   *completionQueue
	cqe  CQE
}

// NewView makes a view of a CQ on this driver's path. For any other CQ the
// error wraps [errors.ErrUnsupported]. A view needs no closing.
func NewView(cq *ibv.CQ) (*View, error) {
	view, ring, err := ringdriver.NewView[*completionQueue](cq, name)
	if err != nil {
		return nil, err
	}
	return &View{view: view, cq: ring, cqe: CQE{cq: ring}}, nil
}

// All ranges over the completions that [ibv.CQ.Poll] would give, and ends when
// there are no more, or after a ringful. It never blocks. Check [View.Err] afterwards.
//
// Each step consumes one completion, the step that breaks included. Its CQE is
// valid until the step ends. The body may post, but must not call the CQ's
// methods, nor create, reset, drain or close one of its QPs.
func (v *View) All() iter.Seq[*CQE] {
	return func(yield func(*CQE) bool) { v.each(yield) }
}

func (v *View) each(yield func(*CQE) bool) {
	if v == nil {
		return
	}
	defer v.view.Leave()
	for left := v.view.Enter(&v.cqe.entry); ; {
		if cq := v.cq; left > 0 && cq.ready() != 0 && cq.front().Status == 0 {
			e, wc := cq.take(), &v.cqe.entry.WC
			w := cq.retire(e)
			if w.qp == nil {
				v.view.Fail(cq.malformed(e))
				return
			}
			if wc.ID, wc.Len, wc.Op = w.ID, w.Len, ibv.Op(w.Op); e.ID.queue != sendQueue {
				wc.Len, wc.Op = e.Len, e.receiveOp()
			}
			left--
		} else if left = v.step(left); left == ringdriver.End {
			return
		} else if left > 0 {
			continue
		}
		datapath.Completed()
		if !yield(&v.cqe) {
			return
		}
	}
}

//go:noinline
func (v *View) step(left int) int {
	return v.view.Step(&v.cqe.entry, left, func(current *ringdriver.Entry) (bool, error) {
		if v.cq.ready() == 0 {
			return false, v.cq.stranded
		}
		e := v.cq.take()
		w := v.cq.retire(e)
		if w.qp == nil {
			return false, v.cq.malformed(e)
		}
		current.Raw = unsafe.Pointer(e)
		e.decode(&current.WC, w)
		return true, nil
	})
}

// Err is what ended the last loop: nil, or an error of [ibv.CQ.Poll].
func (v *View) Err() error {
	if v == nil {
		return ringdriver.ErrNoView
	}
	return v.view.Err()
}

// CQE is the completion that a [View] is at. Its methods give the fields of
// [ibv.WC], and decode only what is asked for.
type CQE struct {
	entry ringdriver.Entry
	cq    *completionQueue
}

func (c *CQE) raw() *entry {
	if c.entry.Lazy {
		r := &c.cq.ring
		return (*entry)(r.at((r.next - 1) & r.mask))
	}
	return (*entry)(c.entry.Raw)
}

// ID is the request's.
func (c *CQE) ID() uint64 { return c.entry.WC.ID }

// QP is the queue pair that did the work.
func (c *CQE) QP() *ibv.QP {
	if c.entry.Lazy {
		return c.cq.qps.Find(c.raw().QPN).owner
	}
	return c.entry.WC.QP
}

// Op is the request's operation.
func (c *CQE) Op() ibv.Op { return c.entry.WC.Op }

// Status is the request's outcome.
func (c *CQE) Status() ibv.Status { return c.entry.WC.Status }

// Err is nil if the request succeeded, or else [ibv.WC.Err].
func (c *CQE) Err() error {
	if c.Status() == ibv.StatusSuccess {
		return nil
	}
	return c.entry.WC.Err()
}

// Len counts the bytes received, or those that a send request carried.
func (c *CQE) Len() uint32 { return c.entry.WC.Len }

// Imm is the immediate data or the invalidated key, as [CQE.Flags] says.
func (c *CQE) Imm() uint32 {
	switch {
	case !c.entry.Lazy:
		return c.entry.WC.Imm
	case c.raw().received():
		return c.raw().imm()
	}
	return 0
}

// Flags say what the completion carries.
func (c *CQE) Flags() ibv.WCFlags { return c.WC().Flags }

// Timestamp is 0 unless the completion was injected, for Soft-RoCE has no clock.
func (c *CQE) Timestamp() uint64 { return c.WC().Timestamp }

// WC decodes the whole completion into a value that outlives the step.
func (c *CQE) WC() (wc ibv.WC) {
	if !c.entry.Lazy {
		return c.entry.WC
	}
	e := c.raw()
	e.decode(&wc, work{c.cq.qps.Find(e.QPN), datapath.Slot{ID: c.ID(), Len: c.Len(), Op: datapath.Op(c.Op())}})
	return wc
}

// Raw is the entry in the ring, for [DumpCQE]. Do not write to it. It is nil for
// a completion that is not there: one that was injected, flushed after device
// loss, or set aside by a resize or by the reset or close of a QP.
func (c *CQE) Raw() []byte {
	if c.raw() == nil {
		return nil
	}
	return (*[entrySize]byte)(unsafe.Pointer(c.raw()))[:]
}

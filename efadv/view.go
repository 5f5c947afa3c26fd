package efadv

import (
	"iter"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// View reads a CQ's completions where the adapter wrote them. It serves one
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
	return &View{view: view, cq: ring}, nil
}

// All ranges over the completions that [ibv.CQ.Poll] would give, and ends when
// there are no more, or after a ringful. It never blocks. Check [View.Err] afterwards.
//
// Each step consumes one completion, the step that breaks included. Its CQE is valid until
// the step ends. Give the CQ entries to spare: it needs one, and a loop rings its doorbell
// whenever it has used them up. The body may post, but must not call the CQ's
// methods, nor create, drain or close one of its QPs.
func (v *View) All() iter.Seq[*CQE] {
	return func(yield func(*CQE) bool) { v.each(yield) }
}

func (v *View) each(yield func(*CQE) bool) {
	if v == nil {
		return
	}
	defer func() {
		if cq := v.cq; v.view.Held() && cq.told != cq.consumed {
			cq.ring(cq.consumed, 0)
		}
		v.view.Leave()
	}()
	for left := v.view.Enter(&v.cqe.entry); ; {
		if cq := v.cq; left > 0 {
			if !cq.written(cq.consumed) {
				return
			}
			mmio.AfterOwner()
			if int(cq.consumed-cq.told) >= max(cq.spare, 1) {
				cq.ring(cq.consumed, 0)
			}
			entry := &v.cqe.entry
			left, entry.Raw = left-1, unsafe.Pointer(cq.at(cq.consumed))
			if cq.successes((*[1]ibv.WC)(unsafe.Pointer(&entry.WC))[:]) == 0 {
				if done, err := cq.other(&entry.WC); err != nil {
					v.view.Fail(err)
					return
				} else if !done {
					continue
				}
			}
		} else if left = v.view.Step(&v.cqe.entry, 0, nil); left == ringdriver.End {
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

// Err is what ended the last loop: nil, or an error of [ibv.CQ.Poll].
func (v *View) Err() error {
	if v == nil {
		return ringdriver.ErrNoView
	}
	return v.view.Err()
}

// CQE is the completion that a [View] is at. Its methods give the fields of [ibv.WC].
type CQE struct{ entry ringdriver.Entry }

// ID is the request's.
func (c *CQE) ID() uint64 { return c.entry.WC.ID }

// QP is the queue pair that did the work.
func (c *CQE) QP() *ibv.QP { return c.entry.WC.QP }

// Op is the request's operation.
func (c *CQE) Op() ibv.Op { return c.entry.WC.Op }

// Status is the request's outcome.
func (c *CQE) Status() ibv.Status { return c.entry.WC.Status }

// Err is nil if the request succeeded, or else [ibv.WC.Err].
func (c *CQE) Err() error { return c.entry.WC.Err() }

// Len counts the bytes received, or those that a send request carried.
func (c *CQE) Len() uint32 { return c.entry.WC.Len }

// Imm is the immediate data, if [CQE.Flags] says that there is any.
func (c *CQE) Imm() uint32 { return c.entry.WC.Imm }

// Flags say what the completion carries.
func (c *CQE) Flags() ibv.WCFlags { return c.entry.WC.Flags }

// Timestamp is 0 unless the completion was injected, for EFA has no clock.
func (c *CQE) Timestamp() uint64 { return c.entry.WC.Timestamp }

// WC is the whole completion, as a value that outlives the step.
func (c *CQE) WC() ibv.WC { return c.entry.WC }

// Raw is the entry in the ring, for [DumpCQE]. Do not write to it. It is nil for
// a completion that is not there: one that was injected, flushed by Drain or after
// device loss, or set aside by the close of a QP.
func (c *CQE) Raw() []byte {
	if c.entry.Raw == nil {
		return nil
	}
	return (*[cqeSize]byte)(c.entry.Raw)[:]
}

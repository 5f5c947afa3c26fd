package cgodriver

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"syscall"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
)

type sendBatch struct {
	send batch[cgo.SendWR]
	// addresses has the handle of each request, on the transports that take one.
	addresses []*datapath.Address
	// post, if it is set, takes the place of ibv_post_send.
	post func(wrs []cgo.SendWR) (int, error)
	// copies has the inline payload of each request, made on first use. The provider
	// reads it only at the doorbell, when the caller may have reused the buffer.
	copies    [][]byte
	maxInline int
	padded    []cgo.SGE // the segments as siw gets them
}

var (
	opcodes = [datapath.Ops]cgo.Opcode{
		datapath.OpSend: cgo.OpSend, datapath.OpSendImm: cgo.OpSendWithImm, datapath.OpSendInv: cgo.OpSendWithInv,
		datapath.OpWrite: cgo.OpRDMAWrite, datapath.OpWriteImm: cgo.OpRDMAWriteWithImm, datapath.OpRead: cgo.OpRDMARead,
		datapath.OpCompareSwap: cgo.OpAtomicCmpAndSwp, datapath.OpFetchAdd: cgo.OpAtomicFetchAndAdd,
		datapath.OpLocalInv: cgo.OpLocalInv, datapath.OpBind: cgo.OpBindMW,
	}
	sendFlags = datapath.CommandTable(func(r datapath.Request) cgo.SendFlags {
		return datapath.TranslateFlags(r, cgo.SendSignaled, cgo.SendInline, cgo.SendFence, cgo.SendSolicited)
	})
)

// add records a request, and fills in all that does not depend on its kind.
func (qp *queuePair) add(id uint64, b datapath.Buffer, r datapath.Request) *cgo.SendWR {
	return datapath.Inlined(func() *cgo.SendWR {
		c, segments := &qp.send, int32(1)
		if r&(datapath.Listed|datapath.Inline) != 0 || uint(c.segments) >= uint(len(c.sges)) || c.count >= len(c.wrs) {
			segments = qp.addPayload(b, r)
		} else {
			sge := &c.sges[c.segments]
			sge.Addr, sge.Length, sge.LKey = b.Segment()
			c.segments++
		}
		wr := &c.wrs[c.count]
		c.count++
		wr.ID = idSend | qp.generation | uint64(qp.sends.PushUnmarked(id, uint32(b.Len()), r))
		wr.NumSGE, wr.Opcode, wr.Flags = segments, opcodes[r.Op()], sendFlags[r.Command()]
		return wr
	})
}

// addPayload adds the segments of any request, and makes room for the request.
func (qp *queuePair) addPayload(b datapath.Buffer, r datapath.Request) int32 {
	c := &qp.send
	if r&datapath.Listed != 0 {
		return c.addList(qp.sends.List())
	}
	if !c.fits(1, 1) {
		c.reserve(1, 1)
	}
	sge := &c.sges[c.segments]
	sge.Addr, sge.Length, sge.LKey = b.Segment()
	c.segments++
	if r&datapath.Inline != 0 {
		for len(qp.copies) <= c.count {
			qp.copies = append(qp.copies, make([]byte, qp.maxInline))
		}
		copy(qp.copies[c.count], b.Bytes())
		sge.Addr = uint64(uintptr(unsafe.Pointer(&qp.copies[c.count][0])))
	}
	return 1
}

func (qp *queuePair) finish(r datapath.Request) error {
	if r&datapath.Batched != 0 {
		return nil
	}
	return qp.RingSend()
}

func (qp *queuePair) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	imm := bits.ReverseBytes32(r.Value())
	if r.Op() == datapath.OpSendInv {
		if imm = r.Value(); qp.faults.SendInv != nil {
			return qp.faults.SendInv
		}
	}
	qp.add(id, b, r).Imm = imm
	return qp.finish(r)
}

func (qp *queuePair) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, qpn, qkey uint32) error {
	put(&qp.addresses, qp.send.count, to)
	wr := qp.add(id, b, r)
	wr.Imm = bits.ReverseBytes32(r.Value())
	wr.SetUD((*cgo.AH)(to.Verbs), qpn, qkey)
	return qp.finish(r)
}

func (qp *queuePair) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	wr := qp.add(id, b, r)
	wr.Imm = bits.ReverseBytes32(r.Value())
	wr.SetRDMA(remote, rkey)
	return qp.finish(r)
}

func (qp *queuePair) Atomic(id uint64, b datapath.Buffer, r datapath.Request, remote, compare, operand uint64) error {
	if r.Op() == datapath.OpFetchAdd {
		if compare, operand = operand, 0; qp.faults.FetchAdd != nil {
			return qp.faults.FetchAdd
		}
	}
	qp.add(id, b, r).SetAtomic(remote, r.Value(), compare, operand)
	return qp.finish(r)
}

// addBare is add for a request with no payload.
func (qp *queuePair) addBare(id uint64, r datapath.Request) *cgo.SendWR {
	qp.sends.Stage(0, datapath.Buffer{}, nil)
	return qp.add(id, datapath.Buffer{}, r|datapath.Listed)
}

func (qp *queuePair) Invalidate(id uint64, r datapath.Request) error {
	qp.addBare(id, r).Imm = r.Value()
	return qp.finish(r)
}

var errStaleBind = fmt.Errorf("the window or its region was closed meanwhile: %w", os.ErrClosed)

func (qp *queuePair) Bind(id uint64, b datapath.Buffer, r datapath.Request, w *datapath.Window, access uint32) error {
	if qp.faults.Bind != nil {
		return qp.faults.Bind
	}
	qp.handles.RLock()
	defer qp.handles.RUnlock()
	if w.Domain.Load() != qp.sends.Domain() || !b.In(qp.sends.Domain()) {
		return errStaleBind
	}
	verbs := (*cgo.MW)(w.Verbs)
	verbs.SetRKey(w.Key.Load())
	wr := qp.addBare(id, r)
	wr.Imm = 0
	wr.SetBind(verbs, r.Value(), (*cgo.MR)(b.Region().Verbs), b.Addr(), b.Len(), cgo.Access(access))
	return qp.RingSend()
}

func (qp *queuePair) RingSend() error {
	wrs := qp.send.take()
	if qp.post != nil {
		return qp.ringAddressed(wrs)
	}
	if qp.faults.SoftIWARP {
		return qp.ringSoftIWARP(wrs)
	}
	if n, err := qp.Verbs.PostSend(wrs, qp.send.sges); err != nil {
		return qp.refused(wrs[n:], err)
	}
	return nil
}

// Record is for a request that its caller posts by C.
func (qp *queuePair) Record(id uint64, r datapath.Request) uint64 {
	return idSend | qp.generation | uint64(qp.sends.Push(id, 0, r, 0))
}

// refused takes back the requests that the provider did not post.
func (qp *queuePair) refused(wrs []cgo.SendWR, err error) error {
	qp.sends.Unpush(len(wrs))
	switch {
	case len(wrs) == 0 || !errors.Is(err, syscall.EINVAL):
	case qp.faults.NoLatePosts && wrs[0].Opcode <= cgo.OpAtomicFetchAndAdd:
		err = providerqueue.ErrStopped
	case wrs[0].Opcode != cgo.OpSend: // the request has been checked, so it is the operation that the provider lacks
		err = fmt.Errorf("%w: the provider refuses the operation: %w", errors.ErrUnsupported, err)
	}
	return err
}

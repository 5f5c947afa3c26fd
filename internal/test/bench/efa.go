//go:build linux && cgo && amd64

package bench

// #include <stdlib.h>
// #include "loops.h"
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/sys/libefa"
	"github.com/goibv/goibv/internal/test/rdmacore"
)

func (h *host) lackOfEFA(o Op) error {
	caps, err := efadv.QueryCapabilities(h.pd.Device())
	if err == nil && (rdmacore.Before(38) || !caps.Writes && (o.request == reqWrite || o.request == reqWriteImm)) {
		err = fmt.Errorf("%w: libefa has events from release 38 on, and writes from 46", errLeftOut)
	}
	return err
}

// sortInbox undoes the order in which SRD has filled the receives, if each has some message whole.
func (w *work) sortInbox() {
	want := w.want[inboxArea:]
	for i, got := range &w.inbox {
		if at := bytes.Index(want, got.Bytes()); at >= 0 && at < slots*slotSize && at%slotSize == 0 {
			copy(got.Bytes(), want[i*slotSize:])
		}
	}
}

// efaProvider posts to SRD by ibv_wr_*, which alone has all of its operations.
type efaProvider struct{ provider }

func (p *efaProvider) send(id, end uint64, batch int) uint64 {
	return uint64(C.loop_send_efa(p.work, C.uint64_t(id), C.uint64_t(end), C.int(batch)))
}

// makeEFAProvider gives the CQ a channel, and so a doorbell, as package ibv does.
func (r *rig) makeEFAProvider() (loops, error) {
	c, ctx, pd := r.inC(), (*cgo.Context)(r.pd.Device().Handle()), (*cgo.PD)(r.pd.Handle())
	r.onClose(func() error { C.free(unsafe.Pointer(c)); return nil })
	channel, err := ctx.CreateCompChannel()
	if err != nil {
		return nil, err
	}
	r.onClose(channel.Destroy)
	cq, err := ctx.CreateCQ(cgo.CQInitAttr{Entries: int32(r.entries()), Channel: channel})
	if err != nil {
		return nil, err
	}
	r.onClose(cq.Destroy)

	pieces, _ := r.request.shape()
	init := cgo.QPInitAttr{Type: cgo.QPTypeUD, SendCQ: cq, RecvCQ: cq, Cap: cgo.QPCap{
		MaxSendWR: uint32(r.depth()), MaxRecvWR: uint32(r.depth()), MaxSendSGE: uint32(pieces), MaxRecvSGE: 1, MaxInlineData: uint32(r.request.maxInline()),
	}}
	var qp *cgo.QP
	device, err := libefa.QueryDevice(ctx)
	if err == nil && r.request == reqDatagram {
		qp, err = pd.CreateQP(&init)
	} else if err == nil {
		qp, err = libefa.CreateSRD(pd, init, device.Caps)
	}
	if err != nil {
		return nil, fmt.Errorf("create QP: %w", err)
	}
	r.onClose(qp.Destroy)
	model, err := r.connectedQP(ibv.QPConfig{})
	if err == nil {
		err = errors.Join(connect(qp, cgo.QPAttr{Port: 1}, true), r.address(model, qp.Num()))
	}
	c.cq, c.qps[0], c.qps_ex[0] = (*C.struct_ibv_cq)(unsafe.Pointer(cq)), (*C.struct_ibv_qp)(unsafe.Pointer(qp)), (*C.struct_ibv_qp_ex)(unsafe.Pointer(qp))
	c.ah, c.qpn, c.qkey = (*C.struct_ibv_ah)(r.dest.AH.Handle()), C.uint32_t(r.dest.QPN), C.uint32_t(r.dest.QKey)
	return &efaProvider{provider{work: c}}, err
}

// efaLoops is api for EFA.
type efaLoops struct {
	*api
	view *efadv.View
}

func newEFALoops(a *api) (_ loops, err error) {
	l := efaLoops{api: a}
	if a.view {
		l.view, err = efadv.NewView(a.cq)
	}
	return l, err
}

func (l efaLoops) send(id, end uint64, batch int) uint64 {
	qp, w := l.queues[0], l.work
	if batch == 1 {
		return w.singlesEFA(qp, id, end)
	}
	for ; id < end; id += batchSize {
		if n, err := qp.Batch(func(b ibv.Batch) error { return w.fillEFA(b, id, id+batchSize) }); n != batchSize || err != nil {
			return failed
		}
	}
	return 0
}

func (w *work) singlesEFA(qp *ibv.QP, id, end uint64) uint64 {
	switch w.request {
	case reqSend, reqDatagram:
		for ; id < end; id++ {
			if qp.SendTo(id, w.local[id%slots], w.dest, 0) != nil {
				return failed
			}
		}
	case reqInline:
		for ; id < end; id++ {
			if qp.SendTo(id, w.local[id%slots], w.dest, ibv.SendInline) != nil {
				return failed
			}
		}
	case reqSendImm:
		for ; id < end; id++ {
			if qp.To(w.dest).SendImm(id, w.local[id%slots], uint32(id), 0) != nil {
				return failed
			}
		}
	case reqWrite:
		for ; id < end; id++ {
			if qp.To(w.dest).Write(id, w.local[id%slots], w.remote[id%slots], 0) != nil {
				return failed
			}
		}
	case reqWriteImm:
		for ; id < end; id++ {
			if qp.To(w.dest).WriteImm(id, w.local[id%slots], w.remote[id%slots], uint32(id), 0) != nil {
				return failed
			}
		}
	case reqRead:
		for ; id < end; id++ {
			if qp.To(w.dest).Read(id, w.local[id%slots], w.remote[id%slots], 0) != nil {
				return failed
			}
		}
	case reqGather:
		for ; id < end; id++ {
			if qp.To(w.dest).SendGather(id, []ibv.Buffer{w.local[id%slots], w.local[id%slots+1]}, 0) != nil {
				return failed
			}
		}
	default:
		return failed
	}
	return 0
}

// fillEFA names the destination in each request, as C must.
func (w *work) fillEFA(b ibv.Batch, id, end uint64) error {
	switch w.request {
	case reqSend, reqDatagram:
		for ; id < end; id++ {
			if err := b.SendTo(id, w.local[id%slots], w.dest, 0); err != nil {
				return err
			}
		}
	case reqInline:
		for ; id < end; id++ {
			if err := b.SendTo(id, w.local[id%slots], w.dest, ibv.SendInline); err != nil {
				return err
			}
		}
	case reqSendImm:
		for ; id < end; id++ {
			if err := b.To(w.dest).SendImm(id, w.local[id%slots], uint32(id), 0); err != nil {
				return err
			}
		}
	case reqWrite:
		for ; id < end; id++ {
			if err := b.To(w.dest).Write(id, w.local[id%slots], w.remote[id%slots], 0); err != nil {
				return err
			}
		}
	case reqWriteImm:
		for ; id < end; id++ {
			if err := b.To(w.dest).WriteImm(id, w.local[id%slots], w.remote[id%slots], uint32(id), 0); err != nil {
				return err
			}
		}
	case reqRead:
		for ; id < end; id++ {
			if err := b.To(w.dest).Read(id, w.local[id%slots], w.remote[id%slots], 0); err != nil {
				return err
			}
		}
	case reqGather:
		for ; id < end; id++ {
			if err := b.To(w.dest).SendGather(id, []ibv.Buffer{w.local[id%slots], w.local[id%slots+1]}, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l efaLoops) poll(n, batch int) (sum uint64) {
	if l.view == nil {
		return l.api.poll(n, batch)
	}
	for view := l.view; n > 0; n -= batch {
		left := batch
		for cqe := range view.All() {
			if cqe.Status() != ibv.StatusSuccess {
				break
			}
			if sum += cqe.ID(); cqe.Op().IsRecv() {
				sum += uint64(cqe.Len())
			}
			if left--; left == 0 {
				break
			}
		}
		if left != 0 || view.Err() != nil {
			return failed
		}
	}
	return sum
}

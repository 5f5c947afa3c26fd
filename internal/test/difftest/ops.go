//go:build linux && cgo && amd64

package difftest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/test/forms"
	"github.com/goibv/goibv/mlx5dv"
)

// longest is the longest payload. Receives have room for it, but for a few.
const longest = 300

// operate makes a random operation, and describes it. The choices never depend
// on a completion, so that an allowed difference cannot part the two sides.
func (w *world) operate() string {
	e, cq := w.ends[w.rand.IntN(len(w.ends))], &w.cqs[w.rand.IntN(cqCount)]
	switch dice := w.rand.IntN(1000); {
	case (w.stopped(e) || w.stopped(e.peer)) && (w.oneIn(6) || w.target.NoLatePosts), dice < 2:
		return w.renew(e)
	case dice < 60 && w.keys != nil:
		return w.changeKey()
	case dice < 290 && e.Config().SendDepth == 0:
		return w.send(e.peer)
	case dice < 290:
		return w.send(e)
	case dice < 500:
		return w.receive(e)
	case dice < 700:
		w.adapter.Step()
		return "let the adapter work"
	case dice < 940:
		return w.poll(cq)
	case dice < 985:
		solicited := w.oneIn(2) && !w.target.EFA
		// A failed layout with signatures has several CQEs, and each side stops at another of them.
		if w.keys != nil && cq.CQ == w.ends[0].SendCQ() {
			wcs := make([]ibv.WC, 4*cq.demand)
			w.seen.Completions = completions(wcs[:must(cq.Poll(wcs))(w.t)])
		}
		require.NoError(w.t, cq.ReqNotify(solicited))
		return fmt.Sprintf("arm CQ %#x, solicited %t", cq.num, solicited)
	case dice < 990 && !w.target.NoResize:
		entries := cq.demand << w.rand.IntN(3)
		require.NoError(w.t, cq.Resize(entries))
		return fmt.Sprintf("resize CQ %#x to %d", cq.num, entries)
	case dice < 993 && e.cfg.Transport != mlx5dv.DCT:
		require.NoError(w.t, e.Modify(ibv.QPAttr{State: ibv.StateError}, ibv.AttrState))
		return fmt.Sprintf("stop QP %#x", e.Num())
	}
	status := failures[w.rand.IntN(len(failures))]
	w.adapter.FailNext(status)
	return fmt.Sprintf("fail the next send with %v", ibv.Status(status))
}

var failures = []sim.Status{
	sim.StatusLocalLength, sim.StatusLocalQPOperation, sim.StatusLocalProtection, sim.StatusBind, sim.StatusBadResponse,
	sim.StatusLocalAccess, sim.StatusRemoteInvalidRequest, sim.StatusRemoteAccess, sim.StatusRemoteOperation,
	sim.StatusRetryExceeded, sim.StatusRNRRetryExceeded, sim.StatusRemoteAborted,
}

// renew resets or replaces both QPs of a pair, whatever they have outstanding or unread.
func (w *world) renew(e *end) string {
	replace := w.oneIn(3) || w.target.Avoid.Reset != nil
	for _, e := range []*end{e, e.peer} {
		if e.silent = 0; replace || e.cfg.Transport == mlx5dv.DCT {
			require.NoError(w.t, e.Close())
			w.create(e)
		} else {
			require.NoError(w.t, e.Reset())
		}
	}
	w.connect(e)
	w.connect(e.peer)
	return fmt.Sprintf("renew QPs %#x and %#x, replacing them %t", e.Num(), e.peer.Num(), replace)
}

func (w *world) poll(cq *queue) string {
	wcs := make([]ibv.WC, w.between(1, 1<<w.rand.IntN(6)))
	for i := range wcs {
		// A driver must set every field.
		wcs[i] = ibv.WC{Timestamp: 1, Len: 1, Imm: 1, VendorErr: 1, Status: 1, Flags: 1, SrcQP: 1, SLID: 1, PKeyIndex: 1, SL: 1, PathBits: 1}
	}
	w.viewing = w.oneIn(3)
	n, err := w.poller()(cq.CQ, wcs)
	w.seen.Completions = completions(wcs[:n])
	return fmt.Sprintf("poll CQ %#x for %d: error %v", cq.num, len(wcs), err)
}

// poller is the way that the latest poll took.
func (w *world) poller() func(*ibv.CQ, []ibv.WC) (int, error) {
	if w.viewing && w.direct && w.target.View != nil {
		return w.target.View
	}
	return (*ibv.CQ).Poll
}

func completions(wcs []ibv.WC) (list []Completion) {
	for _, wc := range wcs {
		c := Completion{WC: wc, Num: wc.QP.Num(), Transport: wc.QP.Config().Transport}
		c.QP = nil
		list = append(list, c)
	}
	return list
}

func (w *world) id() uint64 {
	w.lastID++
	return w.lastID
}

func (w *world) buffer(size int) ibv.Buffer {
	from := w.rand.IntN(memorySize - size)
	return w.mr.Slice(from, from+size)
}

// list splits size bytes over at most sges buffers, with an empty one now and then.
func (w *world) list(size, sges int) (first ibv.Buffer, more []ibv.Buffer) {
	var all []ibv.Buffer
	for left := w.between(1, max(1, sges*w.rand.IntN(2))); left > 0; left-- {
		part := size
		if left > 1 {
			part = w.between(0, min(size, 1<<w.rand.IntN(9)))
		}
		if w.oneIn(12) {
			all = append(all, ibv.Buffer{})
		}
		all, size = append(all, w.buffer(part)), size-part
	}
	return all[0], all[1:]
}

func (w *world) batchSize() int { return w.between(1, 1<<w.rand.IntN(3)) }

// posted describes a post, which may fail only for want of room or at a bad buffer.
func (w *world) posted(what string, e *end, n int, err error) string {
	if !errors.Is(err, ibv.ErrQueueFull) && !errors.Is(err, ibv.ErrBadBuffer) {
		require.NoError(w.t, err)
	}
	return fmt.Sprintf("post %s up to id %d on QP %#x: took %d", what, w.lastID, e.Num(), n)
}

func (w *world) form() forms.Form { return forms.Form(w.rand.IntN(int(forms.Count))) }

func (w *world) receive(e *end) string {
	var q forms.Receiver = e.QP
	sges := e.cfg.MaxRecvSGE
	switch t := e.cfg.Transport; {
	case t == ibv.XRCSend || t == ibv.XRCRecv:
		q, sges = w.inbox, w.inboxSGEs
	case t == mlx5dv.DCI:
		q, sges = w.srq, e.peer.cfg.MaxRecvSGE
	case e.cfg.SRQ != nil:
		q = w.srq
	}
	if w.oneIn(8) {
		count := w.batchSize()
		n, err := q.RecvSlots(w.lastID+1, w.buffer(count*(ibv.GRHSize+longest)), ibv.GRHSize+longest)
		w.lastID += uint64(count)
		return w.posted(fmt.Sprint(count, " slots"), e, n, err)
	}
	wrs := make([]ibv.RecvWR, w.batchSize())
	for i := range wrs {
		size := ibv.GRHSize + longest
		if w.oneIn(150) {
			size = w.rand.IntN(2) * 20
		}
		wrs[i].ID = w.id()
		wrs[i].Buf, wrs[i].More = w.list(size, sges)
	}
	form := w.form()
	n, err := form.Recv(q, wrs)
	return w.posted(fmt.Sprint(len(wrs), " receives as ", form), e, n, err)
}

// ops lists the operations that carry a payload and need no window.
func (w *world) ops(transport ibv.Transport) []ibv.Op {
	ops := []ibv.Op{ibv.OpSend, ibv.OpSend, ibv.OpSendImm}
	if transport != ibv.UD {
		ops = append(ops, ibv.OpWrite, ibv.OpWriteImm)
	}
	if transport != ibv.UD && transport != ibv.UC {
		if ops = append(ops, ibv.OpRead); w.has(sim.FeatureAtomics) {
			ops = append(ops, ibv.OpCompareSwap, ibv.OpFetchAdd)
		}
	}
	if w.target.Avoid.FetchAdd != nil {
		ops = slices.DeleteFunc(ops, func(op ibv.Op) bool { return op == ibv.OpFetchAdd })
	}
	return ops
}

func (w *world) send(e *end) string {
	wrs, silent := make([]ibv.SendWR, w.batchSize()), make([]int, 1, 8)
	silent[0] = e.silent
	var changed *end
	what := ""
	for i := range wrs {
		if i == 0 && e.window != nil && w.oneIn(6) {
			wrs[i], changed = w.keyRequest(e)
		} else {
			ops := w.ops(e.cfg.Transport)
			wrs[i] = w.request(e, ops[w.rand.IntN(len(ops))])
		}
		wr := &wrs[i]
		wr.ID = w.id()
		for _, flag := range []ibv.SendFlags{ibv.SendUnsignalled, ibv.SendFence, ibv.SendSolicited} {
			// A queue full of unsignalled requests would stay so.
			if w.oneIn(4) && (flag != ibv.SendUnsignalled || silent[i] < e.cfg.SendDepth-1) && (flag == ibv.SendSolicited || !w.target.EFA) {
				wr.Flags |= flag
			}
		}
		if w.target.SoftFlush && wr.Flags&ibv.SendUnsignalled != 0 {
			w.silent[wr.ID] = true
		}
		silent = append(silent, (silent[i]+1)*int(wr.Flags&ibv.SendUnsignalled))
		what += fmt.Sprintf("[%v; %v]", wr.Op, wr.Flags)
	}
	if w.oneIn(20) {
		if wr := &wrs[w.rand.IntN(len(wrs))]; wr.Op != ibv.OpLocalInv {
			wr.Buf = w.mr.Slice(1, 0)
		}
	}
	form := w.form()
	n, err := form.Send(e.QP, wrs)
	if e.silent = silent[n]; n > 0 && changed != nil {
		changed.bound = !changed.bound
	}
	return w.posted(fmt.Sprint(what, " as ", form), e, n, err)
}

func (w *world) request(e *end, op ibv.Op) ibv.SendWR {
	wr := ibv.SendWR{Op: op, Imm: w.rand.Uint32(), Compare: w.rand.Uint64(), Operand: w.rand.Uint64()}
	size, sges := w.between(0, min(longest, 8<<w.rand.IntN(7))), e.cfg.MaxSendSGE
	if w.target.EFA && op != ibv.OpSend && op != ibv.OpSendImm {
		sges = 1
	} else if op != ibv.OpRead && op != ibv.OpCompareSwap && op != ibv.OpFetchAdd && w.oneIn(3) {
		wr.Flags, size = ibv.SendInline, w.between(0, min(longest, e.cfg.MaxInline))
	}
	wr.Buf, wr.More = w.list(size, sges)
	wr.Remote = w.buffer(longest + 8).Remote()
	if op == ibv.OpCompareSwap || op == ibv.OpFetchAdd {
		wr.Buf, wr.More, wr.Remote.Addr = w.buffer(8), nil, (wr.Remote.Addr+7)&^7
	}
	if w.oneIn(100) {
		wr.Remote.Key ^= 0x80
	}
	if w.throughKey(&wr, e); e.cfg.Transport == ibv.UD || w.target.EFA {
		wr.Dest = ibv.Dest{AH: w.ah, QPN: e.peer.Num(), QKey: ibv.DefaultQKey}
	} else {
		wr.Dest = e.dest
	}
	return wr
}

// keyRequest makes a request that binds or invalidates a window, and says whose.
func (w *world) keyRequest(e *end) (ibv.SendWR, *end) {
	switch {
	case e.peer.bound && e.cfg.Transport == ibv.RC && w.oneIn(2):
		wr := w.request(e, ibv.OpSendInv)
		wr.Key = e.peer.window.Key()
		return wr, e.peer
	case e.bound:
		return ibv.SendWR{Op: ibv.OpLocalInv, Key: e.window.Key()}, e
	}
	wr, _ := e.window.Bind(w.buffer(w.between(1, 4096)), ibv.Access(w.rand.Uint32())&ibv.AccessRemote)
	return wr, e
}

package conformance

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
)

// Sizes that every adapter takes.
const (
	leastInline = 80
	maxSGE      = 4
)

// maxInline fills a WQE of bnxt_re, or else one of siw or EFA.
func (target Target) maxInline() int {
	switch {
	case target.IWARP:
		return leastInline
	case target.EFA:
		return 32
	}
	return 96
}

const immediate = 0x01020304

func workCases() []testCase {
	return slices.Concat(
		each("send", func(e *env, tr ibv.Transport) { sends(e, ibv.QPConfig{Transport: tr}) }, transports),
		each("inline_recv", func(e *env, tr ibv.Transport) { sends(e, ibv.QPConfig{Transport: tr, InlineRecv: true}) }, transports),
		each("inline", inlineSends, transports, Inline),
		each("write", writes, connected),
		each("unsignalled", unsignalled, transports),
		each("full_queues", fullQueues, transports),
		each("mixed", func(e *env, tr ibv.Transport) { mixed(e, ibv.QPConfig{Transport: tr}) }, transports),
		[]testCase{
			test("inline_handed_over", inlineHandedOver, Inline),
			test("mixed_inline_recv", func(e *env) { mixed(e, ibv.QPConfig{InlineRecv: true}) }),
			test("short_forms", shortForms),
			test("read", func(e *env) { reads(e, false) }),
			test("read_inline_recv", func(e *env) { reads(e, true) }),
			test("atomics", func(e *env) { atomics(e, false) }, Atomics),
			test("atomics_inline_recv", func(e *env) { atomics(e, true) }, Atomics),
			test("fence", fence),
			test("partial_batch", partialBatch),
			test("to_itself", toItself, Connect),
			test("between_opens", betweenOpens, Connect),
			test("index_wrap", indexWrap).when(simulated),
		},
	)
}

// sizes lie around the places where adapters change their ways.
func (e *env) sizes(tr ibv.Transport) []int {
	mtu := int(e.port().MTU)
	sizes := []int{0, 1, 31, 32, 33, 64, 65, mtu - 1, mtu}
	if tr != ibv.UD {
		sizes = append(sizes, mtu+1, min(40_000, int(e.port().MaxMessage)))
	}
	return sizes
}

// slack is the room after a payload, which must stay as it was.
const slack = 70

func sends(e *env, cfg ibv.QPConfig) {
	a, b := e.pair(cfg)
	for i, size := range e.sizes(cfg.Transport) {
		for _, op := range e.usable(ibv.OpSend, ibv.OpSendImm) {
			id := math.MaxUint64 - uint64(i)
			out, in := a.buf(i, size), b.buf(3*i, b.head+size+slack)
			fill(out.Bytes(), i)
			clear(in.Bytes())
			check(b.Recv(id>>1, in))
			a.do(ibv.SendWR{ID: id, Op: op, Buf: out, Imm: immediate})
			want := ibv.WC{ID: id >> 1, Len: uint32(size)}
			if op == ibv.OpSendImm {
				want.Flags, want.Imm = ibv.WCImm, immediate
			}
			b.received(want)
			e.holds(in.Bytes()[b.head:], out.Bytes())
		}
	}
	b.tell()
}

func shortForms(e *env) {
	a, b := e.rc()
	for i, size := range e.sizes(ibv.RC) {
		out, in := a.buf(1, size), b.buf(2, size)
		fill(out.Bytes(), i)
		check(b.Recv(1, in))
		check(a.Send(2, out))
		e.expect(a.SendCQ(), ibv.WC{ID: 2, QP: a.QP, Len: uint32(size)})
		b.received(ibv.WC{ID: 1, Len: uint32(size)})
		e.holds(in.Bytes(), out.Bytes())
	}
	check(b.Recv(3, ibv.Buffer{}))
	a.do(ibv.SendWR{})
	b.received(ibv.WC{ID: 3})
}

func inlineSends(e *env, tr ibv.Transport) {
	a, b := e.pair(ibv.QPConfig{Transport: tr, MaxInline: e.maxInline(), SendDepth: 4})
	for size := range e.maxInline() + 1 {
		out, in := a.buf(size, size), b.buf(0, b.head+size+slack)
		clear(in.Bytes())
		fill(out.Bytes(), size)
		check(b.Recv(1, in))
		wr := ibv.SendWR{ID: 2, Flags: ibv.SendInline, Buf: out}
		a.post(wr)
		clear(out.Bytes()) // it is free once posted
		e.expect(a.SendCQ(), a.done(wr, ibv.StatusSuccess))
		b.received(ibv.WC{ID: 1, Len: uint32(size)})
		e.holds(in.Bytes()[b.head:], pattern(size, size))
	}
}

// inlineHandedOver has nothing but the completion pass a buffer from the poster
// to the poller, which the race detector must accept.
func inlineHandedOver(e *env) {
	a, b := e.pair(ibv.QPConfig{MaxInline: e.maxInline()})
	wr, in := ibv.SendWR{ID: 2, Flags: ibv.SendInline, Buf: a.buf(0, 8)}, b.buf(0, 8)
	fill(wr.Buf.Bytes(), 1)
	check(b.Recv(1, in))
	e.together(func() { must(a.PostSend([]ibv.SendWR{wr})) }, func() {
		e.expect(a.SendCQ(), a.done(wr, ibv.StatusSuccess))
		fill(wr.Buf.Bytes(), 2)
	})
	b.received(ibv.WC{ID: 1, Len: 8})
	e.holds(in.Bytes(), pattern(8, 1))
}

func writes(e *env, tr ibv.Transport) {
	a, b := e.pair(ibv.QPConfig{Transport: tr})
	for i, size := range e.sizes(tr) {
		out, plain, spare := a.buf(i, size), b.buf(5, size+slack), b.buf(sideMemory-64, 64)
		fill(out.Bytes(), i)
		clear(b.mr.Bytes())
		a.do(ibv.SendWR{ID: 1, Op: ibv.OpWrite, Buf: out, Remote: plain.Remote()})
		if !e.has(Immediate) {
			e.holds(b.mr.Bytes()[5:], out.Bytes())
			continue
		}
		// On UC only a later message shows that the write has landed.
		check(b.Recv(2, spare))
		a.do(ibv.SendWR{ID: 3, Op: ibv.OpWriteImm, Imm: immediate})
		b.received(ibv.WC{ID: 2, Op: ibv.OpRecvWriteImm, Flags: ibv.WCImm, Imm: immediate})
		e.holds(plain.Bytes(), out.Bytes())

		fill(out.Bytes(), i+1)
		check(b.Recv(4, spare))
		a.do(ibv.SendWR{ID: 5, Op: ibv.OpWriteImm, Imm: ^uint32(i), Buf: out, Remote: plain.Remote()})
		b.received(ibv.WC{ID: 4, Op: ibv.OpRecvWriteImm, Flags: ibv.WCImm, Imm: ^uint32(i), Len: uint32(size)})
		e.holds(b.mr.Bytes()[5:], out.Bytes())
	}
}

func reads(e *env, inlineRecv bool) {
	a, b := e.pair(ibv.QPConfig{InlineRecv: inlineRecv, MaxSendSGE: 2})
	fill(b.mr.Bytes(), 1)
	for i, size := range e.sizes(ibv.RC) {
		clear(a.mr.Bytes())
		from := b.buf(i, size)
		a.do(ibv.SendWR{ID: 1, Op: ibv.OpRead, Buf: a.buf(0, size), Remote: from.Remote()})
		e.holds(a.mr.Bytes(), from.Bytes())
		if !e.has(ScatterRead) {
			continue
		}

		clear(a.mr.Bytes())
		parts := []ibv.Buffer{a.buf(sideMemory-size/3, size/3), a.buf(7, size-size/3)}
		a.do(ibv.SendWR{ID: 2, Op: ibv.OpRead, More: parts, Remote: from.Remote()})
		e.holds(gather(parts), from.Bytes())
	}
	// An unsignalled read has no CQE to carry its bytes.
	clear(a.mr.Bytes())
	a.post(ibv.SendWR{Op: ibv.OpRead, Flags: ibv.SendUnsignalled, Buf: a.buf(0, 8), Remote: b.mr.Remote()})
	a.do(ibv.SendWR{Op: ibv.OpWrite})
	e.holds(a.mr.Bytes(), b.buf(0, 8).Bytes())
}

func atomics(e *env, inlineRecv bool) {
	a, b := e.pair(ibv.QPConfig{InlineRecv: inlineRecv})
	const start, other = 0x01020304_ffffffff, 0xf1f2f3f4_f5f6f7f8
	word, result := b.buf(64, 8), a.buf(8, 8)
	binary.NativeEndian.PutUint64(word.Bytes(), start)
	for i, step := range []struct {
		op                            ibv.Op
		compare, operand, was, leaves uint64
	}{
		{ibv.OpFetchAdd, 7, 2, start, start + 2},
		{ibv.OpCompareSwap, start, other, start + 2, start + 2},
		{ibv.OpCompareSwap, start + 2, other, start + 2, other},
		{ibv.OpFetchAdd, 0, math.MaxUint64, other, other - 1},
	} {
		a.do(ibv.SendWR{ID: uint64(i), Op: step.op, Compare: step.compare, Operand: step.operand, Buf: result, Remote: word.Remote()})
		e.holds(a.mr.Bytes()[8:], binary.NativeEndian.AppendUint64(nil, step.was))
		e.holds(b.mr.Bytes()[64:], binary.NativeEndian.AppendUint64(nil, step.leaves))
	}
}

// fence sends what a read in the same batch has just fetched.
func fence(e *env) {
	a, b := e.rc()
	const size = 20_000
	from, via, to := b.buf(0, size), a.buf(0, size), b.buf(size, size)
	fill(from.Bytes(), 1)
	check(b.Recv(1, to))
	a.post(ibv.SendWR{Op: ibv.OpRead, Flags: ibv.SendUnsignalled, Buf: via, Remote: from.Remote()},
		ibv.SendWR{ID: 2, Flags: ibv.SendFence, Buf: via})
	e.expect(a.SendCQ(), ibv.WC{ID: 2, QP: a.QP, Len: size})
	b.received(ibv.WC{ID: 1, Len: size})
	e.holds(to.Bytes(), from.Bytes())
}

// unsignalled requests give no completion, and a later one frees their places.
func unsignalled(e *env, tr ibv.Transport) {
	const depth = 8
	a, b := e.pair(ibv.QPConfig{Transport: tr, SendDepth: depth})
	for round := range uint64(5) {
		for i := range uint64(depth) {
			check(b.Recv(i, b.buf(0, 64)))
			wr := ibv.SendWR{ID: round<<8 | i, Buf: a.buf(0, int(i))}
			if i < depth-1 {
				wr.Flags = ibv.SendUnsignalled
			}
			a.post(wr)
		}
		e.expect(a.SendCQ(), ibv.WC{ID: round<<8 | (depth - 1), QP: a.QP, Len: depth - 1})
		for i := range uint64(depth) {
			b.received(ibv.WC{ID: i, Len: uint32(i)})
		}
	}
	e.quiet(a.SendCQ(), b.RecvCQ())
}

// fullQueues fills queues of an odd depth with the largest requests.
func fullQueues(e *env, tr ibv.Transport) {
	for _, depth := range []int{1, 13, 64} {
		a, b := e.pair(ibv.QPConfig{Transport: tr, SendDepth: depth, RecvDepth: depth, MaxSendSGE: maxSGE, MaxRecvSGE: maxSGE})
		out, in := make([]ibv.SendWR, depth+2), make([]ibv.RecvWR, depth+2)
		for i := range out {
			out[i] = ibv.SendWR{ID: uint64(i), Dest: a.dest, More: slices.Repeat([]ibv.Buffer{a.buf(0, 2)}, maxSGE)}
			in[i] = ibv.RecvWR{ID: uint64(i), More: slices.Repeat([]ibv.Buffer{b.buf(0, 64)}, maxSGE)}
		}
		for range 3 {
			n, err := b.PostRecv(in)
			e.refused(err, ibv.ErrQueueFull, "RecvDepth")
			require.Equal(e, depth, n)
			e.refused(b.Recv(0, b.buf(0, 64)), ibv.ErrQueueFull)
			n, err = a.PostSend(out)
			e.refused(err, ibv.ErrQueueFull, "SendDepth")
			require.Equal(e, depth, n)
			for i := range depth {
				e.expect(a.SendCQ(), a.done(out[i], ibv.StatusSuccess))
				b.received(ibv.WC{ID: uint64(i), Len: 2 * maxSGE})
			}
		}
	}
}

// partialBatch shows that what precedes a bad request is sent, and nothing after it.
func partialBatch(e *env) {
	a, b := e.rc()
	bad := a.mr.Slice(1, 0)
	n, err := b.PostRecv([]ibv.RecvWR{{ID: 1, Buf: b.buf(0, 8)}, {ID: 2, Buf: b.buf(8, 8)}, {Buf: bad}, {ID: 4}})
	e.refused(err, ibv.ErrBadBuffer)
	require.Equal(e, 2, n)
	n, err = a.PostSend([]ibv.SendWR{{ID: 1}, {ID: 2}, {Buf: bad}, {ID: 4}})
	e.refused(err, ibv.ErrBadBuffer)
	require.Equal(e, 2, n)
	e.expect(a.SendCQ(), ibv.WC{ID: 1, QP: a.QP}, ibv.WC{ID: 2, QP: a.QP})
	b.received(ibv.WC{ID: 1})
	b.received(ibv.WC{ID: 2})
	require.Zero(e, must(a.PostSend(nil))+must(b.PostRecv(nil)))
	a.ping()
}

// split cuts buf at random into at most maxSGE pieces, some empty, and shuffles them.
func split(r *rand.Rand, buf ibv.Buffer) []ibv.Buffer {
	var pieces []ibv.Buffer
	for range r.IntN(maxSGE) {
		at := r.IntN(buf.Len() + 1)
		pieces, buf = append(pieces, buf.Slice(0, at)), buf.Slice(at, buf.Len())
	}
	pieces = append(pieces, buf, ibv.Buffer{})
	r.Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
	return pieces
}

// mixed sends batches of requests of every shape round small rings, so that each
// shape meets the end of a ring at many offsets.
func mixed(e *env, cfg ibv.QPConfig) {
	const depth, slot = 7, 512
	cfg.SendDepth, cfg.RecvDepth, cfg.MaxSendSGE, cfg.MaxRecvSGE = depth, depth, maxSGE, maxSGE
	if e.has(Inline) {
		cfg.MaxInline = e.maxInline()
	}
	ops := map[ibv.Transport][]ibv.Op{
		ibv.RC: {ibv.OpSend, ibv.OpSendImm, ibv.OpWriteImm, ibv.OpWrite, ibv.OpRead},
		ibv.UC: {ibv.OpSend, ibv.OpSendImm, ibv.OpWriteImm},
		ibv.UD: {ibv.OpSend, ibv.OpSendImm},
	}[cfg.Transport]
	ops = e.usable(ops...)
	a, b := e.pair(cfg)
	r := rand.New(rand.NewPCG(1, uint64(cfg.Transport)))
	for round := range 120 {
		wrs, far := make([]ibv.SendWR, 1+r.IntN(depth)), make([][]ibv.Buffer, depth)
		for i := range wrs {
			size := r.IntN([]int{8, e.maxInline(), 256}[r.IntN(3)] + 1)
			if e.IWARP { // see settle
				size = max(size, 1)
			}
			near, remote := a.buf(i*slot, size), b.buf(i*slot, size+b.head)
			fill(near.Bytes(), round+i)
			fill(remote.Bytes(), round+i+1)
			pieces := split(r, near)
			wr := ibv.SendWR{
				ID: r.Uint64(), Op: ops[r.IntN(len(ops))], Imm: r.Uint32(), Buf: pieces[0], More: pieces[1:], Remote: remote.Remote(),
			}
			if wr.Op == ibv.OpRead && !e.has(ScatterRead) {
				wr.Buf, wr.More = near, nil
			}
			if wr.Op != ibv.OpRead && size <= cfg.MaxInline && r.IntN(2) == 0 {
				wr.Flags |= ibv.SendInline
			}
			if i < len(wrs)-1 && r.IntN(3) == 0 {
				wr.Flags |= ibv.SendUnsignalled
			}
			switch far[i] = []ibv.Buffer{remote}; wr.Op {
			case ibv.OpSend, ibv.OpSendImm:
				far[i] = split(r, remote)
				must(b.PostRecv([]ibv.RecvWR{{ID: wr.ID, Buf: far[i][0], More: far[i][1:]}}))
			case ibv.OpWriteImm:
				check(b.Recv(wr.ID, ibv.Buffer{}))
			}
			wrs[i] = wr
		}
		a.post(wrs...)
		for _, wr := range wrs {
			if wr.Flags&ibv.SendUnsignalled == 0 {
				e.expect(a.SendCQ(), a.done(wr, ibv.StatusSuccess))
			}
		}
		a.settle()
		for i, wr := range wrs {
			b.arrived(wr)
			e.holds(gather(far[i])[b.head:], gather(append([]ibv.Buffer{wr.Buf}, wr.More...)))
		}
	}
}

// arrived takes the receive that the peer's wr consumed, if any. It has wr's ID.
func (s *side) arrived(wr ibv.SendWR) {
	want := ibv.WC{ID: wr.ID, Len: s.done(wr, 0).Len}
	switch wr.Op {
	case ibv.OpSend:
	case ibv.OpSendImm:
		want.Flags, want.Imm = ibv.WCImm, wr.Imm
	case ibv.OpWriteImm:
		want.Flags, want.Imm, want.Op = ibv.WCImm, wr.Imm, ibv.OpRecvWriteImm
	default:
		return
	}
	s.received(want)
}

func toItself(e *env) {
	s := e.side(ibv.QPConfig{SendCQ: e.cq(ibv.CQConfig{}), RecvCQ: e.cq(ibv.CQConfig{})})
	s.peer = s
	check(s.Connect(must(s.Endpoint()), patient))
	s.tell()
}

// betweenOpens connects QPs of two contexts by the text form of their endpoints.
func betweenOpens(e *env) {
	a := e.side(ibv.QPConfig{})
	e.reopen()
	b := e.side(ibv.QPConfig{})
	a.peer, b.peer = b, a
	for _, s := range []*side{a, b} {
		var peer ibv.Endpoint
		check(peer.UnmarshalText(must(must(s.peer.Endpoint()).MarshalText())))
		check(s.Connect(peer, patient))
	}
	a.ping()
}

// indexWrap takes the work queues past the 16 bits that adapters count in.
func indexWrap(e *env) {
	const batch = 250
	a, b := e.pair(ibv.QPConfig{SendDepth: batch, RecvDepth: batch})
	out, in := make([]ibv.SendWR, batch), make([]ibv.RecvWR, batch)
	for first := uint64(0); first < 1<<16+batch; first += batch {
		for i := range out {
			in[i].ID = first + uint64(i)
			out[i] = ibv.SendWR{ID: in[i].ID, Op: ibv.OpSendImm, Imm: uint32(in[i].ID), Flags: ibv.SendUnsignalled}
		}
		out[batch-1].Flags = 0
		must(b.PostRecv(in))
		a.post(out...)
		e.expect(a.SendCQ(), a.done(out[batch-1], ibv.StatusSuccess))
		for i, wc := range e.take(b.RecvCQ(), batch) {
			e.same(ibv.WC{ID: in[i].ID, QP: b.QP, Op: ibv.OpRecv, Flags: ibv.WCImm, Imm: out[i].Imm}, wc)
		}
	}
}

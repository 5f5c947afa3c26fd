package conformance

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
)

func statusCases() []testCase {
	return slices.Concat(
		each("bad_lkey", badLKey, transports),
		each("flush_receives", flushReceives, transports),
		each("no_receive", noReceive, transports[1:]),
		[]testCase{
			test("bad_receive_lkey", badReceiveLKey).when(acked),
			test("read_into_read_only", readIntoReadOnly),
			test("bad_remote_write", func(e *env) { badRemote(e, ibv.OpWrite) }).when(acked),
			test("bad_remote_read", func(e *env) { badRemote(e, ibv.OpRead) }).when(acked),
			test("bad_remote_atomic", func(e *env) { badRemote(e, ibv.OpFetchAdd) }, Atomics),
			test("short_receive", shortReceive).when(acked),
			test("empty_receive", emptyReceive),
			test("forbidden_by_QP", forbiddenByQP).when(acked),
			test("RNR_exceeded", rnrExceeded).when(acked),
			test("late_receive", lateReceive).when(acked),
			test("retry_exceeded", retryExceeded).when(acked),
			test("flush_sends", flushSends).when(acked),
			test("flush_later_sends", flushLaterSends),
			test("flush_later_receives", flushLaterReceives),
			test("error_after_unsignalled", errorAfterUnsignalled).when(acked),
			test("unsignalled_error", unsignalledError).when(acked),
			test("error_flushes_both_CQs", errorFlushesBothCQs),
		},
	)
}

// revoked gives a buffer whose region has closed, but which package ibv still
// lets through, as it does when the Close comes just after the post.
func (e *env) revoked(size int) ibv.Buffer {
	mr := e.alloc(size)
	domain := &datapath.Buffer(mr.Buffer()).Region().Domain
	was := domain.Load()
	check(mr.Close())
	domain.Store(was)
	return mr.Buffer()
}

func badLKey(e *env, tr ibv.Transport) {
	a, b := e.pair(ibv.QPConfig{Transport: tr})
	check(b.Recv(1, b.buf(0, 256)))
	bad, next := ibv.SendWR{ID: 2, Buf: e.revoked(100)}, ibv.SendWR{ID: 3, Buf: a.buf(0, 8)}
	a.post(bad, next)
	e.expect(a.SendCQ(), a.done(bad, ibv.StatusLocalProtection), a.done(next, ibv.StatusFlushed))
	e.quiet(b.RecvCQ())
}

func badReceiveLKey(e *env) {
	a, b := e.rc()
	check(b.Recv(1, e.revoked(256)))
	a.fails(ibv.SendWR{ID: 2, Buf: a.buf(0, 200)}, ibv.StatusRemoteOperation)
	b.received(ibv.WC{ID: 1, Status: ibv.StatusLocalProtection})
}

func readIntoReadOnly(e *env) {
	a, b := e.rc()
	fill(b.mr.Bytes(), 1)
	mr := must(e.pd.Alloc(256, ibv.MRConfig{ReadOnly: true}))
	a.fails(ibv.SendWR{ID: 1, Op: ibv.OpRead, Buf: mr.Buffer(), Remote: b.mr.Remote()}, ibv.StatusLocalProtection)
	e.holds(mr.Bytes(), nil)
}

// eachBadRemote has try reach for memory in each way that op must not, and finds it untouched.
func (e *env) eachBadRemote(op ibv.Op, try func(ibv.RemoteBuffer)) {
	right := map[ibv.Op]ibv.Access{
		ibv.OpWrite: ibv.AccessRemoteWrite, ibv.OpRead: ibv.AccessRemoteRead, ibv.OpFetchAdd: ibv.AccessRemoteAtomic,
	}[op]
	mem := e.alloc(4096).Bytes()
	register := func(pd *ibv.PD, access ibv.Access) *ibv.MR {
		return must(pd.Register(mem[64:128], ibv.MRConfig{Access: access}))
	}
	for _, spoil := range []func(*ibv.RemoteBuffer){
		func(r *ibv.RemoteBuffer) { r.Key = e.revoked(1).Remote().Key },
		func(r *ibv.RemoteBuffer) { r.Addr -= 8 },
		func(r *ibv.RemoteBuffer) { r.Addr += r.Len },
		func(r *ibv.RemoteBuffer) { *r = register(e.pd, ibv.AccessRemote&^right).Remote() },
		func(r *ibv.RemoteBuffer) { *r = register(must(e.dev.AllocPD()), right).Remote() },
	} {
		remote := register(e.pd, right).Remote()
		spoil(&remote)
		try(remote)
		e.holds(mem, nil)
	}
}

func badRemote(e *env, op ibv.Op) {
	e.eachBadRemote(op, func(remote ibv.RemoteBuffer) {
		a, _ := e.rc()
		fill(a.mr.Bytes()[:8], 1)
		wr := ibv.SendWR{ID: 1, Op: op, Operand: 1, Buf: a.buf(0, 8), Remote: remote}
		a.post(wr)
		wc := e.next(a.SendCQ())
		e.same(a.done(wr, ibv.StatusRemoteAccess), wc)
		e.refused(wc.Err(), ibv.StatusRemoteAccess, a.String(), "remote key")
		e.eventually("the QP stops", func() bool { return a.state() == ibv.StateError })
	})
}

func shortReceive(e *env) {
	a, b := e.rc()
	fill(a.mr.Bytes(), 1)
	check(b.Recv(1, b.buf(0, 100)))
	check(b.Recv(2, b.buf(0, 100)))
	a.post(ibv.SendWR{ID: 3, Buf: a.buf(0, 101)})
	sent, got := e.next(a.SendCQ()), e.take(b.RecvCQ(), 2)
	e.holds(b.mr.Bytes()[100:], nil)
	e.same(ibv.WC{ID: 2, QP: b.QP, Op: ibv.OpRecv, Status: ibv.StatusFlushed}, got[1])
	e.same(ibv.WC{ID: 3, QP: a.QP, Len: 101, Status: ibv.StatusRemoteInvalidRequest}, sent)
	e.same(ibv.WC{ID: 1, QP: b.QP, Op: ibv.OpRecv, Status: ibv.StatusLocalLength}, got[0])
}

// emptyReceive takes the place in the ring of a receive that had a buffer.
func emptyReceive(e *env) {
	a, b := e.pair(ibv.QPConfig{RecvDepth: 2})
	fill(a.mr.Bytes(), 1)
	for range 64 {
		check(b.Recv(1, b.buf(0, 100)))
		a.do(ibv.SendWR{Buf: a.buf(0, 8)})
		b.received(ibv.WC{ID: 1, Len: 8})
	}
	clear(b.mr.Bytes())
	check(b.Recv(2, ibv.Buffer{}))
	a.post(ibv.SendWR{Buf: a.buf(0, 8)})
	require.Error(e, e.next(b.RecvCQ()).Err())
	e.holds(b.mr.Bytes(), nil)
}

func forbiddenByQP(e *env) {
	a, b := e.rc()
	check(b.Modify(ibv.QPAttr{State: ibv.StateRTS, Access: ibv.AccessRemoteRead}, ibv.AttrState|ibv.AttrAccess))
	a.do(ibv.SendWR{Op: ibv.OpRead, Buf: a.buf(0, 8), Remote: b.mr.Remote()})
	fill(a.mr.Bytes()[:8], 1)
	a.post(ibv.SendWR{Op: ibv.OpWrite, Buf: a.buf(0, 8), Remote: b.mr.Remote()})
	// InfiniBand lets a responder give either answer.
	require.Contains(e, []ibv.Status{ibv.StatusRemoteInvalidRequest, ibv.StatusRemoteAccess}, e.next(a.SendCQ()).Status)
	e.holds(b.mr.Bytes(), nil)
}

func rnrExceeded(e *env) {
	for _, retries := range []int{ibv.NoRetries, 2} {
		cfg := patient
		cfg.RNRRetries, cfg.RNRDelay = retries, 10*time.Microsecond
		a, _ := join(e.side(ibv.QPConfig{}), e.side(ibv.QPConfig{}), cfg)
		check(a.Send(1, a.buf(0, 8)))
		e.refused(e.next(a.SendCQ()).Err(), ibv.StatusRNRRetryExceeded, "no receive")
	}
}

// lateReceive shows that by default a send outlasts the peer's delay, and tries
// again every 0.64 ms, not every 655.
func lateReceive(e *env) {
	a, b := e.rc()
	if e.has(Query) {
		attr := must(b.Query())
		require.Equal(e, []uint8{12, 7}, []uint8{attr.RNRTimer, attr.RNRRetries})
	}
	check(a.Send(1, a.buf(0, 8)))
	e.quiet(a.SendCQ())
	e.quiet(a.SendCQ())
	check(b.Recv(2, b.buf(0, 8)))
	b.received(ibv.WC{ID: 2, Len: 8})
	e.expect(a.SendCQ(), ibv.WC{ID: 1, QP: a.QP, Len: 8})
}

func retryExceeded(e *env) {
	a, b := join(e.side(ibv.QPConfig{}), e.side(ibv.QPConfig{}), ibv.ConnectConfig{Timeout: time.Millisecond, Retries: 2})
	check(b.Close())
	first, second := ibv.SendWR{ID: 1, Buf: a.buf(0, 8)}, ibv.SendWR{ID: 2, Op: ibv.OpWrite}
	a.post(first, second)
	e.expect(a.SendCQ(), a.done(first, ibv.StatusRetryExceeded), a.done(second, ibv.StatusFlushed))
}

// noReceive shows that an unreliable message with nowhere to go is lost, and nothing else.
func noReceive(e *env, tr ibv.Transport) {
	a, b := e.pair(ibv.QPConfig{Transport: tr})
	a.do(ibv.SendWR{Buf: a.buf(0, 1)})
	e.quiet(b.RecvCQ())
	// The message may still be on its way, and one may be lost after a gap.
	var wcs [1]ibv.WC
	check(b.Recv(1, b.buf(0, 64)))
	e.eventually("a later message arrives", func() bool {
		a.do(ibv.SendWR{Buf: a.buf(0, 2)})
		return must(b.RecvCQ().Poll(wcs[:])) == 1
	})
	check(wcs[0].Err())
}

func (s *side) postReceives(count int) {
	for id := range count {
		check(s.Recv(uint64(id), s.buf(0, 256)))
	}
}

func (s *side) flushedReceives(count int) {
	for id := range count {
		s.received(ibv.WC{ID: uint64(id), Status: ibv.StatusFlushed})
	}
}

func flushReceives(e *env, tr ibv.Transport) {
	a, b := e.pair(ibv.QPConfig{Transport: tr})
	a.ping()
	b.postReceives(100)
	b.moveTo(ibv.StateError)
	b.flushedReceives(100)
	e.quiet(b.RecvCQ())
}

// stalled posts requests that wait behind a send for which there is no receive.
func (s *side) stalled(count int) []ibv.SendWR {
	wrs, ops := make([]ibv.SendWR, count), s.e.usable(ibv.OpSend, ibv.OpWrite, ibv.OpRead, ibv.OpSendImm)
	if s.e.EFA { // where the others would pass
		ops = []ibv.Op{ibv.OpSend, ibv.OpSendImm}
	}
	for i := range wrs {
		wrs[i] = ibv.SendWR{ID: uint64(i), Op: ops[i%len(ops)], Buf: s.buf(0, i+1), Remote: s.peer.mr.Remote()}
	}
	s.post(wrs...)
	return wrs
}

func (s *side) flushedSends(wrs []ibv.SendWR) {
	// A batch that the flush overfills must lose nothing.
	for chunk := range slices.Chunk(wrs, 3) {
		if s.e.EFA {
			for _, wr := range chunk {
				s.e.expect(s.SendCQ(), s.done(wr, ibv.StatusFlushed))
			}
			continue
		}
		for i, wc := range s.e.take(s.SendCQ(), len(chunk)) {
			s.e.same(s.done(chunk[i], ibv.StatusFlushed), wc)
		}
	}
}

func flushSends(e *env) {
	a, _ := e.rc()
	a.ping()
	wrs := a.stalled(20)
	a.moveTo(ibv.StateError)
	a.flushedSends(wrs)
	e.quiet(a.SendCQ())
}

func flushLaterSends(e *env) {
	a, _ := e.pair(ibv.QPConfig{SendDepth: 4, RecvDepth: 4})
	a.moveTo(ibv.StateError)
	for range 3 {
		a.flushedSends(a.stalled(4))
	}
}

func flushLaterReceives(e *env) {
	a, _ := e.pair(ibv.QPConfig{RecvDepth: 4})
	a.postReceives(1)
	a.moveTo(ibv.StateError)
	a.flushedReceives(1)
	for range 3 {
		e.quiet(a.RecvCQ())
		a.postReceives(4)
		a.flushedReceives(4)
	}
}

func errorAfterUnsignalled(e *env) {
	a, b := e.rc()
	good := ibv.SendWR{ID: 1, Op: ibv.OpWrite, Flags: ibv.SendUnsignalled, Buf: a.buf(0, 8), Remote: b.mr.Remote()}
	bad := ibv.SendWR{ID: 2, Op: ibv.OpWrite, Buf: a.buf(0, 16), Remote: e.revoked(16).Remote()}
	last := ibv.SendWR{ID: 3, Op: ibv.OpWrite}
	a.post(good, good, bad, last)
	e.expect(a.SendCQ(), a.done(bad, ibv.StatusRemoteAccess), a.done(last, ibv.StatusFlushed))
	e.quiet(a.SendCQ())
}

func unsignalledError(e *env) {
	a, _ := e.rc()
	wr := ibv.SendWR{ID: 1, Op: ibv.OpWrite, Flags: ibv.SendUnsignalled, Buf: a.buf(0, 16), Remote: e.revoked(16).Remote()}
	a.fails(wr, ibv.StatusRemoteAccess)
}

// errorFlushesBothCQs has a waiter on the CQ that the failure does not go to.
func errorFlushesBothCQs(e *env) {
	a := e.side(ibv.QPConfig{SendCQ: e.cq(ibv.CQConfig{}), RecvCQ: e.cq(ibv.CQConfig{})})
	join(a, e.side(ibv.QPConfig{}), patient)
	a.ping()
	a.postReceives(5)
	e.quiet(a.RecvCQ())
	e.together(
		func() { a.flushedReceives(5) },
		func() {
			a.post(ibv.SendWR{Op: ibv.OpRead, Buf: a.buf(0, 8), Remote: e.revoked(8).Remote()})
			require.Error(e, e.next(a.SendCQ()).Err())
		},
	)
}

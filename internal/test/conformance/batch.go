package conformance

import (
	"errors"
	"os"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/forms"
)

func batchCases() []testCase {
	return []testCase{
		test("same_errors", sameErrors, UD),
		test("failure_ends_it", failureEndsBatch),
		test("body_fails", bodyFails),
		test("after_its_end", batchAfterItsEnd),
		test("long", longBatch),
		test("inline_reuse", inlineReuse, Inline),
		test("drained", drainedBatch).when(acked),
		test("count_during_reset", countDuringReset, Reset).when(shared | simulated),
		test("closed", closedBatch).when(shared),
		test("slots", func(e *env) { a, b := e.pair(ibv.QPConfig{RecvDepth: slotDepth}); slots(e, b.QP, a) }),
		test("shared_slots", func(e *env) {
			srq := e.srq(ibv.SRQConfig{Depth: slotDepth})
			_, sender := e.taker(srq, ibv.RC)
			slots(e, srq, sender)
		}, SRQ),
	}
}

// sameErrors posts each bad request in each form, on each transport and behind each gate.
func sameErrors(e *env) {
	rc, _ := e.pair(ibv.QPConfig{MaxSendSGE: 2})
	ud, _ := e.pair(datagrams)
	drained, _ := e.rc()
	closed, _ := e.rc()
	check(errors.Join(drained.Drain(e.soon()), closed.Close()))
	gone, foreign := e.alloc(8), must(must(e.dev.AllocPD()).Alloc(8, ibv.MRConfig{}))
	stale := gone.Buffer()
	check(gone.Close())
	word, remote := rc.buf(0, 8), rc.peer.mr.Remote()

	refuse := func(s *side, wr ibv.SendWR) {
		_, want := s.QP.PostSend([]ibv.SendWR{wr})
		require.Error(e, want, "%v", wr.Op)
		for form := range forms.Count {
			n, err := form.Send(s.QP, []ibv.SendWR{wr})
			require.EqualError(e, err, want.Error(), "as %v", form)
			require.Zero(e, n)
		}
	}
	for op := ibv.OpSend; op <= ibv.OpFetchAdd; op++ {
		good := ibv.SendWR{Op: op, Buf: word, Remote: remote, Dest: ud.dest}
		for _, spoil := range []func(*ibv.SendWR){
			func(wr *ibv.SendWR) { wr.Buf = stale },
			func(wr *ibv.SendWR) { wr.Buf = foreign.Buffer() },
			func(wr *ibv.SendWR) { wr.Buf = word.Slice(0, 9) },
			func(wr *ibv.SendWR) { wr.More = []ibv.Buffer{stale} },
			func(wr *ibv.SendWR) { wr.More = []ibv.Buffer{word, word} },
			func(wr *ibv.SendWR) { wr.Flags = ibv.SendInline },
			func(wr *ibv.SendWR) { wr.Flags = 1 << 4 },
			func(wr *ibv.SendWR) { wr.Flags = 1 << 15 },
		} {
			wr := good
			spoil(&wr)
			refuse(rc, wr)
			refuse(ud, wr)
		}
		for _, s := range []*side{e.side(ibv.QPConfig{}), drained, closed} {
			refuse(s, good)
		}
		if op >= ibv.OpWrite {
			refuse(ud, good)
			good.Remote.Len = 7
			refuse(rc, good)
		}
	}
	refuse(ud, ibv.SendWR{Buf: word})
	refuse(ud, ibv.SendWR{Buf: ud.buf(0, int(e.port().MTU)+1), Dest: ud.dest})
	e.refused(ud.Send(1, word), os.ErrInvalid, "SendTo")
	e.refused(rc.SendTo(1, word, ud.dest, 0), os.ErrInvalid, "no Dest")
	e.refused(rc.To(ud.dest).Send(1, word, 0), os.ErrInvalid, "no Dest")
	e.refused(ud.To(ud.dest).Send(1, word, 0), os.ErrInvalid, "use SendTo")

	for _, bad := range []struct {
		s   *side
		buf ibv.Buffer
	}{{rc, stale}, {rc, foreign.Buffer()}, {rc, word.Slice(0, 9)}, {drained, word}, {closed, word}} {
		wrs := []ibv.RecvWR{{Buf: bad.buf}}
		_, want := bad.s.QP.PostRecv(append(wrs, wrs...))
		require.Error(e, want)
		for form := range forms.Count {
			require.EqualError(e, errorOf(form.Recv(bad.s.QP, wrs)), want.Error(), "as %v", form)
		}
		require.EqualError(e, errorOf(bad.s.RecvSlots(0, bad.buf, 8)), want.Error())
	}
	rc.ping()
	ud.ping()
}

// write adds an empty write, and wrote is its completion.
func write(b ibv.Batch, id uint64) error { return b.Write(id, ibv.Buffer{}, ibv.RemoteBuffer{}, 0) }
func (s *side) wrote(id uint64) ibv.WC   { return ibv.WC{ID: id, QP: s.QP, Op: ibv.OpWrite} }

// failureEndsBatch ignores errors, which must not leave a gap in what is sent.
func failureEndsBatch(e *env) {
	a, _ := e.pair(ibv.QPConfig{SendDepth: 4})
	for cause, third := range map[error]ibv.Buffer{ibv.ErrBadBuffer: a.mr.Slice(1, 0), ibv.ErrQueueFull: {}} {
		n, err := a.Batch(func(b ibv.Batch) error {
			_, _, _ = write(b, 0), write(b, 1), b.Write(2, third, ibv.RemoteBuffer{}, 0)
			_, _ = write(b, 3), write(b, 4)
			e.refused(write(b, 5), os.ErrInvalid, "has failed")
			return nil
		})
		e.refused(err, cause)
		require.Equal(e, map[error]int{ibv.ErrBadBuffer: 2, ibv.ErrQueueFull: 4}[cause], n)
		for id := range uint64(n) {
			e.expect(a.SendCQ(), a.wrote(id))
		}
	}
	a.ping()
}

func bodyFails(e *env) {
	a, _ := e.rc()
	own := errors.New("the body's own")
	n, err := a.Batch(func(b ibv.Batch) error { return errors.Join(write(b, 1), own) })
	require.ErrorIs(e, err, own)
	require.Equal(e, 1, n)
	require.PanicsWithValue(e, own, func() {
		_, _ = a.Batch(func(b ibv.Batch) error {
			check(write(b, 2))
			panic(own)
		})
	})
	e.expect(a.SendCQ(), a.wrote(1), a.wrote(2))
	require.Zero(e, must(a.Batch(func(ibv.Batch) error { return nil })))
	a.ping()
}

func batchAfterItsEnd(e *env) {
	a, _ := e.rc()
	var kept ibv.Batch
	must(a.Batch(func(b ibv.Batch) error { kept = b; return nil }))
	e.refused(write(kept, 1), os.ErrInvalid, "has ended")
	require.Equal(e, 1, must(a.Batch(func(b ibv.Batch) error {
		e.refused(write(kept, 2), os.ErrInvalid, "has ended")
		return write(b, 3)
	})))
	e.expect(a.SendCQ(), a.wrote(3))
	a.ping()
}

// longBatch has more requests than some adapters take with one doorbell.
func longBatch(e *env) {
	const count = 600
	a, b := e.pair(ibv.QPConfig{SendDepth: count, RecvDepth: count})
	require.Equal(e, count, must(b.RecvSlots(0, b.buf(0, count), 1)))
	fill(a.mr.Bytes(), 1)
	require.Equal(e, count, must(a.Batch(func(batch ibv.Batch) error {
		for i := range count {
			check(batch.Send(uint64(i), a.buf(i, 1), 0))
		}
		return nil
	})))
	for id := range uint64(count) {
		e.expect(a.SendCQ(), ibv.WC{ID: id, QP: a.QP, Len: 1})
		b.received(ibv.WC{ID: id, Len: 1})
	}
	e.holds(b.mr.Bytes(), pattern(count, 1))
}

// inlineReuse changes an inline buffer before the doorbell.
func inlineReuse(e *env) {
	a, b := e.pair(ibv.QPConfig{MaxInline: e.maxInline()})
	must(b.RecvSlots(0, b.buf(0, 3*16), 16))
	must(a.Batch(func(batch ibv.Batch) error {
		for i := range 3 {
			fill(a.buf(0, 16).Bytes(), i)
			check(batch.Send(0, a.buf(0, 16), ibv.SendInline))
		}
		return nil
	}))
	e.take(b.RecvCQ(), 3)
	e.holds(b.mr.Bytes(), slices.Concat(pattern(16, 0), pattern(16, 1), pattern(16, 2)))
}

// interrupted runs a batch, and stop beside it until a request is refused. All requests
// wait behind the first, for which there is no receive.
func (e *env) interrupted(a *side, stop func()) (n int, err error) {
	var join func()
	n, err = a.Batch(func(b ibv.Batch) error {
		check(b.Send(0, a.buf(0, 1), 0))
		join = e.spawn(stop)
		// The gates shut together, and the receive queue's can be tried without end.
		e.eventually("the gate shuts", func() bool { return !errors.Is(a.Recv(0, a.mr.Slice(1, 0)), ibv.ErrBadBuffer) })
		return write(b, 1)
	})
	join()
	return n, err
}

func drainedBatch(e *env) {
	a, _ := e.rc()
	n, err := e.interrupted(a, func() {
		e.drainWhile(a, func() { e.expect(a.SendCQ(), ibv.WC{QP: a.QP, Len: 1, Status: ibv.StatusFlushed}) })
	})
	e.refused(err, ibv.ErrState, "drained")
	require.Equal(e, 1, n)
}

func closedBatch(e *env) {
	a, _ := e.rc()
	n, err := e.interrupted(a, func() { check(a.Close()) })
	e.refused(err, os.ErrClosed)
	require.Equal(e, 1, n)
}

const slotDepth = 40

func slots(e *env, q forms.Receiver, sender *side) {
	const size = 24
	to := sender.peer
	for _, bad := range []int{0, -1, 101} {
		e.refused(errorOf(q.RecvSlots(0, to.buf(0, 100), bad)), os.ErrInvalid, "size of a slot")
	}
	require.Equal(e, 17, must(q.RecvSlots(100, to.buf(0, 18*size-1), size)))
	n, err := q.RecvSlots(117, to.buf(17*size, slotDepth*size), size)
	e.refused(err, ibv.ErrQueueFull)
	require.Equal(e, slotDepth-17, n)
	fill(sender.mr.Bytes(), 1)
	for i := range slotDepth {
		sender.do(ibv.SendWR{Buf: sender.buf(i*size, size)})
		to.received(ibv.WC{ID: uint64(100 + i), Len: size})
	}
	e.holds(to.mr.Bytes(), pattern(slotDepth*size, 1))
}

// countDuringReset has lists refused while a reset rewinds the queue.
func countDuringReset(e *env) {
	s := e.side(ibv.QPConfig{SendDepth: 4})
	wrs := make([]ibv.SendWR, 2)
	var done atomic.Bool
	e.together(func() {
		for !done.Load() && e.ctx.Err() == nil {
			if n, err := s.QP.PostSend(wrs); n > len(wrs) {
				require.Failf(e, "a post miscounts", "%d of %d, with the error %v", n, len(wrs), err)
			}
		}
	}, func() {
		defer done.Store(true)
		for range 100 {
			check(s.Connect(must(s.Endpoint()), patient))
			_ = s.Send(0, ibv.Buffer{}) // unless the other has filled the queue
			check(s.Reset())
		}
	})
}

package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/forms"
	"github.com/goibv/goibv/internal/test/testenv"
)

const (
	ledgerDepth = 256
	ledgerBatch = 48
	streamShift = 32 // an id is a stream's index, and a request's number in it
)

// ending is how a round of the ledger stops. It comes while requests are being posted.
type ending uint8

const (
	byDrain ending = iota
	byReset
	byClose
	byFailure // and then Drain
	byLoss
	endings
)

// stream is the requests of one poster, which are numbered from 0.
type stream struct {
	index    int
	qp       *ibv.QP // nil for an SRQ's
	receives bool
	stride   int // one in so many is signalled
	accepted int
	seen     []atomic.Bool
}

func (s *stream) signalled(n int) bool { return (n+1)%s.stride == 0 }

// ledger is one round of traffic at full speed. Unlike stress it looks at no payload,
// and only accounts for each request that a post accepted.
type ledger struct {
	*env
	r       *rand.Rand
	mem     *ibv.MR
	srq     *ibv.SRQ
	cqs     []*ibv.CQ
	qps     []*ibv.QP
	streams []*stream
	posters []func(context.Context, *rand.Rand)

	posted atomic.Int64
	ending atomic.Bool
}

// ledgerRequests makes the long form pass 10⁸ over all simulated targets.
func (e *env) ledgerRequests() (total, round int) {
	switch {
	case e.Model == "":
		return 4000, 1000
	case testenv.Long():
		return 5_000_000, 40_000
	}
	return 20_000, 4000
}

func ledgerRounds(e *env) {
	total, most := e.ledgerRequests()
	r, kinds := rand.New(rand.NewPCG(testenv.Seed(e.t), 3)), endings
	if e.Model == "" {
		kinds = byFailure
	}
	requests, rounds := 0, 0
	for ; requests < total || rounds < 2*int(kinds); rounds++ {
		l := &ledger{env: e, r: r}
		l.build(most, e.has(SRQ) && rounds/int(kinds)%2 == 0)
		requests += l.run(ending(rounds%int(kinds)), int64(r.IntN(most)))
	}
	e.t.Logf("%d requests in %d rounds", requests, rounds)
}

func (l *ledger) build(most int, withSRQ bool) {
	links := 1 + l.r.IntN(3)
	l.mem = l.alloc(ledgerBatch * 8)
	for range 1 + l.r.IntN(2) {
		l.cqs = append(l.cqs, l.cq(ibv.CQConfig{Entries: 2*links*ledgerDepth + 1}))
	}
	if withSRQ {
		l.srq = l.env.srq(ibv.SRQConfig{Depth: ledgerDepth})
		l.addReceives(l.srq, nil, most)
	}
	anyCQ := func() *ibv.CQ { return l.cqs[l.r.IntN(len(l.cqs))] }
	for range links {
		a := l.qp(ibv.QPConfig{SendCQ: anyCQ(), SendDepth: ledgerDepth, RecvDepth: 1})
		b := l.qp(ibv.QPConfig{SendCQ: anyCQ(), RecvCQ: anyCQ(), SRQ: l.srq, SendDepth: 1, RecvDepth: ledgerDepth})
		l.qps = append(l.qps, a, b)
		l.addSends(a, l.link(a, b), most)
		if !withSRQ {
			l.addReceives(b, b, most)
		}
	}
}

// addStreams gives a queue its posters. post makes count requests from the given id on.
func (l *ledger) addStreams(model stream, most int, post func(s *stream, id uint64, count int, r *rand.Rand) (int, error)) {
	for range l.callers() {
		s := &stream{qp: model.qp, receives: model.receives, stride: model.stride}
		s.index, s.seen = len(l.streams), make([]atomic.Bool, most)
		l.streams = append(l.streams, s)
		l.posters = append(l.posters, func(ctx context.Context, r *rand.Rand) {
			for ctx.Err() == nil && s.accepted < most {
				count := min(1+r.IntN(ledgerBatch), most-s.accepted)
				n, err := post(s, uint64(s.index)<<streamShift|uint64(s.accepted), count, r)
				if n < 0 || n > count || (n == count) != (err == nil) {
					require.Failf(l, "a post miscounts", "%d of %d, with the error %v", n, count, err)
				}
				s.accepted += n
				l.posted.Add(int64(n))
				if errors.Is(err, ibv.ErrQueueFull) {
					runtime.Gosched()
				} else if err != nil {
					require.True(l, l.ending.Load(), "%v", err)
					return
				}
			}
		})
	}
}

// link joins two QPs, and gives the Dest for a's requests if they need one.
func (l *ledger) link(a, b *ibv.QP) ibv.Dest {
	if !l.EFA {
		l.connect(a, b)
		return ibv.Dest{}
	}
	from, _ := join(&side{QP: a, e: l.env}, &side{QP: b, e: l.env}, patient)
	return from.dest
}

func (l *ledger) addSends(qp *ibv.QP, dest ibv.Dest, most int) {
	ops := []ibv.Op{ibv.OpSend, ibv.OpWrite}
	if l.IWARP { // where a send that came before its receive would end the connection
		ops[0] = ibv.OpRead
	}
	stride := 1 << l.r.IntN(5)
	if l.EFA {
		ops[1], stride = ibv.OpRead, 1
	}
	l.addStreams(stream{qp: qp, stride: stride}, most, func(s *stream, id uint64, count int, r *rand.Rand) (int, error) {
		wrs := make([]ibv.SendWR, count)
		for i := range wrs {
			wr := &wrs[i]
			wr.ID, wr.Op, wr.Buf, wr.Dest = id+uint64(i), ops[r.IntN(2)], l.mem.Slice(0, 8), dest
			if wr.Remote = l.mem.Remote(); !s.signalled(s.accepted + i) {
				wr.Flags = ibv.SendUnsignalled
			}
		}
		return forms.Form(r.IntN(int(forms.Count))).Send(qp, wrs)
	})
}

func (l *ledger) addReceives(q forms.Receiver, qp *ibv.QP, most int) {
	l.addStreams(stream{qp: qp, receives: true, stride: 1}, most, func(_ *stream, id uint64, count int, r *rand.Rand) (int, error) {
		form := forms.Form(r.IntN(int(forms.Count) + 1))
		if form == forms.Count {
			return q.RecvSlots(id, l.mem.Slice(0, 8*count), 8)
		}
		wrs := make([]ibv.RecvWR, count)
		for i := range wrs {
			wrs[i].ID, wrs[i].Buf = id+uint64(i), l.mem.Slice(0, 8)
		}
		return form.Recv(q, wrs)
	})
}

// enter notes that a request has come back.
func (l *ledger) enter(id uint64) (s *stream, n int) {
	if index := id >> streamShift; index < uint64(len(l.streams)) {
		s, n = l.streams[index], int(uint32(id))
	}
	if s == nil || n >= len(s.seen) || s.seen[n].Swap(true) {
		require.Failf(l, "a request came back twice, or was never made", "id %#x", id)
	}
	return s, n
}

func (l *ledger) enterAll(wcs []ibv.WC) {
	for _, wc := range wcs {
		s, n := l.enter(wc.ID)
		good := wc.Status == ibv.StatusSuccess
		if good && !s.signalled(n) || !good && !l.ending.Load() || s.qp != nil && wc.QP != s.qp || wc.Op.IsRecv() != s.receives {
			require.Fail(l, "a wrong completion", describe(wc))
		}
	}
}

// poller ends with ctx, or with the device.
func (l *ledger) poller(ctx context.Context, cq *ibv.CQ, r *rand.Rand) {
	for all := make([]ibv.WC, 64); ctx.Err() == nil; {
		wcs := all[:1+r.IntN(len(all))]
		n, err := l.pollOnce(cq, wcs, r.IntN(2) == 0)
		if n == 0 && err == nil {
			n, err = cq.Wait(ctx, wcs)
		}
		l.enterAll(wcs[:n])
		if errors.Is(err, ibv.ErrDeviceLost) && l.ending.Load() {
			return
		} else if !errors.Is(err, context.Canceled) {
			check(err)
		}
	}
}

// start runs each function until it returns. stop asks them to, if told to, and waits.
func (l *ledger) start(runs []func(context.Context, *rand.Rand)) (stop func(ask bool)) {
	ctx, cancel := context.WithCancel(l.ctx)
	var joins []func()
	for _, run := range runs {
		r := rand.New(rand.NewPCG(l.r.Uint64(), 0))
		joins = append(joins, l.spawn(func() { run(ctx, r) }))
	}
	return func(ask bool) {
		defer cancel()
		if ask {
			cancel()
		}
		for _, join := range joins {
			join()
		}
	}
}

// run ends the round after so many requests, audits it, and counts them all.
func (l *ledger) run(end ending, after int64) (requests int) {
	var pollers []func(context.Context, *rand.Rand)
	for _, cq := range l.cqs {
		for range l.callers() {
			pollers = append(pollers, func(ctx context.Context, r *rand.Rand) { l.poller(ctx, cq, r) })
		}
	}
	stopPollers, stopPosters := l.start(pollers), l.start(l.posters)
	l.eventually("requests are posted", func() bool { return l.posted.Load() >= after })
	l.ending.Store(true)
	l.r.Shuffle(len(l.qps), func(i, j int) { l.qps[i], l.qps[j] = l.qps[j], l.qps[i] })
	dropped := end == byReset || end == byClose
	if dropped && l.SingleOwner {
		stopPosters(true)
		stopPollers(true)
	}
	l.end(end)
	// Nothing that the pollers take after this counts, but for the SRQ's.
	stopPollers(end != byLoss)
	stopPosters(true)
	for _, s := range l.streams {
		if requests += s.accepted; s.qp != nil {
			l.audit(s, !dropped)
		}
	}
	if l.srq != nil {
		l.auditSRQ(end)
	}
	check(l.dev.Close())
	if end == byLoss {
		l.restore()
	}
	l.reopen()
	return requests
}

func (l *ledger) end(how ending) {
	switch how {
	case byLoss:
		l.kill()
		return
	case byFailure:
		l.failNext()
		defer l.failNone()
	}
	for _, qp := range l.qps {
		switch how {
		case byDrain, byFailure:
			check(qp.Drain(l.soon()))
		case byClose:
			check(qp.Close())
		default:
			if err := qp.Reset(); !errors.Is(err, errors.ErrUnsupported) {
				check(err)
			}
		}
	}
}

// audit checks that only accepted requests came back, and if whole, that all did that must.
func (l *ledger) audit(s *stream, whole bool) {
	for n := range s.seen {
		switch seen := s.seen[n].Load(); {
		case seen && n >= s.accepted:
			require.Failf(l, "a refused request came back", "number %d, and %d were accepted", n, s.accepted)
		case !seen && n < s.accepted && whole && s.signalled(n):
			require.Failf(l, "a request is lost", "number %d of %d; receives %t, of an SRQ %t", n, s.accepted, s.receives, s.qp == nil)
		}
	}
}

// auditSRQ finds each receive in a CQ or in the SRQ, however the round ended.
func (l *ledger) auditSRQ(end ending) {
	for _, id := range must(l.srq.Reclaim()) {
		l.enter(id)
	}
	require.Empty(l, must(l.srq.Reclaim()))
	wcs := make([]ibv.WC, 64)
	for _, cq := range l.cqs {
		for n := len(wcs); n == len(wcs) && end != byLoss; l.enterAll(wcs[:n]) {
			n = must(cq.Poll(wcs))
		}
	}
	for _, s := range l.streams {
		if s.qp == nil {
			l.audit(s, true)
		}
	}
}

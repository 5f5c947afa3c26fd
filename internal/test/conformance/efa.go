package conformance

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/rdmacore"
)

// notOnEFA has the cases that assume what SRD does not give, by that assumption.
var notOnEFA = map[string]string{
	"unsignalled requests": `work/unsignalled_RC work/unsignalled_UD work/read work/read_inline_recv work/fence work/index_wrap
		status/error_after_unsignalled status/unsignalled_error memory/closed_before_polling_read state/drain_needs_poller`,
	"order":                  "batch/long batch/inline_reuse cq/batches cq/exactly_full cq/many_QPs",
	"four buffers":           "work/full_queues_RC work/full_queues_UD work/mixed_RC work/mixed_UD work/mixed_inline_recv",
	"inline writes":          "memory/iova",
	"a GRH":                  "datagram/reply helper/reply_dest helper/many_senders",
	"posts to a stopped QP":  "status/flush_later_sends status/flush_later_receives",
	"an MTU or GIDs to vary": "adapter/two_adapters adapter/GID_table",
	"that a failure stops a QP": `status/bad_lkey_RC status/bad_receive_lkey status/bad_remote_write status/bad_remote_read
		status/short_receive status/error_flushes_both_CQs event/access_error`,
	"a connection, or its statuses": `batch/same_errors status/forbidden_by_QP status/RNR_exceeded status/late_receive status/retry_exceeded
		cq/forced_cgo limit/attributes process/allocations adapter/statuses adapter/failing_commands helper/plain_bytes helper/stats stress/all`,
}

// withWrites has the cases that libefa can serve only from release 46 on.
const withWrites = `work/write_RC batch/after_its_end batch/body_fails batch/failure_ends_it cq/notify_rounds
	limit/three_errors memory/read_only_mapping`

func takenOnEFA(name string) bool {
	for _, names := range notOnEFA {
		if slices.Contains(strings.Fields(names), name) {
			return false
		}
	}
	if name == "cq/overrun" { // the model tells by the CQ's doorbell
		return !rdmacore.Before(60)
	}
	return !rdmacore.Before(46) || !slices.Contains(strings.Fields(withWrites), name)
}

// efaCases take the place of those that assume order, a GRH, or that a failure stops a QP.
func efaCases() []testCase {
	cases := slices.Concat(
		each("any_order", anyOrder, []ibv.Transport{ibv.RC, ibv.UD}),
		each("reply", numberedReply, []ibv.Transport{ibv.RC, ibv.UD}),
		[]testCase{test("failures", harmlessFailures), test("index_wrap", indexWrapInAnyOrder).when(simulated)},
	)
	for i := range cases {
		cases[i].only |= efa
	}
	return cases
}

// anyOrder fills queues and CQs of one size to the brim with requests of every shape.
func anyOrder(e *env, tr ibv.Transport) {
	const depth, rounds, slot = 16, 40, 128
	end := func() *side {
		return e.side(ibv.QPConfig{
			Transport: tr, SendCQ: e.cq(ibv.CQConfig{Entries: depth}), RecvCQ: e.cq(ibv.CQConfig{Entries: depth}),
			SendDepth: depth, RecvDepth: depth, MaxSendSGE: 2, MaxRecvSGE: 2, MaxInline: e.maxInline(),
		})
	}
	a, b := join(end(), end(), patient)
	ops := []ibv.Op{ibv.OpSendImm}
	if tr != ibv.UD {
		ops = e.usable(ibv.OpSendImm, ibv.OpSendImm, ibv.OpRead, ibv.OpWrite)
	}
	r := rand.New(rand.NewPCG(1, 2))
	halves := func(buf ibv.Buffer) (ibv.Buffer, []ibv.Buffer) {
		at := r.IntN(buf.Len() + 1)
		return buf.Slice(0, at), []ibv.Buffer{buf.Slice(at, buf.Len())}
	}
	for round := range rounds {
		fill(a.mr.Bytes(), round)
		fill(b.mr.Bytes(), round+1)
		wrs, near, inbox := make([]ibv.SendWR, depth), make([]ibv.Buffer, depth), []ibv.RecvWR(nil)
		for i := range wrs {
			near[i] = a.buf(i*slot, r.IntN(64))
			wr := ibv.SendWR{ID: uint64(i), Op: ops[r.IntN(len(ops))], Imm: uint32(i), Buf: near[i], Remote: b.buf((depth+i)*slot, slot).Remote()}
			if wr.Op == ibv.OpSendImm {
				in := ibv.RecvWR{ID: uint64(len(inbox))}
				in.Buf, in.More = halves(b.buf(len(inbox)*slot, slot))
				if wr.Buf, wr.More = halves(wr.Buf); near[i].Len() <= e.maxInline() && r.IntN(2) == 0 {
					wr.Flags = ibv.SendInline
				}
				inbox = append(inbox, in)
			}
			wrs[i] = wr
		}
		must(b.PostRecv(inbox))
		a.post(wrs...)
		e.refused(a.SendTo(0, near[0], a.dest, 0), ibv.ErrQueueFull)
		for i, wr := range wrs {
			if e.expect(a.SendCQ(), a.done(wr, ibv.StatusSuccess)); wr.Op != ibv.OpSendImm {
				e.holds(b.buf((depth+i)*slot, near[i].Len()).Bytes(), near[i].Bytes())
			}
		}
		arrived := map[uint32]bool{}
		for _, in := range inbox {
			wc := e.nextFor(b.RecvCQ(), ibv.WC{ID: in.ID, QP: b.QP, Op: ibv.OpRecv})
			check(wc.Err())
			arrived[wc.Imm] = true
			e.holds(b.buf(int(wc.ID)*slot, int(wc.Len)).Bytes()[b.head:], near[wc.Imm].Bytes())
		}
		require.Len(e, arrived, len(inbox))
	}
	e.quiet(a.SendCQ(), b.RecvCQ())
}

// indexWrapInAnyOrder takes the queues past the 16 bits that the adapter counts in.
func indexWrapInAnyOrder(e *env) {
	const batch = 250
	a, b := e.pair(ibv.QPConfig{SendDepth: batch, RecvDepth: batch})
	out, in := make([]ibv.SendWR, batch), make([]ibv.RecvWR, batch)
	for first := uint64(0); first < 1<<16+batch; first += batch {
		for i := range out {
			out[i].ID, in[i].ID = first+uint64(i), first+uint64(i)
		}
		must(b.PostRecv(in))
		a.post(out...)
		for _, cq := range []*ibv.CQ{a.SendCQ(), b.RecvCQ()} {
			var seen [batch]bool
			for _, wc := range e.take(cq, batch) {
				check(wc.Err())
				seen[wc.ID-first] = true
			}
			require.False(e, slices.Contains(seen[:], false))
		}
	}
}

// numberedReply answers by the address handle that the completion names.
func numberedReply(e *env, tr ibv.Transport) {
	a, b := e.pair(ibv.QPConfig{Transport: tr})
	check(b.Recv(1, b.buf(0, 64)))
	a.do(ibv.SendWR{})
	wc := b.received(ibv.WC{ID: 1})
	require.Equal(e, must(a.Endpoint()).GID, must(wc.ReplyAddress(nil)).GID)
	b.dest = must(wc.ReplyDest(nil))
	b.tell()
}

func harmlessFailures(e *env) {
	a, b := e.rc()
	closed := e.alloc(page)
	gone := closed.Remote()
	check(closed.Close())
	a.post(ibv.SendWR{Op: ibv.OpRead, Buf: a.buf(0, 8), Remote: gone})
	require.EqualValues(e, 7, e.next(a.SendCQ()).VendorErr, "a bad remote key, for which an old libefa has no status")
	a.fails(ibv.SendWR{ID: 2, Buf: a.buf(0, int(e.port().MaxMessage)+1)}, ibv.StatusLocalLength)
	require.EqualValues(e, 2, a.Stats().Send.Failed)
	require.Equal(e, []ibv.QPState{ibv.StateRTS, ibv.StateRTS}, []ibv.QPState{a.state(), b.state()})
	a.ping()
}

// createQP makes SRD of what would be RC on EFA.
func (e *env) createQP(cfg ibv.QPConfig) (*ibv.QP, error) {
	if !e.EFA || cfg.Transport != ibv.RC {
		return e.pd.CreateQP(cfg)
	}
	cfg.Transport = efadv.SRD
	return efadv.CreateQP(e.pd, cfg, efadv.QPOptions{})
}

// writes reports whether the target has them, as all but some EFAs do.
func (e *env) writes() bool { return !e.EFA || must(efadv.QueryCapabilities(e.dev)).Writes }

func (s *side) isSRD() bool { return s.e.EFA && s.head == 0 }

// Send and Batch hide the QP's, so that on SRD they name the peer.
func (s *side) Send(id uint64, buf ibv.Buffer) error {
	if s.isSRD() {
		return s.SendTo(id, buf, s.dest, 0)
	}
	return s.QP.Send(id, buf)
}

func (s *side) Batch(body func(ibv.Batch) error) (int, error) {
	if s.isSRD() && body != nil {
		return s.QP.Batch(func(b ibv.Batch) error { return body(b.To(s.dest)) })
	}
	return s.QP.Batch(body)
}

// nextFor gives the completion to compare with want. That is the next one, except on
// EFA, where it is the one of want's request, and others that come first are kept.
func (e *env) nextFor(cq *ibv.CQ, want ibv.WC) ibv.WC {
	if !e.EFA {
		return e.next(cq)
	}
	for {
		e.mu.Lock()
		at := slices.IndexFunc(e.early, func(wc ibv.WC) bool {
			return wc.ID == want.ID && wc.QP == want.QP && wc.Op.IsRecv() == want.Op.IsRecv()
		})
		if at >= 0 {
			defer e.mu.Unlock()
			wc := e.early[at]
			e.early = slices.Delete(e.early, at, at+1)
			return wc
		}
		e.mu.Unlock()
		wc := e.next(cq)
		e.mu.Lock()
		e.early = append(e.early, wc)
		e.mu.Unlock()
	}
}

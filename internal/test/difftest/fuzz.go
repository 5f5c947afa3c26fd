//go:build linux && cgo && amd64

package difftest

import (
	"bytes"
	"crypto/subtle"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/sim"
)

// mostInjected is the most CQEs of one input. Either CQ has room for them.
const mostInjected = 12

type sample struct {
	cq  int
	raw []byte
}

// Fuzz is the body of a decoder's fuzz target.
//
// It posts requests on every kind of queue, and keeps the CQEs that the adapter
// answers with. An input is a list of records: a byte that picks one of those, and
// a mask to XOR it with. They are injected in place of the real ones. Whatever
// they hold, polling must end, its only error must be [ibv.ErrBadCompletion], no
// request may complete twice or on another QP, and the view must agree with Poll.
func Fuzz(f *testing.F, target Target) {
	memory := make([]byte, memorySize)
	samples := harvest(f, target, memory)
	size := len(samples[0].raw)
	var whole, damaged []byte
	for i := range samples {
		record := append([]byte{byte(i)}, make([]byte, size)...)
		whole = append(whole, record...)
		if at := i % min(size, 16); target.EFA { // whose control fields come first
			record[1+at] = 0xff >> (i / 16 % 8)
		} else {
			record[size-at] = 0xff >> (i / 16 % 8)
		}
		damaged = append(damaged, record...)
	}
	for seed := range slices.Chunk(slices.Concat(whole, damaged), mostInjected*(1+size)) {
		f.Add(seed)
	}
	target.Config.Bench = true // no doorbell matters from here on, and trapping is slow
	f.Fuzz(func(t *testing.T, input []byte) {
		run := func(poll func(*ibv.CQ, []ibv.WC) (int, error)) []Completion {
			w, owners := loadedWorld(t, target, memory)
			defer w.close() //nolint:errcheck // to the adapter, answers to CQEs that it never wrote are violations
			for record := range slices.Chunk(input[:min(len(input), mostInjected*(1+size))], 1+size) {
				s := samples[int(record[0])%len(samples)]
				raw := bytes.Clone(s.raw)
				subtle.XORBytes(raw, raw, record[1:])
				require.NoError(t, w.adapter.InjectCQE(w.cqs[s.cq].num, raw))
			}
			return w.pollAll(poll, owners)
		}
		if polled := run((*ibv.CQ).Poll); target.View != nil {
			require.Equal(t, polled, run(target.View), "the view differs from Poll")
		}
	})
}

// loadedWorld has requests outstanding on every queue. It gives the QP that posted each.
func loadedWorld(t testing.TB, target Target, memory []byte) (*world, map[uint64]*ibv.QP) {
	const inlineRecvRound = 2
	w, owners := newWorld(t, target, true, memory, 0, inlineRecvRound), map[uint64]*ibv.QP{}
	for _, e := range w.ends {
		for _, post := range []func(*end) string{w.receive, w.receive, w.send, w.send, w.send} {
			id := w.lastID
			for post(e); id < w.lastID; id++ {
				owners[id+1] = e.QP
			}
		}
	}
	return w, owners
}

// harvest gives the CQEs of a loaded world that works, fails once, and is stopped.
func harvest(t testing.TB, target Target, memory []byte) (samples []sample) {
	w, owners := loadedWorld(t, target, memory)
	w.adapter.FailNext(sim.StatusRemoteAccess)
	w.adapter.Step()
	for _, e := range w.ends {
		require.NoError(t, e.Modify(ibv.QPAttr{State: ibv.StateError}, ibv.AttrState))
	}
	w.adapter.Step()
	for _, e := range w.adapter.TakeTrace() {
		if e.Kind == sim.TraceCQE {
			samples = append(samples, sample{slices.IndexFunc(w.cqs[:], func(cq queue) bool { return cq.num == e.Queue }), e.Data})
		}
	}
	require.NotEmpty(t, w.pollAll((*ibv.CQ).Poll, owners))
	require.NoError(t, w.close())
	return samples
}

func (w *world) pollAll(poll func(*ibv.CQ, []ibv.WC) (int, error), owners map[uint64]*ibv.QP) (all []Completion) {
	wcs := make([]ibv.WC, 3)
	for _, cq := range w.cqs {
		for errs := 0; ; {
			n, err := poll(cq.CQ, wcs)
			for _, wc := range wcs[:n] {
				owner := owners[wc.ID]
				require.NotNil(w.t, owner, "request %d was not posted, or has completed before", wc.ID)
				if shared := wc.Op.IsRecv() && owner.Config().SRQ != nil; !shared {
					require.Same(w.t, owner, wc.QP, "the QP of request %d", wc.ID)
				}
				delete(owners, wc.ID)
			}
			all = append(all, completions(wcs[:n])...)
			if err != nil {
				errs++
				require.ErrorIs(w.t, err, ibv.ErrBadCompletion)
				require.LessOrEqual(w.t, errs, mostInjected, "a bad CQE is not consumed")
			} else if n < len(wcs) {
				break
			}
		}
	}
	return all
}

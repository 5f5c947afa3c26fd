//go:build linux && cgo && amd64

package bench

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibvsim"
)

// least counts again, a few times, while it gets more than want: the process's
// counters include what other goroutines do.
func least(want int, count func() int) int {
	got := count()
	for tries := 0; got > want && tries < 5; tries++ {
		got = count()
	}
	return got
}

// small is the op with fewer requests and QPs.
func small(o Op) Op {
	o.count, o.qps = 3*batchSize, min(o.qps, 10)
	if o.sparse {
		o.count = batchSize * batchSize
	}
	return o
}

// calls is the number of verbs in a round.
func (r *rig) calls() int {
	if r.timed == stepEmpty {
		return r.count
	}
	const lastPoll = 1
	return r.sets()*(r.receives/r.batchOf(stepRecv)+r.count/r.batchOf(stepSend)+r.completions/r.batchOf(stepPoll)) + lastPoll
}

// TestRounds checks that every path does the work that it is timed for, that
// none allocates, and how many cgo calls each makes.
func TestRounds(t *testing.T) {
	for _, model := range Models {
		for _, p := range Paths {
			t.Run(fmt.Sprintf("%s/%s", model, p), func(t *testing.T) {
				h, err := open(cleanup(t), model, p)
				if errors.Is(err, errLeftOut) {
					t.Skip(err)
				}
				require.NoError(t, err)
				for _, o := range slices.Concat(Matrix, Further) {
					if o.Has(model, p) {
						t.Run(o.Name, func(t *testing.T) { checkRounds(t, h, small(o)) })
					}
				}
			})
		}
	}
}

func checkRounds(t *testing.T, h *host, o Op) {
	rigs, err := h.rigs(cleanup(t), o)
	if errors.Is(err, errLeftOut) {
		t.Skip(err)
	}
	require.NoError(t, err)
	for _, r := range rigs {
		round := func() {
			if _, err := r.round(); err != nil {
				t.Fatal(err)
			}
		}
		assert.Zero(t, least(0, func() int { return int(testing.AllocsPerRun(1, round)) }), "allocations")
		if h.path == PathC || h.path == PathCOwner {
			continue
		}
		want := r.calls()
		if h.path.direct() {
			want = 0
		}
		assert.Equal(t, want, least(want, func() int {
			before := runtime.NumCgoCall()
			round()
			return int(runtime.NumCgoCall() - before)
		}), "cgo calls")
	}
}

func TestRoundNoticesWrongWork(t *testing.T) {
	for _, c := range []struct {
		op, want string
		spoil    func(*rig)
	}{
		{"write16", "wrong bytes", func(r *rig) { r.remote[3] = r.remote[4] }},
		{"send1", "add up to", func(r *rig) { r.local[3] = r.local[3].Slice(0, 100) }},
		{"poll16", "a call to poll failed", func(r *rig) { r.run = func() {} }},
	} {
		r := newRigs(t, ibvsim.MLX5, small(named(c.op)), PathDirect)[0]
		c.spoil(r)
		_, err := r.round()
		assert.ErrorContains(t, err, c.want)
	}
}

func TestMeasureTimesThePathsThatAnOpHas(t *testing.T) {
	cells, err := Measure(ibvsim.MLX5, small(named("view16")), Paths, 1)
	require.NoError(t, err)
	assert.Len(t, cells, 4)
	for _, p := range []Path{PathC, PathCOwner, PathDirect, PathOwner} {
		assert.Positive(t, cells[p].NS, p)
	}
}

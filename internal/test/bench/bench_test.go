//go:build linux && cgo && amd64

package bench

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/ibvsim"
)

// cleanup gives closers that run when the test ends.
func cleanup(t testing.TB) *closers {
	undo := new(closers)
	t.Cleanup(func() { assert.NoError(t, undo.close()) })
	return undo
}

func newRigs(t testing.TB, model ibvsim.Model, o Op, p Path) []*rig {
	undo := cleanup(t)
	h, err := open(undo, model, p)
	var rigs []*rig
	if err == nil {
		rigs, err = h.rigs(undo, o)
	}
	if errors.Is(err, errLeftOut) {
		t.Skip(err)
	}
	require.NoError(t, err)
	return rigs
}

func named(name string) Op {
	all := slices.Concat(Matrix, Further)
	return all[slices.IndexFunc(all, func(o Op) bool { return o.Name == name })]
}

// each runs a benchmark for every cell.
func each(b *testing.B, ops []Op, paths []Path, run func(*testing.B, []*rig)) {
	for _, model := range Models {
		for _, o := range ops {
			for _, p := range paths {
				if o.Has(model, p) {
					b.Run(fmt.Sprintf("adapter=%s/op=%s/path=%s", model, o.Name, p), func(b *testing.B) { run(b, newRigs(b, model, o, p)) })
				}
			}
		}
	}
}

// measure reports the median round of the fastest rig.
func measure(b *testing.B, rigs []*rig) {
	for _, r := range rigs {
		_, err := r.median(make([]float64, warmUp))
		require.NoError(b, err)
	}
	took, best := make([]float64, b.N/rigs[0].count+1), math.Inf(1)
	b.ResetTimer()
	for _, r := range rigs {
		ns, err := r.median(took)
		if err != nil {
			b.Fatal(err)
		}
		best = min(best, ns)
	}
	b.StopTimer()
	b.ReportMetric(best, "ns/op")
}

func BenchmarkHotPath(b *testing.B) { each(b, Matrix, Paths, measure) }

func BenchmarkFurther(b *testing.B) { each(b, Further, Paths, measure) }

// BenchmarkCold polls CQEs that another core has just written, as an adapter's
// arrive from outside this core's cache.
func BenchmarkCold(b *testing.B) {
	each(b, []Op{named("poll1"), named("poll16")}, []Path{PathC, PathOwner}, func(b *testing.B, rigs []*rig) {
		rigs[0].run = onOtherCore(b, rigs[0].run)
		measure(b, rigs)
	})
}

// onOtherCore pins the caller to one CPU, and gives a function that runs f on another.
func onOtherCore(b *testing.B, f func()) func() {
	var allowed unix.CPUSet
	require.NoError(b, unix.SchedGetaffinity(0, &allowed))
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	if len(cpus) < 2 {
		b.Skip("it takes two CPUs")
	}
	pin := func(cpu int) (undo func()) {
		runtime.LockOSThread()
		var set unix.CPUSet
		set.Set(cpu)
		assert.NoError(b, unix.SchedSetaffinity(0, &set))
		return func() {
			assert.NoError(b, unix.SchedSetaffinity(0, &allowed))
			runtime.UnlockOSThread()
		}
	}
	var (
		asked, stop atomic.Bool
		other       sync.WaitGroup
	)
	other.Go(func() {
		defer pin(cpus[1])()
		for !stop.Load() {
			if asked.Load() {
				f()
				asked.Store(false)
			}
		}
	})
	b.Cleanup(func() { stop.Store(true); other.Wait() })
	b.Cleanup(pin(cpus[0]))
	return func() {
		for asked.Store(true); asked.Load(); {
			continue
		}
	}
}

//go:build linux && cgo && amd64

package bench

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/goibv/goibv/ibvsim"
)

// round does the op's work once, checks it, and gives the ns for each request or
// completion of the timed step.
func (r *rig) round() (ns float64, err error) {
	do := func(s step, count int, loop func(batch int) uint64) (sum uint64) {
		batch := r.batchOf(s)
		for range r.sets() {
			start := time.Now()
			got := loop(batch)
			if s == r.timed {
				ns = float64(time.Since(start)) / float64(count)
			}
			if got == failed && err == nil {
				err = fmt.Errorf("a call to %s failed", [...]string{stepSend: "post", stepRecv: "post receives", stepPoll: "poll", stepEmpty: "poll"}[s])
			}
			sum += got
		}
		return sum
	}
	if r.timed == stepEmpty {
		do(stepEmpty, r.count, func(int) uint64 { return r.empty(r.count) })
		return ns, err
	}
	if r.receives > 0 {
		do(stepRecv, r.receives, func(batch int) uint64 { return r.recv(uint64(r.receives), batch) })
	}
	do(stepSend, r.count, r.sendAll)
	r.run()
	sum := do(stepPoll, r.completions, func(batch int) uint64 { return r.poll(r.completions, batch) })
	switch want := uint64(r.sets()) * r.sum; {
	case err != nil:
	case sum != want:
		err = fmt.Errorf("the completions add up to %d, not %d", sum, want)
	case r.empty(1) != 0:
		err = errors.New("there are too many completions")
	case !r.done():
		err = errors.New("the requests left the wrong bytes in memory")
	}
	return ns, err
}

func (r *rig) sendAll(batch int) (result uint64) {
	if r.qps == 1 || r.timed == stepSend {
		return r.send(0, uint64(r.count), batch)
	}
	// The simulator serves QPs in its own order, so it gets a few requests at a time.
	for id := uint64(0); id < uint64(r.count); id += batchSize {
		result |= r.send(id, id+batchSize, batch)
		r.run()
	}
	return result
}

// median does a round for each element of took, and gives their median.
func (r *rig) median(took []float64) (ns float64, err error) {
	for i := range took {
		if took[i], err = r.round(); err != nil {
			return 0, err
		}
	}
	slices.Sort(took)
	return took[len(took)/2], nil
}

// warmUp is enough rounds for every ring to wrap, and so to have all its pages.
const warmUp = 4

// Cell is the result for one path.
type Cell struct {
	// NS is the time for each request or completion, unless LeftOut says why there is none.
	NS      float64
	LeftOut string
}

// Measure times an op on those of the paths that it has, which take that many turns.
func Measure(model ibvsim.Model, o Op, paths []Path, turns int) (cells map[Path]Cell, err error) {
	var (
		undo closers
		all  []*rig
	)
	defer func() { err = errors.Join(err, undo.close()) }()
	fail := func(p Path, err error) error { return fmt.Errorf("%s on %s, path %s: %w", o.Name, model, p, err) }
	cells = make(map[Path]Cell)
	for _, p := range paths {
		if !o.Has(model, p) {
			continue
		}
		var rigs []*rig
		h, err := open(&undo, model, p)
		if err == nil {
			rigs, err = h.rigs(&undo, o)
		}
		if errors.Is(err, errLeftOut) {
			cells[p] = Cell{LeftOut: err.Error()}
		} else if err != nil {
			return nil, fail(p, err)
		}
		all = append(all, rigs...)
	}
	runtime.GC() // so that no collection of the setup's garbage runs beside a round
	// The median of a turn leaves out its first round, which brings the rings back into the cache.
	var took [5]float64
	for turn := -1; turn < turns; turn++ {
		for _, r := range all {
			ns, err := r.median(took[:])
			if err != nil {
				return nil, fail(r.path, err)
			}
			if best, ok := cells[r.path]; turn >= 0 && (!ok || ns < best.NS) {
				cells[r.path] = Cell{NS: ns}
			}
		}
	}
	return cells, nil
}

//go:build linux && cgo && amd64

package difftest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/test/testenv"
)

// Target is a driver and a model that it serves. The operations follow the model's features.
type Target struct {
	Model  string
	Config sim.Config // Trace and Isolated are set for you
	Driver ibv.Driver
	// View fills wcs as Poll would, through the driver's view: see [Viewer]. If it
	// is set, it makes a third of the driver's polls.
	View func(cq *ibv.CQ, wcs []ibv.WC) (int, error)

	// MaxInline is the most that a QP may ask for.
	MaxInline int
	// NoResize leaves out resizing, for a provider that has none.
	NoResize bool
	// Avoid leaves out what the cgo path refuses because of the provider's faults.
	Avoid providerqueue.Faults
	// NoLatePosts posts nothing to a QP that has stopped, for a provider that refuses.
	NoLatePosts bool
	// SoftFlush says that the driver and the provider flush stopped QPs themselves,
	// in an order of their own. The step that leaves something to flush then also
	// polls every CQ dry, and has the completions in order queue by queue.
	SoftFlush bool
	// Shape adjusts the random sizes of a QP, and of the SRQ, to ones for which both
	// sides make the same rings.
	Shape func(*ibv.QPConfig, *ibv.SRQConfig)
	// Addressed adds pairs of XRC and DC, and indirect keys. They are mlx5's.
	Addressed bool
	// EFA has pairs of SRD in place of the connected ones, and keeps to what that adapter takes.
	EFA bool
	// Ops is the number of operations: by default 20,000, or a million with GOIBV_LONG.
	Ops   int
	Allow []Difference
}

// Step is all that can be seen of one operation.
type Step struct {
	// Op describes the operation and its result.
	Op string
	// Trace has the WQEs that the adapter fetched and the doorbells that it got.
	Trace []sim.TraceEntry
	// Completions are those that a poll gave.
	Completions []Completion
	// Events counts each CQ's completion events so far.
	Events [cqCount]uint32
	// Memory is a checksum of all buffers.
	Memory uint32
	// Transports has each QP's by its number, with [Target.Addressed].
	Transports map[uint32]ibv.Transport
}

// Completion is a WC with its QP's number and transport in place of the pointer.
type Completion struct {
	ibv.WC
	Num       uint32
	Transport ibv.Transport
	// Silent marks, with [Target.SoftFlush], the failure of an unsignalled send.
	Silent bool
}

// Queue tells the work queues of all QPs apart.
func (c Completion) Queue() uint32 {
	if c.Op.IsRecv() {
		return c.Num<<1 | 1
	}
	return c.Num << 1
}

// Difference is one field in which the driver may differ from the provider.
type Difference struct {
	Field, Why string
	// Settle gets two steps that differ. If that field does, it checks that the
	// driver's value is the right one, makes the steps agree on it, and returns true.
	Settle func(t testing.TB, provider, driver *Step) bool
	// Sometimes excuses a difference that never shows, which otherwise fails the test.
	Sometimes bool
}

// InTrace makes a Settle function from one for each pair of entries of a kind.
func InTrace(kind sim.TraceKind, settle func(t testing.TB, provider, driver *sim.TraceEntry) bool) func(testing.TB, *Step, *Step) bool {
	return func(t testing.TB, provider, driver *Step) (found bool) {
		theirs, ours := provider.Entries(kind), driver.Entries(kind)
		for i := range min(len(theirs), len(ours)) {
			found = !sameEntry(*theirs[i], *ours[i]) && settle(t, theirs[i], ours[i]) || found
		}
		return found
	}
}

// InCompletions makes a Settle function from one for each pair of completions.
func InCompletions(settle func(t testing.TB, provider, driver *Completion) bool) func(testing.TB, *Step, *Step) bool {
	return func(t testing.TB, provider, driver *Step) (found bool) {
		theirs, ours := provider.Completions, driver.Completions
		for i := range min(len(theirs), len(ours)) {
			found = theirs[i] != ours[i] && settle(t, &theirs[i], &ours[i]) || found
		}
		return found
	}
}

// Entries lists the step's trace entries of one kind.
func (s *Step) Entries(kind sim.TraceKind) (entries []*sim.TraceEntry) {
	for i := range s.Trace {
		if s.Trace[i].Kind == kind {
			entries = append(entries, &s.Trace[i])
		}
	}
	return entries
}

func sameEntry(a, b sim.TraceEntry) bool {
	return a.Kind == b.Kind && a.Queue == b.Queue && a.Index == b.Index && bytes.Equal(a.Data, b.Data)
}

func (s *Step) equal(other *Step) bool {
	return s.Op == other.Op && s.Events == other.Events && s.Memory == other.Memory &&
		slices.Equal(s.Completions, other.Completions) && slices.EqualFunc(s.Trace, other.Trace, sameEntry)
}

var kindNames = map[sim.TraceKind]string{
	sim.TraceSend: "send WQE", sim.TraceRecv: "receive WQE", sim.TraceSRQ: "SRQ WQE", sim.TraceDoorbell: "doorbell",
}

// lines describes the step, with a line for each thing that is compared.
func (s *Step) lines() []string {
	lines := []string{s.Op}
	for _, e := range s.Trace {
		line := fmt.Sprintf("%s of queue %#x at %#x:", kindNames[e.Kind], e.Queue, e.Index)
		for part := range slices.Chunk(e.Data, 16) {
			line += fmt.Sprintf("\n  % x", part)
		}
		lines = append(lines, line)
	}
	for _, c := range s.Completions {
		lines = append(lines, fmt.Sprintf("%+v", c))
	}
	return append(lines, fmt.Sprintf("events %v, memory %08x", s.Events, s.Memory))
}

// firstDifference describes two steps that are not equal.
func firstDifference(provider, driver *Step) string {
	theirs, ours := provider.lines(), driver.lines()
	at := 0
	for theirs[at] == ours[at] {
		at++
	}
	return fmt.Sprintf("%s\n\nprovider: %s\ndriver:   %s", provider.Op, theirs[at], ours[at])
}

// rounds is the number of adapters, each with queues of other sizes, that share the operations.
const rounds = 8

// Run compares the driver with the provider. GOIBV_SEED picks other operations.
func Run(t *testing.T, target Target) {
	if target.Ops == 0 {
		if target.Ops = 20_000; testenv.Long() {
			target.Ops = 1_000_000
		}
	}
	if testing.Short() {
		target.Ops = min(target.Ops, 4000)
	}
	seed := testenv.Seed(t)
	memory, seen := make([]byte, memorySize), map[string]int{}
	var wanted []string
	for round := range uint64(rounds) {
		steps := make([]Step, target.Ops/rounds)
		w := newWorld(t, target, false, memory, seed, round)
		for i := range steps {
			steps[i] = w.step()
		}
		require.NoError(t, w.close(), "the provider broke the adapter's rules")

		w = newWorld(t, target, true, memory, seed, round)
		for i := range steps {
			theirs, ours := &steps[i], w.step()
			ours.count(seen)
			if !target.settle(t, theirs, &ours, seen) {
				var before []string
				for _, s := range steps[max(i-12, 0):i] {
					before = append(before, s.Op)
				}
				t.Fatalf("seed %d, round %d, step %d:\n%s\n%s\nviolations: %v",
					seed, round, i, strings.Join(before, "\n"), firstDifference(theirs, &ours), w.close())
			}
		}
		require.NoError(t, w.close(), "the driver broke the adapter's rules")
		wanted = w.wanted()
	}
	for _, d := range target.Allow {
		if require.NotEmpty(t, d.Why, d.Field); !d.Sometimes {
			wanted = append(wanted, "allowed "+d.Field)
		}
	}
	for _, what := range wanted {
		assert.NotZero(t, seen[what], "the run saw no %s", what)
	}
	t.Logf("%d operations: %v", target.Ops, seen)
}

// settle applies the allowed differences, and reports whether the steps then agree.
func (target Target) settle(t *testing.T, theirs, ours *Step, seen map[string]int) bool {
	for _, d := range target.Allow {
		if !theirs.equal(ours) && d.Settle(t, theirs, ours) {
			seen["allowed "+d.Field]++
		}
	}
	return theirs.equal(ours)
}

func (s *Step) count(seen map[string]int) {
	for _, e := range s.Trace {
		seen[kindNames[e.Kind]]++
	}
	for _, c := range s.Completions {
		if c.Status == ibv.StatusSuccess {
			seen[c.Op.String()]++
		} else {
			seen[c.Status.String()]++
		}
	}
	seen["event"] = max(seen["event"], int(s.Events[0]))
}

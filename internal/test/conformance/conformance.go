// Package conformance is one suite over the public API of package ibv. It runs
// unchanged on every device and data path: a [Target] says which.
//
// Soft-RoCE shows that the suite expects the right things, a vendor's C provider
// on a simulated adapter shows that the simulator speaks the real formats, and a
// Go driver must then pass on the same adapter.
//
// No case is skipped, but for those that cannot hold on EFA. One that needs a [Feature] which the target lacks gives way
// to a case that asserts the refusal, and one with a known [Fault] must fail in
// the declared way. So a declaration that is wrong, or no longer true, fails.
package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/forms"
	"github.com/goibv/goibv/internal/test/testenv"
)

// Target is a device and a data path.
type Target struct {
	// Device names a real device, or else Model a simulated one, such as "mlx5".
	// Each case gets a simulated adapter of its own.
	Device, Model string
	// These set up the simulated adapter: its link layer, and the options of
	// the same names in the simulator's Config.
	InfiniBand, LegacyUAR, TrapDoorbells, WriteABI bool
	// Like is the driver whose restrictions the simulated adapter takes on, such as "mana".
	Like string
	// IWARP says that the device is one. It then lacks [Connect], and QPs meet through rdmacm.
	IWARP bool
	// EFA says that the device is one. SRD then stands in for RC: see [notOnEFA].
	EFA bool
	// Options go to [ibv.Open]. Give a driver with [ibv.RequireDirect].
	Options []ibv.Option
	// Path is the [ibv.DataPath.Name] that the device and every queue must report.
	Path string
	// View polls through the driver's view: see forms.Viewer. Half of all polls then do.
	View func(*ibv.CQ, []ibv.WC) (int, error)
	// SingleOwner makes every queue single-owner. The cases that share a queue
	// between goroutines are left to the target without it.
	SingleOwner bool
	// Short keeps a simulated target in go test -short, which is also what the race
	// detector runs. Set it on one shared and one single-owner target of each path.
	Short bool

	// Lacks gives the justification of each feature that the target refuses.
	Lacks map[Feature]string
	// Probe finds the lacks of an unknown adapter by trying, and logs them.
	Probe bool
	// Faults lists what the provider or the kernel is known to get wrong.
	Faults []Fault
}

// Fault is a case that fails through no fault of this module.
type Fault struct {
	// Case is the subtest's name, such as "status/short_receive".
	Case string
	// Symptom is a part of the failure's text. Any other failure counts.
	Symptom string
	// Why names the code that is at fault.
	Why string
	// Sometimes lets the case pass too, for a fault that depends on timing or on a version.
	Sometimes bool
}

// trait limits a case to some targets.
type trait uint8

const (
	shared    trait = 1 << iota // goroutines share a queue
	simulated                   // it controls the adapter, or is too slow for an emulated guest
	direct                      // it is about a driver
	acked                       // a send waits for its receive, and what the peer refuses fails: not so on iWARP
	iwarp
	efa
)

type testCase struct {
	name  string
	run   func(*env)
	needs []Feature
	only  trait
}

func test(name string, run func(*env), needs ...Feature) testCase {
	return testCase{name: name, run: run, needs: needs}
}

func (c testCase) when(only trait) testCase {
	c.only |= only
	return c
}

// each makes a case for each transport.
func each(name string, run func(*env, ibv.Transport), transports []ibv.Transport, needs ...Feature) (cases []testCase) {
	for _, tr := range transports {
		c := test(fmt.Sprintf("%s_%v", name, tr), func(e *env) { run(e, tr) }, needs...)
		if tr != ibv.RC {
			c.needs = append(slices.Clone(needs), Feature(tr.String()))
		}
		cases = append(cases, c)
	}
	return cases
}

// needing adds a need to each case.
func needing(f Feature, cases ...testCase) []testCase {
	for i := range cases {
		cases[i].needs = append(slices.Clone(cases[i].needs), f)
	}
	return cases
}

var (
	transports = []ibv.Transport{ibv.RC, ibv.UC, ibv.UD}
	connected  = transports[:2]
)

func suite() (cases []testCase) {
	for _, group := range []struct {
		name  string
		cases []testCase
	}{
		{"work", workCases()}, {"batch", batchCases()}, {"status", statusCases()}, {"memory", memoryCases()}, {"state", stateCases()},
		{"datagram", datagramCases()}, {"cq", cqCases()}, {"srq", srqCases()}, {"event", eventCases()},
		{"lifetime", lifetimeCases()}, {"limit", limitCases()}, {"process", processCases()},
		{"xrc", xrcCases()}, {"dc", dcCases()}, {"key", keyCases()}, {"path", pathCases()},
		{"adapter", adapterCases()}, {"fabric", fabricCases()}, {"iwarp", iwarpCases()}, {"efa", efaCases()}, {"helper", helperCases()},
		{"stress", []testCase{test("all", stressAll, Immediate).when(acked), test("ledger", ledgerRounds)}},
	} {
		for _, c := range group.cases {
			c.name = group.name + "/" + c.name
			if (group.name == "work" || group.name == "efa") && c.only&simulated == 0 || group.name == "datagram" {
				c.run = inEachForm(c.run)
			}
			cases = append(cases, c)
		}
	}
	return cases
}

// inEachForm runs a case once for each way to post. Other cases, and all under -short
// or on a real device, take the ways in turn.
func inEachForm(run func(*env)) func(*env) {
	return func(e *env) {
		if testing.Short() || e.Model == "" && !testenv.Long() {
			run(e)
			return
		}
		for form := range forms.Count {
			e.only = &form
			run(e)
			check(e.dev.Close())
			e.reopen()
		}
	}
}

// Run runs the suite, with a subtest for each case. Some cases count the
// process's threads and mappings, so no other test may run meanwhile.
func Run(t *testing.T, target Target) {
	if testing.Short() && target.Model != "" && !target.Short {
		t.Skip("-short runs two targets of each data path")
	}
	cases := suite()
	require.NoError(t, target.check(cases))
	if target.Probe {
		target.Lacks = probeLacks(t, target)
	} else {
		for f, why := range target.impliedLacks() {
			target.Lacks = with(target.Lacks, f, why)
		}
	}
	for _, f := range slices.Sorted(maps.Keys(target.Lacks)) {
		cases = append(cases, test("lacks/"+string(f), func(e *env) { refuses(e, f) }))
	}
	for _, c := range cases {
		if target.takes(c) {
			t.Run(c.name, func(t *testing.T) {
				if failure := target.verdict(t, c); failure != "" {
					t.Error(failure)
				}
			})
		}
	}
}

func (target Target) check(cases []testCase) error {
	if (target.Device == "") == (target.Model == "") || target.Path == "" {
		return fmt.Errorf("a target needs a Path, and either a Device or a Model")
	}
	for f, why := range target.Lacks {
		if probes[f].try == nil || why == "" {
			return fmt.Errorf("the lack of %q must name a Feature and have a justification", f)
		}
	}
	for _, f := range target.Faults {
		if f.Symptom == "" || f.Why == "" || !slices.ContainsFunc(cases, func(c testCase) bool { return c.name == f.Case }) {
			return fmt.Errorf("the fault in %q must name a case, and have a Symptom and a Why", f.Case)
		}
	}
	return nil
}

func (target Target) has(f Feature) bool { return target.Lacks[f] == "" }

func (target Target) takes(c testCase) bool {
	switch {
	case c.only&shared != 0 && target.SingleOwner,
		c.only&simulated != 0 && target.Model == "",
		c.only&acked != 0 && target.IWARP,
		c.only&iwarp != 0 && !target.IWARP,
		c.only&efa != 0 && !target.EFA,
		target.EFA && !takenOnEFA(c.name),
		c.only&direct != 0 && target.Path == "cgo":
		return false
	}
	return !slices.ContainsFunc(c.needs, func(f Feature) bool { return !target.has(f) })
}

// How long a case waits for one thing. A known fault may be that it never comes.
const (
	patience      = time.Minute
	faultPatience = 500 * time.Millisecond
)

// verdict runs a case, and says what is wrong, if anything.
func (target Target) verdict(t *testing.T, c testCase) string {
	// Versions can fail one case in different ways.
	faults := slices.DeleteFunc(slices.Clone(target.Faults), func(f Fault) bool { return f.Case != c.name })
	wait := patience
	if slices.ContainsFunc(faults, func(f Fault) bool { return strings.Contains(f.Symptom, timedOut) }) {
		wait = faultPatience
	}
	failure := attempt(t, target, wait, c.run)
	for _, f := range faults {
		if strings.Contains(failure, f.Symptom) {
			t.Log("known fault:", f.Why)
			return ""
		}
	}
	if at := slices.IndexFunc(faults, func(f Fault) bool { return !f.Sometimes }); failure == "" && at >= 0 {
		return "the case passes, but is declared to fail: " + faults[at].Why
	}
	return failure
}

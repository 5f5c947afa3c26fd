//go:build linux && cgo && amd64 && !nordma

package efadv_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/test/difftest"
	"github.com/goibv/goibv/internal/test/forms"
)

func diffTarget(t testing.TB) difftest.Target {
	needRelease(t, 60)
	const why = "libefa reuses the ID that was freed last, and the driver the one that was freed first"
	return difftest.Target{
		Model: "efa", EFA: true, Driver: efadv.Driver, View: forms.Viewer(efadv.NewView), MaxInline: 32, NoResize: true, NoLatePosts: true,
		Avoid: providerqueue.Faults{SRQ: errors.ErrUnsupported, Reset: errors.ErrUnsupported},
		Shape: func(cfg *ibv.QPConfig, _ *ibv.SRQConfig) {
			cfg.MaxSendSGE, cfg.MaxRecvSGE = min(cfg.MaxSendSGE, 2), min(cfg.MaxRecvSGE, 3)
		},
		Allow: []difftest.Difference{
			{Field: "send ID", Why: why, Settle: difftest.InTrace(sim.TraceSend, settleID(0))},
			{Field: "receive ID", Why: why, Settle: difftest.InTrace(sim.TraceRecv, settleID(8))},
			{Field: "doorbells of a view", Why: "a view gives entries back as it goes", Settle: settleView, Sometimes: true},
			{Field: "count of events", Why: "a close raises an event, which is read while it sweeps", Settle: settleSweep, Sometimes: true},
		},
	}
}

// settleID leaves it to the completions to show that the ID is right.
func settleID(at int) func(_ testing.TB, provider, driver *sim.TraceEntry) bool {
	return func(_ testing.TB, provider, driver *sim.TraceEntry) bool {
		copy(provider.Data[at:], driver.Data[at:at+2])
		return true
	}
}

// settleView keeps the last doorbell of a poll to be compared.
func settleView(_ testing.TB, provider, driver *difftest.Step) bool {
	extra := len(driver.Trace) - len(provider.Trace)
	if extra <= 0 || len(provider.Trace) != 1 || !strings.HasPrefix(driver.Op, "poll") {
		return false
	}
	driver.Trace = driver.Trace[extra:]
	return true
}

func settleSweep(t testing.TB, provider, driver *difftest.Step) bool {
	return strings.HasPrefix(driver.Op, "renew") && difftest.InTrace(sim.TraceDoorbell, func(_ testing.TB, provider, driver *sim.TraceEntry) bool {
		const count = 0x60
		provider.Data[3] = provider.Data[3]&^count | driver.Data[3]&count
		return true
	})(t, provider, driver)
}

func TestAgainstLibefa(t *testing.T) { difftest.Run(t, diffTarget(t)) }

func FuzzCQE(f *testing.F) { difftest.Fuzz(f, diffTarget(f)) }

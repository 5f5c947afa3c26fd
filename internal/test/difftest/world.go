//go:build linux && cgo && amd64

package difftest

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/models"
	"github.com/goibv/goibv/internal/test/rdmacore"
	"github.com/goibv/goibv/mlx5dv"
)

const (
	memorySize = 16 << 10
	cqCount    = 2
	maxDepth   = 9
	maxSGEs    = 4
)

// world is one side of a round: an adapter, and pairs of QPs that talk to each other on it.
type world struct {
	t      testing.TB
	target Target
	direct bool
	rand   *rand.Rand
	close  func() error

	adapter  *sim.Control
	features sim.Feature
	pd       *ibv.PD
	mr       *ibv.MR
	ah       *ibv.AH
	channel  *ibv.Channel
	events   *ibv.Subscription
	srq      *ibv.SRQ
	addressed
	cqs  [cqCount]queue
	ends []*end // those at 2n and 2n+1 are a pair

	lastID  uint64
	viewing bool
	silent  map[uint64]bool // the ids of unsignalled sends
	seen    Step
}

type queue struct {
	*ibv.CQ
	num    uint32
	demand int // the entries that it may have to hold
}

// end is a QP that may be made anew.
type end struct {
	*ibv.QP
	cfg    ibv.QPConfig
	peer   *end
	window *ibv.MW
	bound  bool
	dest   ibv.Dest
	silent int // unsignalled requests in a row
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

func newWorld(t testing.TB, target Target, direct bool, memory []byte, seed, round uint64) *world {
	w := &world{t: t, target: target, direct: direct, silent: map[uint64]bool{}, rand: rand.New(rand.NewPCG(seed, round))}
	for i := range memory {
		memory[i] = byte(w.rand.Uint32())
	}
	dev := w.open()
	w.pd = must(dev.AllocPD())(t)
	access := ibv.AccessRemote
	if w.has(sim.FeatureWindows) {
		access |= ibv.AccessBind
	}
	w.mr = must(w.pd.Register(memory, ibv.MRConfig{Access: access}))(t)
	w.channel = must(dev.CreateChannel(ibv.ChannelConfig{ForceCgo: !direct}))(t)

	singleOwner, inlineRecv := round&1 != 0, round&2 != 0
	transports := []ibv.Transport{ibv.RC, ibv.RC, ibv.UD, ibv.UC}
	if target.EFA {
		transports = []ibv.Transport{efadv.SRD, efadv.SRD, ibv.UD}
	} else if !w.has(sim.FeatureUC) {
		transports = transports[:3]
	}
	if target.Addressed {
		transports = append(transports[:2], ibv.XRCSend, mlx5dv.DCI)
	}
	shared := ibv.SRQConfig{Depth: w.between(2, maxDepth), MaxSGE: w.between(1, maxSGEs), InlineRecv: inlineRecv, SingleOwner: singleOwner}
	shared.ForceCgo = !direct
	if target.Shape != nil {
		target.Shape(new(ibv.QPConfig), &shared)
	}
	if target.Avoid.SRQ == nil {
		w.srq = must(w.pd.CreateSRQ(shared))(t)
	}
	if target.SoftFlush {
		w.events = must(dev.Subscribe(ibv.SubscriptionConfig{}))(t)
	}
	places := make([][2]int, 2*len(transports)) // of each QP's two CQs
	for i := range places {
		cfg := ibv.QPConfig{
			Transport: transports[i/2], SendDepth: w.between(2, maxDepth), RecvDepth: w.between(2, maxDepth),
			MaxSendSGE: w.between(1, maxSGEs), MaxRecvSGE: w.between(1, maxSGEs), MaxInline: w.between(0, target.MaxInline),
			InlineRecv: inlineRecv, SingleOwner: singleOwner,
		}
		if target.Addressed && cfg.Transport > ibv.UD {
			cfg.Transport += ibv.Transport(i % 2)
		}
		if target.Shape != nil {
			target.Shape(&cfg, new(ibv.SRQConfig))
		}
		if w.srq != nil && (i == 2 || i == 3 || i == 5 && round&4 != 0 && !target.Addressed || cfg.Transport == mlx5dv.DCT) {
			cfg.SRQ, cfg.RecvDepth, cfg.MaxRecvSGE = w.srq, shared.Depth, shared.MaxSGE
		}
		places[i] = [2]int{w.rand.IntN(cqCount), w.rand.IntN(cqCount)}
		w.cqs[places[i][0]].demand += cfg.SendDepth + 1
		w.cqs[places[i][1]].demand += cfg.RecvDepth + 1
		if target.Addressed { // for the XRC SRQ, and reports of signatures
			w.cqs[i%cqCount].demand += maxDepth
		}
		w.ends = append(w.ends, &end{cfg: cfg})
	}
	for i := range w.cqs {
		cq := &w.cqs[i]
		cq.demand++
		cq.CQ = must(dev.CreateCQ(ibv.CQConfig{Entries: cq.demand, Channel: w.channel, ForceCgo: !direct, SingleOwner: singleOwner}))(t)
		cq.num = w.adapter.NewestCQ()
		require.Equal(t, direct, cq.DataPath().Direct)
	}
	if target.Addressed {
		w.startAddressed(shared)
	}
	for i, e := range w.ends {
		e.cfg.SendCQ, e.cfg.RecvCQ, e.peer = w.cqs[places[i][0]].CQ, w.cqs[places[i][1]].CQ, w.ends[i^1]
		w.create(e)
	}
	for _, e := range w.ends {
		w.connect(e)
	}
	// Without a flow label a provider may pick a random UDP port.
	path := ibv.PathConfig{ServiceLevel: 3, TrafficClass: 8, FlowLabel: 0x12345}
	if target.EFA {
		path = ibv.PathConfig{}
	}
	w.ah = must(w.pd.CreateAH(must(w.ends[0].Endpoint())(t).Address(path)))(t)
	w.adapter.TakeTrace()
	return w
}

// open makes a paused adapter with the addresses that the other side's has.
func (w *world) open() *ibv.Device {
	config := w.target.Config
	config.Trace, config.Isolated = !config.Bench, true
	w.adapter = must(models.Start(w.target.Model, config))(w.t)
	w.adapter.Pause()
	w.adapter.Do(func(d *sim.Device) { w.features = d.Model.Features })
	if rdmacore.Before(41) { // whose libmlx5 cannot bind
		w.features &^= sim.FeatureWindows
	}
	// Both sides attach the driver, which may use up numbers on probes.
	dev, err := ibv.Open(w.adapter.Name(), ibv.RequireDirect(w.target.Driver))
	if err != nil {
		w.t.Fatal(errors.Join(err, w.adapter.Close()))
	}
	once := sync.OnceValue(func() error { return errors.Join(dev.Close(), w.adapter.Close()) })
	w.close = once
	w.t.Cleanup(func() { _ = once() }) // only a test that has failed gets here first
	return dev
}

func (w *world) connect(e *end) {
	if w.aim(e); e.cfg.Transport == ibv.UD || e.cfg.Transport >= mlx5dv.DCI {
		return
	}
	if require.NoError(w.t, e.Connect(must(e.peer.Endpoint())(w.t), ibv.ConnectConfig{})); e.cfg.Transport > ibv.UD {
		return
	}
	if e.window != nil {
		require.NoError(w.t, e.window.Close())
	}
	if w.has(sim.FeatureWindows) {
		e.window, e.bound = must(w.pd.AllocMW(ibv.MWConfig{}))(w.t), false
	}
}

func (w *world) has(f sim.Feature) bool    { return w.features&f != 0 }
func (w *world) between(low, high int) int { return low + w.rand.IntN(high-low+1) }
func (w *world) oneIn(n int) bool          { return w.rand.IntN(n) == 0 }

// stopped reports whether the adapter has stopped the QP.
func (w *world) stopped(e *end) (stopped bool) {
	w.adapter.Do(func(d *sim.Device) { stopped = d.QP(e.Num()).Attr.State > sim.StateRTS })
	return stopped
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// step makes one operation.
func (w *world) step() Step {
	w.seen = Step{Events: w.seen.Events}
	if w.target.Addressed {
		w.seen.Transports = map[uint32]ibv.Transport{}
		for _, e := range w.ends {
			w.seen.Transports[e.Num()] = e.cfg.Transport
		}
	}
	w.seen.Op = w.operate()
	if w.target.SoftFlush && slices.ContainsFunc(w.ends, w.stopped) {
		w.flush()
	}
	w.seen.Trace = slices.DeleteFunc(w.adapter.TakeTrace(), func(e sim.TraceEntry) bool { return kindNames[e.Kind] == "" })
	w.seen.Memory = crc32.Checksum(w.mr.Bytes(), castagnoli)
	// The next arming depends on the events that have been read.
	before := w.seen.Events
	w.adapter.Do(func(d *sim.Device) {
		for i, cq := range w.cqs {
			w.seen.Events[i] = d.CQ(cq.num).Notified
		}
	})
	for i, count := range w.seen.Events {
		// A flush in software wakes the channel too, so its events cannot be counted.
		if count != before[i] && !w.target.SoftFlush {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			must(w.channel.Next(ctx))(w.t)
			cancel()
		}
	}
	return w.seen
}

// flush reads all that the stopped QPs give.
func (w *world) flush() {
	// Either side may flush on an event, so none must be left on its way.
	w.adapter.Do(func(d *sim.Device) { d.QP(w.ends[0].Num()).Raise(sim.EventSQDrained) })
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for marked := false; !marked; {
		marked = must(w.events.Next(ctx))(w.t).Type == ibv.EventSQDrained
	}
	all := w.seen.Completions
	// A CQE in one CQ can start the flush in the other.
	for _, cq := range slices.Repeat(w.cqs[:], 2) {
		wcs := make([]ibv.WC, cq.demand+1)
		for n := len(wcs); n == len(wcs); {
			n = must(w.poller()(cq.CQ, wcs))(w.t)
			all = append(all, completions(wcs[:n])...)
		}
	}
	for i := range all {
		all[i].Silent = w.silent[all[i].ID]
	}
	slices.SortStableFunc(all, func(a, b Completion) int { return cmp.Compare(a.Queue(), b.Queue()) })
	w.seen.Completions = all
}

// wanted lists what a run must have seen, to be worth anything.
func (w *world) wanted() []string {
	wanted := []string{"event", ibv.StatusFlushed.String(), ibv.StatusRemoteAccess.String()}
	for kind, name := range kindNames {
		if kind != sim.TraceSRQ || w.srq != nil {
			wanted = append(wanted, name)
		}
	}
	for _, op := range append(w.ops(ibv.RC), ibv.OpRecv, ibv.OpRecvWriteImm) {
		wanted = append(wanted, op.String())
	}
	if w.keys != nil {
		wanted = append(wanted, ibv.OpConfigureKey.String())
	}
	if w.has(sim.FeatureWindows) {
		wanted = append(wanted, ibv.OpBind.String(), ibv.OpLocalInv.String(), ibv.OpSendInv.String())
	}
	return wanted
}

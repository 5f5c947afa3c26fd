//go:build linux && cgo && amd64

package rdmamsg

import (
	"cmp"
	"math"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibvsim"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/simtest"
	"github.com/goibv/goibv/internal/test/bench"
	"github.com/goibv/goibv/internal/test/testnet"
	"github.com/goibv/goibv/mlx5dv"
	"github.com/goibv/goibv/rxedv"
)

// ends connects a host to itself.
func ends(b testing.TB, h *Host, l *Listener) (client, server *Conn) {
	return must(h.Dial(b.Context(), l.Addr().String())), must(l.Accept(b.Context()))
}

const burst = 32

// stepped gives a connection whose adapter works only in Step, and whose poller only in poll.
func stepped(b testing.TB) (from, to *Conn, adapter *sim.Control, poll func()) {
	adapter = simtest.New(b, "mlx5", sim.Config{Bench: true})
	adapter.Resume()
	h := must(Open(Config{Drivers: []ibv.Driver{mlx5dv.Driver}, RequireDirect: true, Window: burst, Timeout: time.Hour}))
	h.tuning = tuning{noPollers: true, trustWindows: true}
	gids := must(must(ibv.Devices())[0].Ports())[0].GIDs
	from, to = ends(b, h, must(h.Listen(netip.AddrPortFrom(gids[len(gids)-1].GID.Addr(), 0).String())))
	p := from.poller
	b.Cleanup(func() {
		adapter.Resume()
		p.ended = make(chan struct{})
		p.polling.Go(p.run)
		require.NoError(b, h.Close())
	})
	adapter.Pause()
	return from, to, adapter, func() {
		for n := len(p.wcs); n == len(p.wcs); p.handle(p.wcs[:n]) {
			n = must(p.cq.Poll(p.wcs[:]))
		}
	}
}

func TestSteadyStateIsFree(t *testing.T) {
	if datapath.Race {
		t.Skip("the race detector allocates")
	}
	from, to, adapter, poll := stepped(t)
	var calls int64
	step := func() {
		calls += runtime.NumCgoCall() // the simulator's own do not count
		adapter.Step()
		calls -= runtime.NumCgoCall()
		poll()
	}
	round := func() {
		calls -= runtime.NumCgoCall()
		for _, size := range []int{100, 20_000} {
			must(0, from.Send(t.Context(), must(from.Get(t.Context(), size))))
			step()
			if to.mu.Lock(); to.unread > 0 { // as Recv does before it waits
				must(to.fetch())
			}
			to.mu.Unlock()
			step()
			must(0, must(to.Recv(t.Context())).Release())
			step()
		}
		calls += runtime.NumCgoCall()
	}
	for range 300 {
		round()
	}
	calls = 0
	require.Zero(t, testing.AllocsPerRun(200, round))
	require.Zero(t, calls)
}

// BenchmarkMessage times both ends of a pipelined message of 64 bytes, with the poller's
// work and without the simulator's. Beside it is the time of its verbs by plain cgo calls: a
// send, and in batches a receive and the completions of both, for the message and for its share
// of a credit frame. As in package bench, the two take turns, and a figure is the median round of the quietest.
func BenchmarkMessage(b *testing.B) {
	const (
		rounds, turns = 101, 4
		frames        = 1 + 2.0/burst // a credit follows half a window
	)
	ctx := b.Context()
	from, to, adapter, poll := stepped(b)
	round := func() float64 {
		start := time.Now()
		poll()
		for range burst {
			if buf, err := from.Get(ctx, 64); err != nil || from.Send(ctx, buf) != nil {
				b.Fatal("a send failed")
			}
		}
		took := time.Since(start)
		adapter.Step()
		start = time.Now()
		poll()
		for range burst {
			if msg, err := to.Recv(ctx); err != nil || msg.Release() != nil {
				b.Fatal("a receive failed")
			}
		}
		took += time.Since(start)
		// The verbs' rounds are 15 times as long, so the clock's own cost is next to nothing there.
		start = time.Now()
		took -= 2 * time.Since(start)
		adapter.Step()
		return float64(took) / burst
	}
	shares := map[string]float64{"send1": 1, "srq16": 1, "pollsrq16": 1 + 1.0/signalEvery}
	ours, verbs := math.Inf(1), map[string]float64{}
	for range max(b.N/(turns*rounds*burst), 1) {
		runtime.GC() // as Measure does, whose garbage that is
		for range turns {
			var took [rounds]float64
			for i := range took {
				took[i] = round()
			}
			slices.Sort(took[:])
			ours = min(ours, took[rounds/2])
		}
		for _, op := range bench.Matrix {
			if shares[op.Name] != 0 {
				ns := must(bench.Measure(ibvsim.MLX5, op, []bench.Path{bench.PathBare}, turns))[bench.PathBare].NS
				verbs[op.Name] = min(ns, cmp.Or(verbs[op.Name], ns))
			}
		}
	}
	bare := 0.0
	for name, share := range shares {
		bare += frames * share * verbs[name]
	}
	b.ReportMetric(ours, "ns/op")
	b.ReportMetric(bare, "cgo-bare-ns/op")
}

// idle gives what each end of so many connections adds to Go's heap and to C's, which has the
// rings, and the goroutines that they add. The simulator's own record of each QP counts too.
func idle(t testing.TB, count int) (bytes float64, goroutines int) {
	adapter := ibvsim.Cluster(t, ibvsim.Config{})[0]
	h := must(Open(Config{Drivers: []ibv.Driver{mlx5dv.Driver}, RequireDirect: true}))
	defer h.Close()
	l := must(h.Listen(netip.AddrPortFrom(adapter.Addr(), 0).String()))
	talk := func() {
		a, b := ends(t, h, l)
		for _, way := range [][2]*Conn{{a, b}, {b, a}} {
			must(0, way[0].Send(t.Context(), must(a.Get(t.Context(), 10))))
			must(0, must(way[1].Recv(t.Context())).Release())
		}
	}
	talk()
	before, running := simtest.Heaps(), runtime.NumGoroutine()
	for range count / 2 {
		talk()
	}
	return float64(simtest.Heaps()-before) / float64(count), runtime.NumGoroutine() - running
}

func TestIdleConnectionsHaveNoGoroutine(t *testing.T) {
	_, goroutines := idle(t, 200)
	require.Less(t, goroutines, 20)
}

func BenchmarkIdle(b *testing.B) {
	bytes, goroutines := idle(b, 5000)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(bytes/1024, "KiB/conn")
	b.ReportMetric(float64(goroutines), "goroutines")
}

// BenchmarkThroughput moves blocks of 1 MiB between two ends on one RoCE device, 16 at a time.
func BenchmarkThroughput(b *testing.B) {
	const size, depth = 1 << 20, 16
	_, source := testnet.Source(b)
	each := func(name string, move func(b *testing.B, from, to *Conn, out, in Buffer)) {
		b.Run(name, func(b *testing.B) {
			h := must(Open(Config{Drivers: []ibv.Driver{mlx5dv.Driver, rxedv.Driver}, Window: depth, Timeout: time.Minute}))
			defer h.Close()
			from, to := ends(b, h, must(h.Listen(netip.AddrPortFrom(source.GID.Addr(), 0).String())))
			b.SetBytes(size)
			move(b, from, to, must(h.Register(make([]byte, size), RegionConfig{})).Buffer(), must(to.Get(b.Context(), size)))
			b.StopTimer()
		})
	}
	each("reads", func(b *testing.B, from, to *Conn, out, in Buffer) {
		ctx, remote := b.Context(), must(from.Lend(out, ibv.AccessRemoteRead)).Remote()
		must(0, from.Flush(ctx))
		must(0, to.Read(ctx, in, remote))
		b.ResetTimer()
		var under [depth]Transfer
		for i := range b.N + depth {
			if i >= depth {
				must(0, under[i%depth].Wait(ctx))
			}
			if i < b.N {
				under[i%depth] = must(to.StartRead(ctx, in, remote))
			}
		}
	})
	each("messages", func(b *testing.B, from, to *Conn, out, _ Buffer) {
		for _, count := range []int{2 * depth, b.N} { // the first fill the pool
			b.ResetTimer()
			go func() {
				for range count {
					must(0, from.Send(b.Context(), out))
				}
			}()
			for range count {
				must(0, must(to.Recv(b.Context())).Release())
			}
		}
	})
	b.Run("ib_read_bw", func(b *testing.B) { testnet.StockBandwidth(b, "ib_read_bw", size, "-t", "16") })
}

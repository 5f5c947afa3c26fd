//go:build linux && cgo && (amd64 || arm64)

package conformance

import (
	"encoding/binary"
	"errors"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/mlx5dv"
)

// fabricCases need an mlx5 with more than the usual, or with less. XRC stands for that model.
func fabricCases() []testCase {
	cases := needing(XRC,
		test("failover", failover, Migration),
		test("wrong_alternate", wrongAlternate, Migration),
		test("bond", bond, Keys),
		test("source_port", sourcePort, Keys),
		test("rate_limit", rateLimit),
		test("ECE", ece),
		test("capabilities", capabilities, Signatures, Streams),
		test("lost_device", lostTargets),
	)
	for i := range cases {
		cases[i].only |= simulated
	}
	return cases
}

var hasty = ibv.ConnectConfig{Timeout: 100 * time.Microsecond, Retries: 1}

// twoPorts joins QPs on two adapters, of which the case goes on with b's.
func (e *env) twoPorts() (a, b *side) {
	e.switchTo(sim.Config{Links: 2})
	a = e.side(ibv.QPConfig{})
	e.switchTo(sim.Config{Links: 2})
	return join(a, e.side(ibv.QPConfig{}), hasty)
}

// failover takes each port down in turn under a stream of messages.
func failover(e *env) {
	const count = 100
	a, b := e.twoPorts()
	for _, ports := range [][2]int{{1, 2}, {2, 1}} {
		a.arm(ports[1])
		sub := e.subscribe()
		for i := range count {
			check(b.Recv(uint64(i), b.buf(i*8, 8)))
		}
		for i := range count {
			if i == count/2 {
				check(e.adapter.SetLink(ports[0], false))
			}
			binary.BigEndian.PutUint64(a.buf(i*8, 8).Bytes(), uint64(i*ports[0]))
			a.post(ibv.SendWR{ID: uint64(i), Buf: a.buf(i*8, 8)})
		}
		for i := range uint64(count) {
			e.expect(a.SendCQ(), ibv.WC{ID: i, QP: a.QP, Len: 8})
			b.received(ibv.WC{ID: i, Len: 8})
		}
		e.holds(b.mr.Bytes()[:count*8], a.mr.Bytes()[:count*8])
		e.event(sub, ibv.Event{Type: ibv.EventPortError, Port: ports[0]})
		e.event(sub, ibv.Event{Type: ibv.EventPathMigrated, QP: b.QP})
		require.Equal(e, ports[1], must(a.Query()).Port)
		require.Equal(e, must(e.dev.Port(ports[1])).LID, must(b.Endpoint()).LID)
		check(e.adapter.SetLink(ports[0], true))
	}
	check(e.adapter.SetLink(1, false))
	a.fails(ibv.SendWR{Op: ibv.OpWrite}, ibv.StatusRetryExceeded)
}

func wrongAlternate(e *env) {
	a, b := e.twoPorts()
	a.arm(2)
	sub := e.subscribe()
	check(b.Modify(ibv.QPAttr{Alternate: ibv.AlternatePath{Address: ibv.Address{LID: 0x7ff0, Path: ibv.PathConfig{Port: 2}}}}, ibv.AttrAlternate))
	check(a.Migrate())
	a.fails(ibv.SendWR{Op: ibv.OpWrite}, ibv.StatusRetryExceeded)
	e.event(sub, ibv.Event{Type: ibv.EventPathMigrationError, QP: b.QP})
}

func bond(e *env) {
	single, _ := e.rc()
	_, _, err := mlx5dv.LAGPort(single.QP)
	if e.refused(err, errors.ErrUnsupported, "not bonded"); e.InfiniBand {
		return
	}
	e.switchTo(sim.Config{Links: 2})
	require.Equal(e, []int{1, 2}, []int{e.dev.Attr().Ports, must(mlx5dv.QueryCapabilities(e.dev)).LAGPorts})
	a, b := e.rc()
	ports := func(s *side) []int {
		assigned, active, err := mlx5dv.LAGPort(s.QP)
		check(err)
		return []int{assigned, active}
	}
	require.NotEqual(e, ports(a), ports(b))
	for port := 1; port <= 2; port++ {
		check(mlx5dv.SetLAGPort(a.QP, port))
		require.Equal(e, []int{port, port}, ports(a))
	}
	check(e.adapter.SetLink(2, false))
	require.Equal(e, []int{2, 1}, ports(a))
	a.ping()
	e.refused(mlx5dv.SetLAGPort(a.QP, 3), os.ErrInvalid, "from 1 to 2")
	e.refused(mlx5dv.SetLAGPort(e.qp(ibv.QPConfig{}), 1), ibv.ErrState, "not RTS")
}

func sourcePort(e *env) {
	a, _ := e.pair(ibv.QPConfig{Path: ibv.PathConfig{FlowLabel: 0x1234}})
	if e.InfiniBand {
		e.refused(mlx5dv.SetSourcePort(a.QP, 0xc001), errors.ErrUnsupported, "RoCE")
		return
	}
	require.EqualValues(e, 0xd234, must(mlx5dv.SourcePort(a.QP)))
	check(mlx5dv.SetSourcePort(a.QP, 0xfedc))
	require.EqualValues(e, 0xfedc, must(mlx5dv.SourcePort(a.QP)))
	e.refused(mlx5dv.SetSourcePort(a.QP, 4791), os.ErrInvalid, "49152")
	a.ping()
}

func rateLimit(e *env) {
	a, _ := e.rc()
	e.refused(a.SetRateLimit(1e9), errors.ErrUnsupported, "does not pace")
	e.switchTo(sim.Config{Paces: true})
	a, _ = e.rc()
	for _, rate := range []uint64{25e9, 0} {
		check(a.SetRateLimit(rate))
		e.adapter.Do(func(d *sim.Device) { require.EqualValues(e, rate/1000, d.QP(a.Num()).Attr.RateLimit) })
		a.ping()
	}
	e.refused(a.SetRateLimit(1e15), ibv.ErrLimit, "kbit/s")
	e.refused(e.qp(ibv.QPConfig{}).SetRateLimit(1e9), ibv.ErrState)
}

func ece(e *env) {
	qp := e.qp(ibv.QPConfig{})
	e.refused(qp.SetECE(ibv.ECE{Vendor: must(qp.ECE()).Vendor, Options: 1}), errors.ErrUnsupported)
	e.switchTo(sim.Config{ECE: 0b0110})
	qp = e.qp(ibv.QPConfig{})
	own := must(qp.ECE())
	require.Equal(e, ibv.ECE{Vendor: 0x15b3, Options: 0b0110}, own)
	e.refused(qp.SetECE(ibv.ECE{Vendor: 1}), os.ErrInvalid, "vendor 0x1's")
	check(qp.SetECE(ibv.ECE{Vendor: own.Vendor, Options: 0b0011}))
	check(qp.Connect(must(qp.Endpoint()), patient))
	require.EqualValues(e, 0b0010, must(qp.ECE()).Options)
}

func capabilities(e *env) {
	caps := must(mlx5dv.QueryCapabilities(e.dev))
	require.Equal(e, []any{true, true, 16, 4}, []any{caps.DEVX, caps.DC, caps.MaxStreams, caps.MaxFailedStreams})
	require.Equal(e, []int{512, 520, 4048, 4096, 4160}, caps.BlockSizes)
	require.Len(e, caps.Guards, 5)

	e.switchTo(sim.Config{Without: sim.FeatureSignatures | sim.FeatureStreams})
	caps = must(mlx5dv.QueryCapabilities(e.dev))
	require.Equal(e, []int{0, 0, 1}, []int{len(caps.Guards), len(caps.BlockSizes), caps.MaxStreams})
	e.refused(probes[Signatures].try(e, nil), errors.ErrUnsupported, "no signatures")
	e.refused(probes[Streams].try(e, nil), errors.ErrUnsupported, "at most 1 streams")
	check(probes[Keys].try(e, nil))

	e.switchTo(sim.Config{Without: sim.FeatureDEVX})
	require.False(e, must(mlx5dv.QueryCapabilities(e.dev)).DEVX)
	e.refused(probes[Keys].try(e, nil), errors.ErrUnsupported, "no DEVX")
	e.dci(mlx5dv.QPOptions{}).reach(e.dcInbox())
}

// lostTargets loses a device that has every kind of object, with requests that wait for receives.
func lostTargets(e *env) {
	for _, lose := range []func(){e.kill, func() { check(e.adapter.Remove()) }} {
		e.lose(func() {
			domain := e.domain(ibv.XRCDomainConfig{})
			overXRC, target := e.xrc(domain)
			overDC := e.dci(mlx5dv.QPOptions{})
			inboxes := map[*side]*inbox{overXRC: e.xrcInbox(domain, target), overDC: e.dcInbox()}
			if e.has(Signatures) {
				e.key(signing)
			}
			for s, in := range inboxes {
				s.post(ibv.SendWR{ID: 1, Dest: in.dest})
			}
			lose()
			for s, in := range inboxes {
				e.expect(s.SendCQ(), ibv.WC{ID: 1, QP: s.QP, Status: ibv.StatusFlushed})
				e.refused(s.SendTo(2, ibv.Buffer{}, in.dest, 0), ibv.ErrDeviceLost)
				e.refused(s.To(in.dest).Send(2, ibv.Buffer{}, 0), ibv.ErrDeviceLost)
			}
			e.refused(errorOf(domain.CreateQP(ibv.QPConfig{})), ibv.ErrDeviceLost)
		})
		check(e.dev.Close())
		e.reopen()
	}
}

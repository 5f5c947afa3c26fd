package conformance

import (
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/mlx5dv"
)

// Feature is something that a target may lack.
type Feature string

// The features.
const (
	UC            Feature = "UC"
	UD            Feature = "UD"
	Connect       Feature = "connect" // by endpoints or by hand, with no connection manager
	Reset         Feature = "reset"
	Query         Feature = "query"
	Notify        Feature = "notify" // no event without a completion, and on request only solicited ones
	Immediate     Feature = "immediate"
	ScatterRead   Feature = "scatter_read"
	Atomics       Feature = "atomics"
	Inline        Feature = "inline"
	Windows       Feature = "windows" // type 2, and with them both kinds of invalidation
	SRQ           Feature = "SRQ"
	SQD           Feature = "SQD"
	Multicast     Feature = "multicast"
	Resize        Feature = "resize"
	Moderation    Feature = "moderation"
	Timestamps    Feature = "timestamps"
	WallClock     Feature = "wall_clock"
	IgnoreOverrun Feature = "ignore_overrun"
	Reregister    Feature = "reregister"
	IOVA          Feature = "IOVA"
	OnDemand      Feature = "on_demand"
	DMABuf        Feature = "dmabuf"
	XRC           Feature = "XRC"
	Migration     Feature = "migration"
	BlockLoopback Feature = "block_loopback"

	// These are in package mlx5dv.

	DC         Feature = "DC"
	Streams    Feature = "streams"
	Keys       Feature = "keys"
	Signatures Feature = "signatures"
)

// probe asks for a feature on one side of an RC pair.
type probe struct {
	try func(e *env, s *side) error
	// bare allows EINVAL for a refusal, where a kernel or a provider says no more.
	bare bool
}

func probeQP(cfg ibv.QPConfig) probe {
	return probe{bare: true, try: func(e *env, _ *side) error { return errorOf(e.pd.CreateQP(cfg)) }}
}

func probeCQ(cfg ibv.CQConfig) probe {
	return probe{try: func(e *env, _ *side) error { return errorOf(e.dev.CreateCQ(cfg)) }}
}

var probes = map[Feature]probe{
	UC: probeQP(ibv.QPConfig{Transport: ibv.UC}),
	UD: probeQP(ibv.QPConfig{Transport: ibv.UD}),
	Inline: {bare: true, try: func(e *env, _ *side) error {
		return errorOf(e.createQP(ibv.QPConfig{MaxInline: min(leastInline, e.maxInline())}))
	}},
	Timestamps:    probeCQ(ibv.CQConfig{Clock: ibv.DeviceClock}),
	WallClock:     probeCQ(ibv.CQConfig{Clock: ibv.WallClock}),
	IgnoreOverrun: probeCQ(ibv.CQConfig{IgnoreOverrun: true}),
	Connect: {try: func(e *env, _ *side) error {
		qp := e.qp(ibv.QPConfig{})
		return qp.Connect(must(qp.Endpoint()), patient)
	}},
	Reset:  {try: func(e *env, _ *side) error { return e.qp(ibv.QPConfig{}).Reset() }},
	Query:  {try: func(_ *env, s *side) error { return errorOf(s.Query()) }},
	Notify: {try: func(e *env, _ *side) error { return e.cq(ibv.CQConfig{Channel: e.channel()}).ReqNotify(true) }},
	Immediate: {try: func(_ *env, s *side) error {
		check(s.peer.Recv(1, ibv.Buffer{}))
		err := s.SendImm(2, ibv.Buffer{}, immediate, 0)
		if err != nil { // a plain send takes the receive
			s.do(ibv.SendWR{})
			s.peer.received(ibv.WC{ID: 1})
		}
		return err
	}},
	ScatterRead: {try: func(e *env, _ *side) error {
		a, b := e.pair(ibv.QPConfig{MaxSendSGE: 2})
		return errorOf(a.PostSend([]ibv.SendWR{{Op: ibv.OpRead, Buf: a.buf(0, 8), More: []ibv.Buffer{a.buf(8, 8)}, Remote: b.mr.Remote()}}))
	}},
	Atomics: {try: func(_ *env, s *side) error {
		return errorOf(s.PostSend([]ibv.SendWR{{Op: ibv.OpFetchAdd, Buf: s.buf(0, 8), Remote: s.peer.mr.Remote()}}))
	}},
	Windows: {bare: true, try: func(e *env, s *side) error {
		mw, err := e.pd.AllocMW(ibv.MWConfig{})
		if err != nil {
			return err
		}
		bind, _ := mw.Bind(e.bindable().Buffer(), ibv.AccessRemoteRead)
		return errorOf(s.PostSend([]ibv.SendWR{bind}))
	}},
	SRQ: {try: func(e *env, _ *side) error { return errorOf(e.pd.CreateSRQ(ibv.SRQConfig{})) }},
	SQD: {try: func(_ *env, s *side) error { return s.Modify(ibv.QPAttr{State: ibv.StateSQD}, ibv.AttrState) }},
	Multicast: {try: func(e *env, _ *side) error {
		qp, err := e.pd.CreateQP(datagrams)
		if err != nil {
			return err
		}
		return qp.AttachMulticast(e.group())
	}},
	Resize: {try: func(_ *env, s *side) error { return s.SendCQ().Resize(1024) }},
	Moderation: {try: func(_ *env, s *side) error {
		return s.SendCQ().Moderate(ibv.Moderation{Count: 4, Period: 10 * time.Microsecond})
	}},
	Reregister: {try: func(_ *env, s *side) error {
		return s.mr.Reregister(ibv.ReregisterConfig{Memory: make([]byte, sideMemory)})
	}},
	XRC:           {try: func(e *env, _ *side) error { return errorOf(e.dev.OpenXRCDomain(ibv.XRCDomainConfig{})) }},
	BlockLoopback: probeQP(ibv.QPConfig{Transport: ibv.UD, NoMulticastLoopback: true}),
	Migration:     {try: func(_ *env, s *side) error { return s.SetAlternate(must(s.peer.Endpoint()).Address(ibv.PathConfig{})) }},
	DC: {try: func(e *env, _ *side) error {
		return errorOf(mlx5dv.CreateQP(e.pd, ibv.QPConfig{Transport: mlx5dv.DCI}, mlx5dv.QPOptions{}))
	}},
	Streams: {try: func(e *env, _ *side) error {
		qp, err := mlx5dv.CreateQP(e.pd, ibv.QPConfig{Transport: mlx5dv.DCI}, twoMayFail)
		if err != nil {
			return err
		}
		return mlx5dv.ResetStream(qp, 0)
	}},
	Keys:       {try: func(e *env, _ *side) error { return errorOf(mlx5dv.CreateKey(e.pd, mlx5dv.KeyConfig{})) }},
	Signatures: {try: func(e *env, _ *side) error { return errorOf(mlx5dv.CreateKey(e.pd, mlx5dv.KeyConfig{Signature: true})) }},
	IOVA:       {try: func(e *env, _ *side) error { return errorOf(e.pd.Alloc(1, ibv.MRConfig{ZeroBased: true})) }},
	OnDemand:   {try: func(e *env, _ *side) error { return errorOf(e.pd.Alloc(1, ibv.MRConfig{OnDemand: true})) }},
	DMABuf: {bare: true, try: func(e *env, _ *side) error {
		return errorOf(e.pd.RegisterDMABuf(int(e.file(os.Getpagesize()).Fd()), 0, os.Getpagesize(), ibv.MRConfig{}))
	}},
}

// refuses is the case of a feature that the target lacks.
func refuses(e *env, f Feature) {
	a, _ := e.rc()
	err := probes[f].try(e, a)
	require.Error(e, err, "the target has what it is declared to lack")
	// Some of what EFA lacks is no request at all on SRD.
	if !e.Probe && (!e.EFA || !errors.Is(err, os.ErrInvalid)) && (!probes[f].bare || !errors.Is(err, syscall.EINVAL)) {
		e.refused(err, errors.ErrUnsupported)
	}
	a.ping()
}

// usable leaves out the operations that the target lacks.
func (e *env) usable(ops ...ibv.Op) []ibv.Op {
	return slices.DeleteFunc(ops, func(op ibv.Op) bool {
		return (op == ibv.OpSendImm || op == ibv.OpWriteImm) && !e.has(Immediate) || (op == ibv.OpWrite || op == ibv.OpWriteImm) && !e.writes()
	})
}

// endings gives the calls that drop a QP's requests.
func (e *env) endings() []func(*ibv.QP) error {
	if e.has(Reset) {
		return []func(*ibv.QP) error{(*ibv.QP).Close, (*ibv.QP).Reset}
	}
	return []func(*ibv.QP) error{(*ibv.QP).Close}
}

// with gives a copy of lacks with one more.
func with(lacks map[Feature]string, f Feature, why string) map[Feature]string {
	more := map[Feature]string{f: why}
	maps.Copy(more, lacks)
	return more
}

func probeLacks(t *testing.T, target Target) map[Feature]string {
	lacks := make(map[Feature]string)
	for _, f := range slices.Sorted(maps.Keys(probes)) {
		require.Empty(t, attempt(t, target, patience, func(e *env) {
			a, _ := e.rc()
			if err := probes[f].try(e, a); err != nil {
				lacks[f] = err.Error()
				t.Logf("lacks %s: %v", f, err)
			}
		}))
	}
	return lacks
}

func (e *env) bindable() *ibv.MR {
	return must(e.pd.Alloc(sideMemory, ibv.MRConfig{Access: ibv.AccessBind}))
}

// group is a multicast group that suits the port.
func (e *env) group() (ibv.GID, uint16) {
	if e.port().LinkLayer == ibv.InfiniBand {
		return ibv.GID{0: 0xff, 1: 0x12, 15: 0x42}, 0xc042
	}
	if must(e.dev.SourceGID(ibv.PathConfig{})).GID.Addr().Is4() {
		return ibv.GID{10: 0xff, 11: 0xff, 12: 239, 13: 255, 15: 0x42}, 0
	}
	return ibv.GID{0: 0xff, 1: 0x12, 15: 0x42}, 0
}

// file gives an empty file, which a simulated adapter takes for a dma-buf.
func (e *env) file(size int) *os.File {
	f := must(os.CreateTemp("", "conformance"))
	e.cleanup(func() { _ = f.Close() }) // the case may have closed it
	check(errors.Join(os.Remove(f.Name()), f.Truncate(int64(size))))
	return f
}

//go:build linux && cgo && (amd64 || arm64) && !nordma

package efadv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibvsim"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/simtest"
	"github.com/goibv/goibv/internal/test/rdmacore"
	"github.com/goibv/goibv/rdmacm"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// needRelease skips what only a newer libefa has. make test-new-rdma-core runs it.
func needRelease(t testing.TB, release int) {
	if rdmacore.Before(release) {
		t.Skip("it needs rdma-core", release)
	}
}

const (
	depth    = 32
	slotSize = 256
)

// end is a QP with a CQ for each queue.
type end struct {
	*testing.T
	*ibv.QP
	adapter *sim.Control
	mr      *ibv.MR
}

func newEnd(t *testing.T, model sim.Config, transport ibv.Transport, opts efadv.QPOptions) *end {
	e := &end{T: t, adapter: simtest.New(t, "efa", model)}
	dev := must(ibv.Open(e.adapter.Name(), ibv.Direct(efadv.Driver)))
	require.Equal(t, !rdmacore.Before(59), dev.DataPath().Direct, dev.DataPath().Reason)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	pd, access := must(dev.AllocPD()), ibv.AccessRemote
	if model.Without != 0 {
		access = 0
	}
	e.mr = must(pd.Alloc(1<<20, ibv.MRConfig{Access: access}))
	cq := func() *ibv.CQ { return must(dev.CreateCQ(ibv.CQConfig{Entries: depth})) }
	e.QP = must(efadv.CreateQP(pd, ibv.QPConfig{
		Transport: transport, SendCQ: cq(), RecvCQ: cq(), SendDepth: depth, RecvDepth: depth, MaxSendSGE: 2, MaxRecvSGE: 2, MaxInline: 32,
	}, opts))
	return e
}

func pair(t *testing.T, model sim.Config, transport ibv.Transport) (a, b *end) {
	return newEnd(t, model, transport, efadv.QPOptions{}), newEnd(t, model, transport, efadv.QPOptions{})
}

// to goes by way of the text form, as between hosts.
func (e *end) to(peer *end) ibv.Dest {
	var there ibv.Endpoint
	require.NoError(e, there.UnmarshalText(must(must(peer.Endpoint()).MarshalText())))
	return ibv.Dest{AH: must(e.PD().CreateAH(there.Address(ibv.PathConfig{}))), QPN: there.QPN, QKey: there.QKey}
}

func (e *end) slot(n int) ibv.Buffer { return e.mr.Slice(n*slotSize, (n+1)*slotSize) }

func (e *end) next(cq *ibv.CQ) ibv.WC {
	ctx, cancel := context.WithTimeout(e.Context(), time.Minute)
	defer cancel()
	var wc [1]ibv.WC
	_, err := cq.Wait(ctx, wc[:])
	require.NoError(e, err)
	return wc[0]
}

func (e *end) post(wr ibv.SendWR) error {
	_, err := e.PostSend([]ibv.SendWR{wr})
	return err
}

func (e *end) do(wr ibv.SendWR) ibv.WC {
	require.NoError(e, e.post(wr))
	return e.next(e.SendCQ())
}

// first is an EFA of the first generation.
var first = sim.Config{Like: "efa", Without: sim.FeatureSRDAccess}

func TestSendsOfEveryShape(t *testing.T) {
	for _, transport := range []ibv.Transport{ibv.UD, efadv.SRD} {
		for name, model := range map[string]sim.Config{"newer": {}, "first": first} {
			t.Run(fmt.Sprint(transport, "/", name), func(t *testing.T) {
				a, b := pair(t, model, transport)
				require.Zero(t, b.Num(), "the first QP's number")
				dest, header := a.to(b), map[ibv.Transport]int{ibv.UD: ibv.GRHSize}[transport]
				_, _ = rand.NewChaCha8([32]byte{}).Read(a.mr.Bytes())
				for lap := range 3 * depth {
					wr := []ibv.SendWR{
						{Buf: a.slot(lap)}, {}, {Buf: a.slot(lap).Slice(0, 32), Flags: ibv.SendInline},
						{Op: ibv.OpSendImm, Imm: 0x01020304, Buf: a.slot(lap), More: []ibv.Buffer{a.slot(0)}, Flags: ibv.SendSolicited},
					}[lap%4]
					wr.ID, wr.Dest = uint64(lap), dest
					want := bytes.Clone(wr.Buf.Bytes())
					for _, more := range wr.More {
						want = append(want, more.Bytes()...)
					}
					room := b.mr.Slice(0, 1<<16) // whose length is 0 in 16 bits
					require.NoError(t, b.Recv(7, room))
					require.Equal(t, ibv.WC{ID: wr.ID, QP: a.QP, Op: wr.Op, Len: uint32(len(want))}, a.do(wr))
					got := b.next(b.RecvCQ())
					require.NoError(t, got.Err())
					require.Equal(t, []uint32{7, wr.Imm, a.Num()}, []uint32{uint32(got.ID), got.Imm, got.SrcQP})
					require.True(t, bytes.Equal(want, room.Bytes()[header:got.Len]))
				}
			})
		}
	}
}

func TestReplies(t *testing.T) {
	for _, transport := range []ibv.Transport{ibv.UD, efadv.SRD} {
		a, b := pair(t, sim.Config{}, transport)
		dest := a.to(b)
		ask := func() ibv.WC {
			require.NoError(t, b.Recv(0, b.slot(0)))
			require.NoError(t, a.SendTo(0, a.slot(0).Slice(0, 8), dest, 0))
			require.NoError(t, a.next(a.SendCQ()).Err())
			return b.next(b.RecvCQ())
		}
		_, err := ask().ReplyDest(nil)
		require.ErrorContains(t, err, "names only senders that have an AH")

		b.to(newEnd(t, sim.Config{}, transport, efadv.QPOptions{}))
		b.to(a)
		wc := ask()
		require.Equal(t, must(a.Endpoint()).GID, must(wc.ReplyAddress(nil)).GID)
		require.NoError(t, a.Recv(0, a.slot(1)))
		require.NoError(t, b.do(ibv.SendWR{Dest: must(wc.ReplyDest(nil))}).Err())
		require.NoError(t, a.next(a.RecvCQ()).Err())

		require.NoError(t, must(wc.ReplyDest(nil)).AH.Close())
		_, err = wc.ReplyDest(nil)
		require.ErrorContains(t, err, "names only senders that have an AH")
	}
}

func TestReadsAndWrites(t *testing.T) {
	a, b := pair(t, sim.Config{}, efadv.SRD)
	caps, dest := must(efadv.QueryCapabilities(a.PD().Device())), a.to(b)
	require.Equal(t, efadv.Capabilities{
		Reads: true, Writes: !rdmacore.Before(46), MaxRDMASize: 1 << 30, RNRRetries: true, MaxSendSGE: 2, MaxRecvSGE: 3, MaxInline: 32,
	}, caps)
	noise := rand.NewChaCha8([32]byte{})
	_, _ = noise.Read(b.mr.Bytes())
	wr := ibv.SendWR{Op: ibv.OpRead, Buf: a.mr.Buffer(), Remote: b.mr.Remote(), Dest: dest}
	require.EqualValues(t, 14, a.do(wr).VendorErr, "the peer has no AH for this end")
	b.to(a)
	require.NoError(t, a.do(wr).Err())
	require.True(t, bytes.Equal(a.mr.Bytes(), b.mr.Bytes()))

	if wr.Op, wr.Imm = ibv.OpWriteImm, 9; !caps.Writes {
		require.ErrorContains(t, a.post(wr), "has no writes")
		return
	}
	_, _ = noise.Read(a.mr.Bytes())
	require.NoError(t, b.Recv(1, ibv.Buffer{}))
	require.NoError(t, a.do(wr).Err())
	got := b.next(b.RecvCQ())
	require.Equal(t, []any{ibv.OpRecvWriteImm, uint32(9)}, []any{got.Op, got.Imm})
	require.True(t, bytes.Equal(a.mr.Bytes(), b.mr.Bytes()))
	wr.Buf, wr.Flags = a.slot(0).Slice(0, 8), ibv.SendInline
	require.ErrorContains(t, a.post(wr), "only sends can be inline")
}

func TestFailuresDoNotStopSRD(t *testing.T) {
	a, b := newEnd(t, sim.Config{}, efadv.SRD, efadv.QPOptions{RNRRetries: ibv.NoRetries}), newEnd(t, sim.Config{}, efadv.SRD, efadv.QPOptions{})
	gone := newEnd(t, sim.Config{}, efadv.SRD, efadv.QPOptions{})
	dest, silent := a.to(b), a.to(gone)
	gone.adapter.Kill()
	b.to(a)
	absent, badKey := dest, b.mr.Remote()
	absent.QPN, badKey.Key = 99, badKey.Key+1
	for vendorErr, wr := range map[uint32]ibv.SendWR{
		6: {Buf: a.mr.Slice(0, 8929), Dest: dest}, 7: {Op: ibv.OpRead, Buf: a.slot(0), Remote: badKey, Dest: dest},
		9: {Dest: absent}, 10: {Dest: dest}, 13: {Dest: silent},
	} {
		wc := a.do(wr)
		require.Error(t, wc.Err())
		require.Equal(t, vendorErr, wc.VendorErr)
	}
	require.NoError(t, b.Recv(0, b.mr.Buffer()))
	require.NoError(t, a.do(ibv.SendWR{Buf: a.mr.Slice(0, int(must(a.PD().Device().Port(1)).MaxMessage)), Dest: dest}).Err())
	attr := must(a.Query())
	require.Equal(t, []any{ibv.StateRTS, uint8(0)}, []any{attr.State, attr.RNRRetries})
}

func TestRefusalsSayWhy(t *testing.T) {
	a, b := pair(t, first, efadv.SRD)
	pd, dest := a.PD(), a.to(b)
	second := func(_ any, err error) error { return err }
	newer := newEnd(t, sim.Config{}, efadv.SRD, efadv.QPOptions{})
	other := must(ibv.Open(ibvsim.Cluster(t, ibvsim.Config{})[0].Name()))
	defer other.Close()
	for want, err := range map[string]error{
		"use UD, or SRD of package efadv": second(pd.CreateQP(ibv.QPConfig{})),
		"cannot be given RNRRetries":      second(efadv.CreateQP(pd, ibv.QPConfig{Transport: efadv.SRD}, efadv.QPOptions{RNRRetries: 1})),
		"is not an EFA":                   second(efadv.QueryCapabilities(other)),
		"SendUnsignalled":                 a.SendTo(0, a.slot(0), dest, ibv.SendUnsignalled),
		"SendFence":                       a.post(ibv.SendWR{Dest: dest, Flags: ibv.SendFence}),
		"has no reads":                    a.post(ibv.SendWR{Op: ibv.OpRead, Dest: dest}),
		"has one buffer":                  newer.post(ibv.SendWR{Op: ibv.OpRead, Buf: newer.slot(0), More: []ibv.Buffer{newer.slot(1)}, Remote: a.mr.Remote(), Dest: newer.to(a)}),
		"create another":                  a.Reset(),
	} {
		assert.ErrorIs(t, err, errors.ErrUnsupported, want)
		assert.ErrorContains(t, err, want)
	}
	dest.QPN = 1 << 16
	require.ErrorIs(t, a.SendTo(0, a.slot(0), dest, 0), os.ErrInvalid)
	require.Zero(t, a.Stats().Send.Outstanding)
}

func TestOldLibefaSaysWhyItServes(t *testing.T) {
	if path := newEnd(t, sim.Config{}, ibv.UD, efadv.QPOptions{}).DataPath(); rdmacore.Before(59) {
		require.Contains(t, path.Reason, "rdma-core 59")
	} else {
		require.Equal(t, "efadv", path.Name)
	}
}

func TestConnectionManagerSaysWhatToUse(t *testing.T) {
	ibvsim.Cluster(t, ibvsim.Config{Model: ibvsim.EFA})
	_, err := rdmacm.Listen("198.18.0.1:0", rdmacm.ListenConfig{})
	require.ErrorContains(t, err, "SRD of package efadv")
}

// Both queues are kept full, so a request that is passed must take only its own place.
func TestLedgerHoldsOutOfOrder(t *testing.T) {
	for seed := range uint64(8) {
		a, b := pair(t, sim.Config{Seed: seed}, efadv.SRD)
		// The last sends find no receive, and the ends stop with them outstanding.
		const receives, sends = 10 * depth, 10*depth + depth/2
		dest, sent, offered := a.to(b), 0, 0
		var sendOrder, recvOrder, arrived []int
		a.adapter.Pause()
		for len(sendOrder) < receives || len(recvOrder) < receives {
			for ; offered < receives && offered-len(recvOrder) < depth; offered++ {
				require.NoError(t, b.Recv(uint64(offered), b.slot(offered)))
			}
			for ; sent < sends && sent-len(sendOrder) < depth; sent++ {
				require.NoError(t, a.post(ibv.SendWR{ID: uint64(sent), Op: ibv.OpSendImm, Imm: uint32(sent), Dest: dest}))
			}
			a.adapter.Resume()
			if len(sendOrder) < receives {
				wc := a.next(a.SendCQ())
				require.NoError(t, wc.Err())
				sendOrder = append(sendOrder, int(wc.ID))
			}
			wc := b.next(b.RecvCQ())
			require.NoError(t, wc.Err())
			recvOrder, arrived = append(recvOrder, int(wc.ID)), append(arrived, int(wc.Imm))
		}
		require.False(t, slices.IsSorted(sendOrder) || slices.IsSorted(recvOrder))
		require.ElementsMatch(t, sendOrder, arrived)

		drained := make(chan error, 1)
		if seed%2 == 0 {
			go func() { drained <- a.Drain(t.Context()) }()
		} else {
			a.adapter.Kill()
			drained <- nil
		}
		for len(sendOrder) < sends {
			wc := a.next(a.SendCQ())
			require.Equal(t, ibv.StatusFlushed, wc.Status)
			sendOrder = append(sendOrder, int(wc.ID))
		}
		require.NoError(t, <-drained)
		for _, ids := range [][]int{sendOrder, recvOrder} {
			for want, id := range slices.Sorted(slices.Values(ids)) {
				require.Equal(t, want, id)
			}
		}
		n, _ := a.SendCQ().Poll(make([]ibv.WC, 1))
		require.Zero(t, n)
	}
}

func TestClosingLeavesNothingInASharedCQ(t *testing.T) {
	a, b := pair(t, sim.Config{}, efadv.SRD)
	dest := a.to(b)
	for range 10 {
		qp := must(efadv.CreateQP(a.PD(), ibv.QPConfig{Transport: efadv.SRD, SendCQ: a.SendCQ()}, efadv.QPOptions{}))
		for range depth / 4 {
			require.NoError(t, errors.Join(qp.SendTo(1, a.slot(0), dest, 0), qp.Recv(2, a.slot(1))))
		}
		require.NoError(t, qp.Close())
	}
	require.NoError(t, b.Recv(0, b.slot(0)))
	require.Equal(t, ibv.WC{ID: 3, QP: a.QP}, a.do(ibv.SendWR{ID: 3, Dest: dest}))
}

//go:build linux && cgo && amd64

package bnxtdv_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/bnxtdv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/sim"
)

func TestViewStepsThroughEveryKind(t *testing.T) {
	r := newRig(t, "bnxt-p5")
	c := r.qp(ibv.QPConfig{})
	c.receives(1, 2, 3)
	c.sends(4, 5, 6, 7)
	cqes := []*cqe{
		c.receive(rc, 0, 0, 9).u32(4, 0x55).flags(2), c.receive(ud, 0, 1, 49).flags(0x30),
		c.request(0, 1), c.request(0, 3), c.terminal(3, 2),
	}
	r.inject(r.first, cqes...)
	type step struct {
		id       uint64
		len, imm uint32
		network  ibv.Network
		cqe      int
		failed   bool
	}
	view := must(bnxtdv.NewView(r.first))
	for _, want := range []step{
		{1, 9, 0x55, 0, 0, false}, {2, 49, 0, ibv.NetworkIPv6, 1, false},
		{4, 8, 0, 0, 2, false}, {5, 8, 0, 0, 3, false}, {6, 8, 0, 0, 3, false},
		{7, 8, 0, 0, -1, true}, {3, 0, 0, 0, -1, true},
	} {
		var got step
		for e := range view.All() {
			got = step{e.ID(), e.Len(), e.Imm(), e.Network(), -1, e.Err() != nil}
			for i, written := range cqes {
				if written[24] |= 1; string(e.Raw()) == string(written[:]) {
					got.cqe = i
				}
			}
			break
		}
		require.NoError(t, view.Err())
		require.Equal(t, want, got)
	}
	r.inject(r.first, newCQE(9, 0))
	for range view.All() {
		t.Error("a bad CQE is no step")
	}
	require.ErrorIs(t, view.Err(), ibv.ErrBadCompletion)
	require.Empty(t, r.poll(r.first, 1))

	_, err := bnxtdv.NewView(must(r.dev.CreateCQ(ibv.CQConfig{ForceCgo: true})))
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestHotPathNeedsNeitherHeapNorC(t *testing.T) {
	eachModel(t, func(t *testing.T, model string) {
		r := newRig(t, model)
		r.adapter.Do(func(d *sim.Device) { d.Config.Trace = false })
		c := r.qp(ibv.QPConfig{MaxInline: 16})
		view, buf, completed := must(bnxtdv.NewView(r.first)), r.mr.Slice(0, 8), 0
		var calls int64
		allocs := testing.AllocsPerRun(300, func() {
			calls -= runtime.NumCgoCall()
			must(c.PostRecv([]ibv.RecvWR{{Buf: buf}}))
			must(c.PostSend([]ibv.SendWR{{Buf: buf, Flags: ibv.SendInline}}))
			must(0, errors.Join(c.Recv(0, buf), c.Send(0, buf)))
			calls += runtime.NumCgoCall()
			r.adapter.Step()
			calls -= runtime.NumCgoCall()
			completed += must(r.first.Poll(make([]ibv.WC, 1)))
			for range view.All() {
				completed++
			}
			calls += runtime.NumCgoCall()
		})
		require.Equal(t, 4*301, completed)
		require.Zero(t, allocs)
		// The count is the process's, and the device's reader of events calls C as it starts.
		require.Less(t, calls, int64(5))
	})
}

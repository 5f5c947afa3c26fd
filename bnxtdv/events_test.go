//go:build linux && cgo && amd64

package bnxtdv_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/bnxt"
)

// raise has the adapter raise an event, and returns once the device has handled it.
func (r *rig) raise(event ibv.EventType, source func(*sim.Device) *sim.Source) {
	events := must(r.dev.Subscribe(ibv.SubscriptionConfig{}))
	r.adapter.Do(func(d *sim.Device) { source(d).Raise(sim.Event(event)) })
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	for seen := false; !seen; {
		seen = must(events.Next(ctx)).Type == event
	}
}

func (c conn) source(d *sim.Device) *sim.Source { return &d.QP(c.Num()).Source }

// die stops the QP with no terminal CQE.
func (c conn) die() {
	c.r.adapter.Do(func(d *sim.Device) {
		bnxt.Mute(d.QP(c.Num()))
		d.QP(c.Num()).Fail()
	})
}

func TestErrorEventsFlush(t *testing.T) {
	rigs := []*rig{newRig(t, "bnxt-p5")}
	if newProvider(t) {
		rigs = append(rigs, openRig(t, "bnxt-p5"))
	}
	for _, r := range rigs {
		for _, event := range []ibv.EventType{ibv.EventQPFatal, ibv.EventQPRequestError, ibv.EventQPAccessError, ibv.EventPathMigrationError} {
			c := r.qp(ibv.QPConfig{SendCQ: r.cq(16), RecvCQ: r.cq(16)})
			c.exchange(1)
			c.receives(1)
			c.sends(2)
			c.die()
			r.raise(event, c.source)
			require.Equal(t, []ibv.WC{c.sent(0, ok, 0), c.sent(2, flushed, 0)}, r.poll(c.SendCQ(), 1), event)
			require.Equal(t, []ibv.WC{c.received(0, ok, 8), c.received(1, flushed, 0)}, r.poll(c.RecvCQ(), 1), event)
		}
	}
}

func TestLateEventSparesAResetQP(t *testing.T) {
	r := newRig(t, "bnxt-p5")
	c := r.qp(ibv.QPConfig{})
	c.die()
	require.NoError(t, c.Reset())
	require.NoError(t, c.Connect(must(c.Endpoint()), ibv.ConnectConfig{}))
	c.receives(1)
	c.sends(2)
	r.raise(ibv.EventQPFatal, c.source)
	require.Empty(t, r.poll(r.first, 1))
	r.adapter.Step()
	require.Equal(t, []ibv.WC{c.received(1, ok, 8), c.sent(2, ok, 0)}, r.poll(r.first, 1))
}

func TestSRQErrorFlushesOnlyTheStoppedQP(t *testing.T) {
	r := newRig(t, "bnxt-p5")
	cfg := ibv.QPConfig{SendCQ: r.cq(16), SRQ: must(r.pd.CreateSRQ(ibv.SRQConfig{}))}
	dead, alive := r.qp(cfg), r.qp(cfg)
	dead.sends(1)
	alive.sends(2)
	dead.die()
	r.raise(ibv.EventSRQError, func(d *sim.Device) *sim.Source { return &d.QP(dead.Num()).SRQ.Source })
	require.Equal(t, []ibv.WC{dead.sent(1, flushed, 0)}, r.poll(r.first, 1))
}

// Neither the kernel nor the provider takes this for the end of the QP, whose
// sends the adapter may still be reading.
func TestFailedSharedReceiveFlushesNothing(t *testing.T) {
	r := newRig(t, "bnxt-p5")
	srq := must(r.pd.CreateSRQ(ibv.SRQConfig{}))
	c := r.qp(ibv.QPConfig{SRQ: srq})
	require.NoError(t, srq.Recv(1, r.mr.Buffer()))
	c.sends(2)
	r.inject(r.first, c.receive(rc, 2, 0, 0).flags(1))
	failed := c.received(1, ibv.StatusLocalLength, 0)
	failed.VendorErr = 2
	require.Equal(t, []ibv.WC{failed}, r.poll(r.first, 1))
	r.inject(r.first, c.request(0, 1))
	require.Equal(t, []ibv.WC{c.sent(2, ok, 0)}, r.poll(r.first, 1))
}

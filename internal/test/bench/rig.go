//go:build linux && cgo && amd64

package bench

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/goibv/goibv/bnxtdv"
	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibvsim"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/models"
	"github.com/goibv/goibv/internal/test/rdmacore"
	"github.com/goibv/goibv/mlx5dv"
	"github.com/goibv/goibv/mthcadv"
)

// errLeftOut marks a cell that the installed provider is known to be unable to do.
var errLeftOut = errors.New("left out")

// closers undoes a setup, last step first.
type closers []func() error

func (c *closers) onClose(f func() error) { *c = append(*c, f) }

func (c *closers) close() (err error) {
	for _, f := range slices.Backward(*c) {
		err = errors.Join(err, f())
	}
	*c = nil
	return err
}

// host is a simulated adapter, opened for one path.
type host struct {
	model   ibvsim.Model
	path    Path
	adapter *sim.Control
	pd      *ibv.PD
}

// open starts an adapter, which undo closes. Make its queues before opening another:
// libmlx5 gives queues the locks that the latest context asked for.
func open(undo *closers, model ibvsim.Model, p Path) (*host, error) {
	if model == ibvsim.EFA && p.direct() && rdmacore.Before(60) {
		return nil, fmt.Errorf("%w: efadv needs rdma-core 60 for CQs with events", errLeftOut)
	}
	adapter, err := models.Start(string(model), sim.Config{Bench: true})
	if err != nil {
		return nil, err
	}
	undo.onClose(adapter.Close)
	var opts []ibv.Option
	if p.direct() {
		opts = append(opts, ibv.RequireDirect(mlx5dv.Driver, bnxtdv.Driver, mthcadv.Driver, efadv.Driver))
	}
	// The variable drops the locks that libmlx5's classic calls otherwise keep.
	lockFree := "0"
	if p == PathCOwner {
		lockFree = "1"
	}
	if err := os.Setenv("MLX5_SINGLE_THREADED", lockFree); err != nil {
		return nil, err
	}
	dev, err := ibv.Open(adapter.Name(), opts...)
	if err != nil {
		return nil, err
	}
	undo.onClose(dev.Close)
	pd, err := dev.AllocPD()
	return &host{model, p, adapter, pd}, err
}

// loops is one path's way to do each step. Requests get the ids from id, or from
// 0, up to end. The batch is 1 or batchSize. A loop gives 0 or its sum, or failed.
type loops interface {
	empty(n int) uint64
	recv(end uint64, batch int) uint64
	send(id, end uint64, batch int) uint64
	// poll adds up the ids, and the lengths and details of the receives.
	poll(n, batch int) uint64
}

// rig is the queues for one op on one path: QPs that send to themselves, on one CQ.
type rig struct {
	*host
	*work
	*closers
	loops
	// run has the adapter do all that was posted.
	run func()
}

// rigs gives two rigs for c-owner, of which the faster counts, and otherwise one.
func (h *host) rigs(undo *closers, o Op) ([]*rig, error) {
	const broadcom = 0x14e4
	if fault := providerqueue.FaultsOf(broadcom).SRQ; fault != nil && o.srq && !h.path.direct() && family(h.model) == "bnxt" {
		return nil, fmt.Errorf("%w: %w", errLeftOut, fault)
	}
	if o.request >= reqKey && rdmacore.Before(36) {
		return nil, fmt.Errorf("%w: libmlx5 cannot configure keys", errLeftOut)
	}
	if o.efa = h.model == ibvsim.EFA; o.efa {
		if err := h.lackOfEFA(o); err != nil {
			return nil, err
		}
	}
	modes := []bool{false}
	if h.path == PathCOwner && o.timed != stepRecv {
		modes = append(modes, true)
	}
	var rigs []*rig
	for _, extended := range modes {
		w, err := newWork(h.pd, o)
		if err != nil {
			return nil, err
		}
		undo.onClose(w.mr.Close)
		r := &rig{host: h, work: w, closers: undo, run: h.adapter.Step}
		if r.loops, err = r.makeLoops(extended); err != nil {
			return nil, err
		}
		rigs = append(rigs, r)
	}
	return rigs, nil
}

func (r *rig) makeLoops(extended bool) (loops, error) {
	if r.path == PathCgo || r.path.direct() {
		return r.makeAPI()
	}
	if r.efa {
		return r.makeEFAProvider()
	}
	p, err := r.makeProvider(extended)
	if err == nil && r.path == PathBare {
		return &bare{work: p.work}, nil
	}
	return p, err
}

// entries is the size of the CQ, with the one to spare that a view needs.
func (r *rig) entries() int {
	if r.efa && r.view { // efadv's view needs entries to spare
		return 2*r.depth() + batchSize
	}
	return r.sets()*r.completions + 1
}

func (r *rig) connectedQP(cfg ibv.QPConfig) (*ibv.QP, error) {
	create := r.pd.CreateQP
	if r.efa && cfg.Transport == ibv.RC {
		cfg.Transport = efadv.SRD
		create = func(cfg ibv.QPConfig) (*ibv.QP, error) { return efadv.CreateQP(r.pd, cfg, efadv.QPOptions{}) }
	}
	qp, err := create(cfg)
	if err != nil {
		return nil, err
	}
	r.onClose(qp.Close)
	self, err := qp.Endpoint()
	if err != nil || cfg.Transport != ibv.RC {
		return qp, err
	}
	return qp, qp.Connect(self, ibv.ConnectConfig{})
}

// address directs the datagrams to the QP with that number, on the port of another.
func (r *rig) address(beside *ibv.QP, qpn uint32) error {
	port, err := beside.Endpoint()
	if err != nil {
		return err
	}
	ah, err := r.pd.CreateAH(port.Address(ibv.PathConfig{}))
	if err != nil {
		return err
	}
	r.onClose(ah.Close)
	r.sendTo(ah, qpn)
	return nil
}

func (r *rig) makeAPI() (loops, error) {
	owner := r.path == PathOwner
	cq, err := r.pd.Device().CreateCQ(ibv.CQConfig{Entries: r.entries(), SingleOwner: owner})
	if err != nil {
		return nil, err
	}
	r.onClose(cq.Close)
	a := &api{work: r.work, cq: cq}
	if r.request >= reqXRC {
		return r.makeAddressed(a)
	}
	if r.srq {
		if a.shared, err = r.pd.CreateSRQ(ibv.SRQConfig{Depth: r.depth(), SingleOwner: owner}); err != nil {
			return nil, err
		}
		r.onClose(a.shared.Close)
	}
	cfg := ibv.QPConfig{SendCQ: cq, SRQ: a.shared, SendDepth: r.depth(), RecvDepth: r.depth(), MaxInline: r.request.maxInline(), SingleOwner: owner}
	cfg.MaxSendSGE, _ = r.request.shape()
	if r.request == reqDatagram {
		cfg.Transport = ibv.UD
	}
	a.queues = make([]*ibv.QP, r.qps)
	for i := range a.queues {
		if a.queues[i], err = r.connectedQP(cfg); err != nil {
			return nil, err
		}
	}
	if r.request == reqDatagram || r.efa {
		if err := r.address(a.queues[0], a.queues[0].Num()); err != nil {
			return nil, err
		}
	}
	switch {
	case r.path == PathWR:
		return literals{a}, nil
	case r.efa:
		return newEFALoops(a)
	case r.view:
		return newViewed(a, family(r.model))
	}
	return a, nil
}

package rdmamsg

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/goibv/goibv/ibv"
)

const (
	// sendDepth keeps the ring of an mlx5 within two pages.
	sendDepth = 32
	// Each poller of a device has room for four times the connections of the last, up to a limit.
	fewestSeats, mostSeats = 16, 1024
	pollBatch              = 64
	sharedDepth            = 256
)

// poller is a CQ, the goroutine that waits on it, and where there can be one an SRQ.
// The CQ has room for all that its connections can have outstanding, whatever their peers do.
type poller struct {
	*device
	cq     *ibv.CQ
	srq    *ibv.SRQ
	shared receiver
	conns  []atomic.Pointer[Conn]
	vacant []int // under the host's opening lock
	wcs    [pollBatch]ibv.WC
	ended  chan struct{} // closed when the goroutine returns
	// Spare blocks come from the pool together, and wait in spares to replace receives. A run of
	// completions gives those back together that it has freed.
	spare, freed []*block
	spares       [pollBatch]*block
}

// findSpares leaves at least one spare, and takes at most so many from the pool.
func (p *poller) findSpares(most int) {
	if pool := &p.host.pool; len(p.spare) == 0 {
		p.spare = pool.getSome(p.spares[:0], p.host.cfg.EagerSize, most)
		pool.own.Add(int64(len(p.spare)))
	}
}

// useSpares gives up the first n.
func (p *poller) useSpares(n int) {
	p.spare = p.spare[n:]
	p.host.pool.own.Add(-int64(n))
}

// recvDepth is what a connection's peer may have under way: messages, their credits, and a close.
func (c *Config) recvDepth() int { return 2*c.Window + 1 }

func (d *device) newPoller() (_ *poller, err error) {
	p, cfg, attr := &poller{device: d, ended: make(chan struct{}), freed: make([]*block, 0, 4*sendDepth)}, &d.host.cfg, d.Attr()
	each, base := sendDepth+cfg.recvDepth(), 0
	if d.shared != nil && !d.host.tuning.noSRQ {
		base = min(max(sharedDepth, cfg.recvDepth()), attr.MaxSRQDepth)
		switch p.srq, err = d.shared.pd.CreateSRQ(ibv.SRQConfig{Depth: base}); {
		case err == nil:
			each, err = sendDepth, p.shared.fill(d.host, d.shared, p.srq, base)
		case errors.Is(err, errors.ErrUnsupported):
			err = nil
		}
	}
	seats := max(min(fewestSeats<<(2*min(len(d.pollers), 8)), mostSeats, (attr.MaxCQEntries-base-1)/each), 1)
	if err == nil {
		p.cq, err = d.CreateCQ(ibv.CQConfig{Entries: base + seats*each, Spin: cfg.Spin, Vector: len(d.pollers) % max(attr.CompletionVectors, 1)})
	}
	if err != nil {
		if p.srq != nil && p.srq.Close() == nil {
			p.shared.free()
		}
		return nil, err
	}
	p.conns = make([]atomic.Pointer[Conn], seats)
	for i := range seats {
		p.vacant = append(p.vacant, seats-1-i)
	}
	if d.pollers = append(d.pollers, p); !d.host.tuning.noPollers {
		d.polling.Go(p.run)
	} else {
		close(p.ended)
	}
	return p, nil
}

func (p *poller) seat(c *Conn) {
	last := len(p.vacant) - 1
	c.poller, c.seat, p.vacant = p, p.vacant[last], p.vacant[:last]
	p.users.Add(1)
}

func (p *poller) leave(c *Conn) {
	p.conns[c.seat].Store(nil)
	p.host.opening.Lock()
	p.vacant = append(p.vacant, c.seat)
	p.host.opening.Unlock()
	p.users.Done()
}

func (p *poller) run() {
	defer close(p.ended)
	defer func() { putAll(p.spare); p.useSpares(len(p.spare)) }()
	for {
		n, err := p.cq.Wait(p.ctx, p.wcs[:])
		if p.handle(p.wcs[:n]); p.ctx.Err() != nil {
			return
		}
		if err == nil {
			continue
		}
		// A completion may have been lost, and with it the order of any connection here.
		for i := range p.conns {
			if c := p.conns[i].Load(); c != nil {
				c.failWith(err)
			}
		}
		if !errors.Is(err, ibv.ErrBadCompletion) {
			if p.host.begin(func() {}) == nil { // or else Close sees to it
				go func() { defer p.host.work.Done(); p.abandon() }()
			}
			return
		}
	}
}

// lastID marks the completion that follows all others of a QP.
const lastID = math.MaxUint64

// settle waits until the poller has handled what it has been given of a drained connection.
func (p *poller) settle(c *Conn) {
	settled := make(chan struct{})
	c.mu.Lock()
	c.settled = settled
	c.mu.Unlock()
	_ = p.cq.Inject(ibv.WC{ID: lastID, QP: c.qp}) // if the CQ has failed, the poller ends
	select {
	case <-settled:
	case <-p.ended:
	}
}

// handle gives each run of completions to its connection.
func (p *poller) handle(wcs []ibv.WC) {
	for len(wcs) > 0 {
		qp, n := wcs[0].QP, 0
		if c := p.conns[qp.ID()].Load(); c != nil && c.qp == qp {
			n = c.complete(wcs)
		}
		if n == 0 {
			p.shared.recycle(&wcs[0])
		}
		wcs = wcs[max(n, 1):]
	}
}

// receiver keeps a receive queue full. A receive's ID is its index.
type receiver struct {
	queue recvQueue
	pool  *pool
	slots []*block
	owed  []ibv.Receive
}

type recvQueue interface {
	RecvList([]ibv.Receive) (int, error)
}

func (r *receiver) fill(h *Host, d *domain, queue recvQueue, depth int) error {
	r.queue, r.pool = queue, &h.pool
	for id := range depth {
		b := r.pool.get(h.cfg.EagerSize)
		if err := b.locateIn(d); err != nil {
			b.drop()
			return err
		}
		r.slots = append(r.slots, b)
		r.pool.own.Add(1)
		r.owe(uint64(id))
	}
	return r.repost()
}

func (r *receiver) owe(id uint64) {
	r.owed = append(r.owed, ibv.Receive{ID: id, Buf: r.slots[id].whole})
}

func (r *receiver) repost() error {
	_, err := r.queue.RecvList(r.owed)
	r.owed = r.owed[:0]
	return err
}

// recycle takes back an SRQ's receive from a connection that has gone.
func (r *receiver) recycle(wc *ibv.WC) {
	if wc.Op.IsRecv() && r.queue != nil {
		r.owe(wc.ID)
		_ = r.repost() // it fails only on a lost device, of which the CQ tells
	}
}

// free follows the closing of the queue.
func (r *receiver) free() {
	for _, b := range r.slots {
		b.drop()
		r.pool.own.Add(-1)
	}
	r.slots = nil
}

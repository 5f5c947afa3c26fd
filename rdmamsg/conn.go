package rdmamsg

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/service"
	"github.com/goibv/goibv/rdmacm"
)

// Conn is a connection. It has no goroutine or timer of its own.
type Conn struct {
	// These are fixed once the handshake is over.
	host          *Host
	poller        *poller
	seat          int
	domain        *domain
	qp            *ibv.QP
	cm            *rdmacm.Conn
	local, remote netip.AddrPort
	peer          hello
	iwarp         bool
	// window is the most messages under way in each direction.
	window int
	// eager is the longest message that goes into one of the peer's receives.
	eager int
	// control has a place for the header and description of each request in the send queue.
	control struct {
		block *block
		buf   ibv.Buffer
	}

	mu sync.Mutex
	sending
	receiving
	lending
	stats Stats
	// readers wait in Recv, and writers for anything else.
	readers, writers waiters

	// A connection that has failed has a cause, and is dead once the adapter has let go of
	// everything. Only then do calls fail.
	cause         error
	started, dead bool
	closed        bool
	peerClosed    bool
	// These count ticks: with a request unanswered, and since Close.
	silence, lingered int
	heard             bool // since the last tick
}

var errPeerClosed = fmt.Errorf("%w: the peer has closed the connection", syscall.EPIPE)

func (c *Conn) makeQueues(port int) (err error) {
	p, h := c.poller, c.host
	if c.domain = p.device.shared; c.domain == nil {
		if c.domain, err = newDomain(p.Device, 0); err != nil {
			return err
		}
	}
	cfg := ibv.QPConfig{SendCQ: p.cq, SRQ: p.srq, SendDepth: sendDepth, RecvDepth: h.cfg.recvDepth(), ID: uint64(c.seat), SingleOwner: true, Path: ibv.PathConfig{Port: port}}
	if c.iwarp = p.iwarp; c.iwarp {
		cfg.MaxSendSGE = 2
	}
	if c.qp, err = c.domain.pd.CreateQP(cfg); err != nil {
		return err
	}
	c.control.block = h.pool.get(sendDepth * controlSize)
	h.pool.own.Add(1)
	if c.control.buf, err = c.domain.locate(c.control.block, 0, sendDepth*controlSize); err != nil {
		return err
	}
	if c.receiver = &p.shared; p.srq == nil {
		c.receiver = new(receiver)
		err = c.receiver.fill(h, c.domain, c.qp, cfg.RecvDepth)
	}
	p.conns[c.seat].Store(c)
	return err
}

// start follows the handshake, whose outcome was err. Frames may have arrived already.
func (c *Conn) start(cm *rdmacm.Conn, err error) error {
	h := c.host
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cm = cm; err == nil {
		c.peer, err = parseHello(cm.PrivateData())
		c.window, err = min(int(c.peer.Window), h.cfg.Window), failure("dial", err)
		if c.eager = int(min(c.peer.EagerSize, MaxSize)); c.iwarp {
			c.eager -= headerSize
		}
		c.eager = min(c.eager, int(min(c.peer.MaxMessage, MaxSize)))
	}
	if err == nil {
		err = failure("dial", h.begin(func() { h.conns[c] = struct{}{} }))
	}
	if err != nil {
		c.cause = err
		c.shut()
		h.work.Add(1) // the handshake is counted still
	} else {
		context.AfterFunc(cm.Context(), func() { c.failWith(context.Cause(cm.Context())) })
	}
	if c.started = true; c.cause != nil {
		go c.tearDown()
	}
	return err
}

func (c *Conn) failWith(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(cause)
}

// fail ends the connection. Of the causes that race, the most telling stays.
func (c *Conn) fail(cause error) {
	switch cause = service.Translate(cause, c.poller.iwarp); {
	case service.Stopped(cause):
		cause = service.ErrReset
	case errors.Is(cause, ibv.StatusLocalLength), errors.Is(cause, ibv.StatusRemoteInvalidRequest):
		cause = fmt.Errorf("%w: %w", ErrProtocol, cause)
	}
	if c.cause == nil && c.started {
		go c.tearDown()
	}
	vague := errors.Is(c.cause, service.ErrReset) && !errors.Is(cause, os.ErrClosed)
	if c.cause == nil || !c.dead && (vague || errors.Is(cause, ibv.ErrDeviceLost)) {
		c.cause = cause
	}
}

// tearDown frees the queues at once, for a device that is being removed waits for that.
func (c *Conn) tearDown() {
	h, p := c.host, c.poller
	defer h.work.Done()
	if c.cm != nil {
		_ = c.cm.Close() // it is freed whatever the error
	}
	stopped := true
	if c.qp != nil {
		// What has arrived is still owed to the reader.
		ctx, cancel := context.WithTimeout(p.ctx, h.cfg.Timeout)
		_ = c.qp.Drain(ctx) // Close stops it all the same
		cancel()
		if _, err := c.qp.Query(); errors.Is(err, ibv.ErrDeviceLost) {
			c.failWith(err)
		}
		if p.conns[c.seat].Load() == c {
			p.settle(c)
		}
		stopped = c.qp.Close() == nil
	}
	c.mu.Lock()
	c.detached = true
	c.mu.Unlock()
	if c.domain != nil && c.domain != p.device.shared {
		stopped = c.domain.close() == nil && stopped
	}
	// Memory that an adapter may still touch is never used again.
	if stopped = c.closeWindows() && stopped; stopped {
		c.freeMemory()
	}
	p.leave(c)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.dead = true
	c.forget()
	c.readers.wake()
	c.writers.wake()
}

func (c *Conn) freeMemory() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.requests.len() > 0 {
		r := c.requests.at(c.requests.first)
		r.block.drop()
		c.requests.pop(r)
	}
	for l := range c.loans {
		l.block.drop()
		l.block = nil
	}
	if c.control.block != nil {
		c.control.block.drop()
		c.host.pool.own.Add(-1)
	}
	if c.receiver != nil && c.poller.srq == nil {
		c.receiver.free()
	}
}

// forget takes a connection that is both closed and dead out of its host.
func (c *Conn) forget() {
	if h := c.host; c.closed && c.dead {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.past.add(c.stats)
		delete(h.conns, c)
	}
}

// shut ends the caller's use of the connection.
func (c *Conn) shut() {
	c.closed = true
	for c.inbox.len() > 0 {
		a := c.inbox.at(c.inbox.first)
		a.block.drop()
		c.inbox.pop(a)
	}
	c.forget()
	c.readers.wake()
	c.writers.wake()
}

func (c *Conn) abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fail(os.ErrClosed); !c.closed {
		c.shut()
	}
}

// Close returns at once. What has been sent still reaches the peer, if that takes it within
// [Config.Timeout] and the host stays open. Unread messages are dropped, and loans end.
func (c *Conn) Close() error {
	if c == nil || c.host == nil {
		return failure("close", errZero)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.failure("close", os.ErrClosed)
	}
	if c.shut(); c.peerClosed {
		c.fail(os.ErrClosed)
	} else if c.cause == nil {
		c.sendFrame(kindClose).signalled = true // the peer disconnects once it has everything
		c.post()
	}
	return nil
}

// tick keeps a request under way while anybody waits, and gives up on a peer that answers
// none. The adapter's retries do not suffice: those for a missing receive never end.
func (c *Conn) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	heard := c.heard
	c.heard = false
	if c.closed {
		c.lingered++
	}
	switch {
	case c.cause != nil:
	case c.lingered > ticks:
		c.fail(os.ErrClosed)
	case c.signalled > c.completed:
		if c.silence++; c.silence > ticks {
			c.fail(service.ErrSilent)
		}
	case c.requests.len() > 0, !heard && len(c.readers)+len(c.writers) > 0:
		c.probe()
	}
}

// usable gives nil if the connection takes new work. If it has failed, it waits to say why.
func (c *Conn) usable(ctx context.Context) error {
	for !c.closed && c.cause != nil && !c.dead {
		if err := c.wait(ctx, &c.writers); err != nil {
			return err
		}
	}
	switch {
	case c.closed:
		return os.ErrClosed
	case c.peerClosed:
		return errPeerClosed
	}
	return c.cause
}

// ending is why a dead connection did not finish a request.
func (c *Conn) ending() error {
	if c.closed {
		return os.ErrClosed
	}
	return c.cause
}

func (c *Conn) failure(verb string, err error) error {
	if err == nil || err == context.Canceled || err == context.DeadlineExceeded { //nolint:errorlint // a context's error goes back as it is
		return err
	}
	return &ibv.Error{Verb: verb, Object: c.remote.String(), Err: err}
}

// waiters are goroutines that are parked until the connection changes.
type waiters []chan struct{}

var wakeups = sync.Pool{New: func() any { return make(chan struct{}, 1) }}

func (w *waiters) wake() {
	for _, wakeup := range *w {
		wakeup <- struct{}{}
	}
	*w = (*w)[:0]
}

// wait gives up the lock until the list is woken or ctx ends.
func (c *Conn) wait(ctx context.Context, list *waiters) (err error) {
	wakeup := wakeups.Get().(chan struct{})
	defer wakeups.Put(wakeup)
	*list = append(*list, wakeup)
	c.mu.Unlock()
	select {
	case <-wakeup:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if c.mu.Lock(); err == nil {
		return nil
	}
	if at := slices.Index(*list, wakeup); at >= 0 {
		*list = slices.Delete(*list, at, at+1)
	} else {
		<-wakeup
	}
	return err
}

// LocalAddr is this side's address.
func (c *Conn) LocalAddr() netip.AddrPort { return c.orZero().local }

// RemoteAddr is the peer's address.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.orZero().remote }

// DataPath says who posts and polls for the connection.
func (c *Conn) DataPath() ibv.DataPath { return c.orZero().qp.DataPath() }

// Stats takes a snapshot.
func (c *Conn) Stats() Stats {
	c = c.orZero()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

func (c *Conn) orZero() *Conn {
	if c == nil {
		return new(Conn)
	}
	return c
}

func (c *Conn) zero(ctx context.Context) bool { return c == nil || c.host == nil || ctx == nil }

// check is the first step of a call. Those of each message call it only if it will fail.
func (c *Conn) check(ctx context.Context, verb string) error {
	if c.zero(ctx) {
		return failure(verb, errZero)
	}
	return ctx.Err()
}

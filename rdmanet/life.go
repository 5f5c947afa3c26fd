package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/service"
	"github.com/goibv/goibv/rdmacm"
)

// newConn takes over cm and q. From here on the device's pollers handle the
// completions, and the watchdog looks after the peer.
func newConn(cm *rdmacm.Conn, q *queues, peer hello, cfg *Config) *Conn {
	c := &Conn{
		local: Addr{cm.LocalAddr()}, remote: Addr{cm.RemoteAddr()}, cfg: cfg,
		cm: cm, queues: q, peerRing: peer.Ring, released: make(chan struct{}),
		flow: flow{
			sendRing: uint64(q.send.Len()), recvRing: uint64(q.recv.Len()), peerRing: peer.Ring.Len,
			peerSlots: uint32(peer.Slots), resizes: peer.Features&q.hello().Features&featureResize != 0,
		},
	}
	c.reader.L, c.writer.L = &c.mu, &c.mu
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peerHome = peer.Ring; c.flow.resizes {
		c.peerHome = peer.Home
	}
	q.dev.conns.Store(q.sendCQ, c)
	q.dev.conns.Store(q.recvCQ, c)
	c.watch()
	context.AfterFunc(cm.Context(), func() { c.endWith(context.Cause(cm.Context())) })
	return c
}

// start lets frames flow.
func (c *Conn) start(dialled bool) *Conn {
	c.mu.Lock()
	if dialled {
		c.greet()
		c.shrinkRecv() // it had to offer a ring that would do for any listener
	}
	c.mu.Unlock()
	c.notified(c.queues.recvCQ)
	return c
}

func (c *Conn) endWith(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(cause)
}

// end stops the connection, unless cause is nil. Of the causes that race, the most telling stays.
func (c *Conn) end(cause error) {
	if c.cause == nil && cause != nil {
		go c.finish()
	}
	if c.cause == nil || service.Stopped(c.cause) && cause != nil {
		c.cause = cause
	}
}

// finish frees a connection as soon as it has ended: a device that is being
// removed waits for that.
func (c *Conn) finish() {
	q := c.queues
	c.unwatch()
	c.mu.Lock()
	q.dev.conns.Delete(q.sendCQ)
	q.dev.conns.Delete(q.recvCQ)
	// What arrived before the end is still owed to the reader. With no receive posted
	// again, this is bounded.
	for c.reap() || c.receive() {
		continue
	}
	if !errors.Is(c.cause, ErrProtocol) {
		c.cause = cmp.Or(context.Cause(c.cm.Context()), c.cause)
	}
	c.err = translate(c.cause, q.notices != nil)
	if c.closing != nil {
		c.closing.Stop()
	}
	c.reader.Broadcast()
	c.writer.Broadcast()
	c.mu.Unlock()

	c.releaseErr = errors.Join(c.cm.Close(), q.close())
	close(c.released)
}

// translate gives the reason for a connection's end in a socket's terms.
func translate(err error, iwarp bool) error {
	switch err = service.Translate(err, iwarp); {
	case service.Stopped(err):
		// The adapter stopped the QP itself: the link went down, or the peer reached past the ring.
		return fmt.Errorf("%w: %w", syscall.ECONNABORTED, err)
	case errors.As(err, new(ibv.Status)):
		// Between two ends that keep the rules, no request fails in another way.
		return fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	return err
}

// Close wakes blocked calls, waits until the peer's adapter has all that was
// written, and frees the connection. That takes a round trip, whether or not the
// peer is reading or running, and at most [Config.Timeout]; the process may then
// exit. It gives an error if written bytes may not have reached a peer that still
// wanted them. [Config.Linger] shortens the wait, and the rest goes on in the background.
func (c *Conn) Close() error {
	if c.zero() {
		return zeroError("close")
	}
	if !c.shut() {
		return c.fail("close", net.ErrClosed)
	}
	var (
		expired    <-chan time.Time
		releaseErr error
	)
	if c.cfg.Linger < 0 {
		return nil
	} else if c.cfg.Linger > 0 {
		expired = time.After(c.cfg.Linger)
	}
	select {
	case <-c.released:
		releaseErr = c.releaseErr
	case <-expired:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if f := &c.flow; max(c.delivered, f.freed) < f.written && f.peerEnded != kindClose {
		return c.fail("close", cmp.Or(c.err, os.ErrDeadlineExceeded))
	}
	return c.fail("close", releaseErr)
}

// shut starts to close the connection, unless that has been done.
func (c *Conn) shut() (first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return false
	}
	c.closed = true
	for _, w := range []*waiter{&c.reader, &c.writer} {
		w.setDeadline(time.Time{})
		w.Broadcast()
	}
	f := &c.flow
	if f.peerEnded == kindClose {
		f.written = f.sent // nobody would read the rest
	}
	if f.ending = kindClose; c.cause == nil {
		c.closing = time.AfterFunc(c.cfg.Timeout, func() { c.endWith(service.ErrSilent) })
		c.flush()
	}
	return true
}

// reset frees a connection that nobody has been given, and waits for no peer.
func (c *Conn) reset() {
	c.endWith(net.ErrClosed)
	<-c.released
}

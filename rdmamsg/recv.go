package rdmamsg

import (
	"context"
	"io"
	"os"

	"github.com/goibv/goibv/ibv"
)

// receiving is the messages that have arrived, and the connection's part in flow control as a receiver.
type receiving struct {
	receiver *receiver // the poller's, or its own
	// detached says that the QP is closed, and its completions count no more.
	detached bool
	settled  chan struct{}
	// broken says that a frame was bad or was dropped, so that no later one counts.
	broken bool
	inbox  fifo[arrival]
	// owed counts the messages that have been taken since the last frame went out.
	owed int

	// unread counts the large messages that no read has been queued for, and reading is the
	// bytes of the others. lastRead is the number after the last of their requests.
	unread, reading int
	lastRead        uint64
	fetching        bool
}

type arrival struct {
	block    *block // nil for an empty message, and for a large one that is unread
	from, to int
	remote   ibv.RemoteBuffer
	// readBy is the number after the last request that reads a large message.
	readBy uint64
}

func (a *arrival) unread() bool { return a.remote.Len > 0 && a.block == nil }

// Recv waits for the next message, which is yours to release. After the peer's last it gives
// [io.EOF]. If ctx ends first, no message is lost.
func (c *Conn) Recv(ctx context.Context) (Buffer, error) {
	const verb = "receive"
	if c.zero(ctx) || ctx.Err() != nil {
		return Buffer{}, c.check(ctx, verb)
	}
	if c.mu.Lock(); c.unread|c.reading != 0 || c.inbox.len() == 0 {
		if err := c.awaitMessage(ctx); err != nil {
			if c.mu.Unlock(); err != io.EOF { //nolint:errorlint // that goes back as it is
				err = c.failure(verb, err)
			}
			return Buffer{}, err
		}
	}
	a := c.inbox.at(c.inbox.first)
	c.stats.Received++
	c.stats.ReceivedBytes += uint64(a.to - a.from)
	// The sender of a large message waits to have its memory back.
	if c.owed++; a.remote.Len > 0 || 2*c.owed >= c.window {
		if c.reading -= int(a.remote.Len); c.cause == nil {
			c.sendFrame(kindCredit)
			c.post()
		}
	}
	var msg Buffer
	if a.block != nil {
		msg = a.block.buffer(a.from, a.to)
	}
	c.inbox.pop(a)
	c.mu.Unlock()
	return msg, nil
}

// awaitMessage waits until the first message of the inbox is whole.
func (c *Conn) awaitMessage(ctx context.Context) error {
	for !c.closed {
		if c.unread > 0 && !c.fetching && c.cause == nil {
			if again, err := c.fetch(); err != nil {
				return err
			} else if again {
				continue
			}
		}
		if c.inbox.len() > 0 {
			if a := c.inbox.at(c.inbox.first); !a.unread() && a.readBy <= c.completed {
				return nil
			}
		} else if c.peerClosed {
			return io.EOF
		}
		if c.dead {
			return c.cause
		}
		if err := c.wait(ctx, &c.readers); err != nil {
			return err
		}
	}
	return os.ErrClosed
}

// fetch starts to read the first large message that is unread, if there is room for it. It
// gives up the lock to find memory, and reports whether it did.
func (c *Conn) fetch() (again bool, _ error) {
	number := c.inbox.first
	for !c.inbox.at(number).unread() {
		number++
	}
	remote := c.inbox.at(number).remote
	size := int(remote.Len)
	if c.reading > 0 && c.reading+size > c.host.cfg.MaxPending {
		return false, nil
	}
	c.fetching = true
	c.mu.Unlock()
	b := c.host.pool.get(size)
	local, sink, err := c.prepareTransfer(ibv.OpRead, b, 0, size)
	c.mu.Lock()
	c.fetching = false
	c.readers.wake()
	if err != nil || c.closed || c.cause != nil {
		abandon(b, sink)
		if c.closed || c.cause != nil {
			return true, nil
		}
		if number != c.inbox.first { // the messages before it may free the memory that it lacks
			err = nil
		}
		return false, err
	}
	b.state.Add(1) // the request's
	c.unread, c.reading, c.lastRead = c.unread-1, c.reading+size, c.transfer(ibv.OpRead, b, local, sink, remote)
	a := c.inbox.at(number)
	a.block, a.to, a.readBy = b, size, c.lastRead
	return true, nil
}

// complete is the poller's call. It takes the leading completions that are the connection's, and counts them.
func (c *Conn) complete(wcs []ibv.WC) (n int) {
	if c.mu.Lock(); c.detached {
		c.mu.Unlock()
		return 0
	}
	completed, credited := c.completed, c.credited
	arrived := false
	for ; n < len(wcs) && wcs[n].QP == c.qp; n++ {
		wc := &wcs[n]
		if wc.Status != ibv.StatusSuccess {
			c.fail(wc.Err())
		} else if wc.ID == lastID {
			close(c.settled)
		} else if !wc.Op.IsRecv() {
			c.retire(wc.ID + 1)
		} else if arrived = true; !c.broken {
			if taken := c.arriveEager(wcs[n:]); taken > 0 {
				n += taken - 1
				continue
			}
			if err := c.arrive(wc); err != nil {
				c.broken = true
				c.fail(err)
			}
		}
		if wc.Op.IsRecv() && (c.cause == nil || c.poller.srq != nil) {
			c.receiver.owe(wc.ID)
		}
	}
	if p := c.poller; len(p.freed) > 0 {
		p.freed = putAll(p.freed)
	}
	// The receives are back before any frame can return their credits.
	if len(c.receiver.owed) > 0 {
		if err := c.receiver.repost(); err != nil {
			c.fail(err)
		}
	}
	c.heard = c.heard || arrived
	if c.peerClosed && (c.closed || c.unread == 0 && c.lastRead <= c.completed) {
		c.fail(errPeerClosed)
	}
	if c.posted != c.requests.end {
		c.post()
	}
	if arrived || completed < c.lastRead && c.completed != completed {
		c.readers.wake()
	}
	if c.completed != completed || c.credited != credited || c.peerClosed {
		c.writers.wake()
	}
	c.mu.Unlock()
	return n
}

// arrive takes any frame.
func (c *Conn) arrive(wc *ibv.WC) (err error) {
	inBand, cfg := c.iwarp, &c.host.cfg
	if wc.Op != ibv.OpRecv || (wc.Flags&ibv.WCImm == 0) != inBand || wc.Flags&ibv.WCInvalidated != 0 || c.peerClosed {
		return protocolf("it sent what is no frame, or a frame after its last")
	}
	var f frame
	if err := f.parse(c.receiver.slots[wc.ID].bytes(0, int(wc.Len)), wc.Imm, inBand, cfg.MaxMessage); err != nil {
		return err
	}
	if f.credits > 0 {
		if err := c.credit(f.credits); err != nil {
			return err
		}
	}
	switch {
	case f.kind == kindClose:
		c.peerClosed = true
	case f.kind == kindCredit:
	case c.inbox.len()+c.owed >= cfg.Window:
		return protocolf("it sent more than its window of %d messages", cfg.Window)
	case c.closed:
		c.owed++
	case f.kind == kindLarge:
		c.inbox.push().remote, c.unread = f.remote, c.unread+1
	case f.from == f.to:
		c.inbox.push()
	default:
		// The receive's block goes to the reader, and a spare takes its place.
		p := c.poller
		p.findSpares(1)
		spare := p.spare[0]
		if err := spare.locateIn(c.domain); err != nil {
			return err
		}
		a, slots := c.inbox.push(), c.receiver.slots
		a.block, a.from, a.to = slots[wc.ID], f.from, f.to
		slots[wc.ID] = spare
		p.useSpares(1)
	}
	return nil
}

// arriveEager is arrive for the leading eager messages that need no call, which it counts.
// Their receives are owed.
func (c *Conn) arriveEager(wcs []ibv.WC) (n int) {
	if c.iwarp || c.stopped() || wcs[0].Len == 0 {
		return 0
	}
	p, r := c.poller, c.receiver
	p.findSpares(len(wcs))
	owed := r.owed[len(r.owed):cap(r.owed)]
	n = c.swap(wcs[:min(len(wcs), len(p.spare), len(owed), len(c.inbox.items)-c.inbox.len(), c.host.cfg.Window-c.inbox.len()-c.owed)], owed, p.spare)
	r.owed = r.owed[:len(r.owed)+n]
	p.useSpares(n)
	return n
}

// swap is arriveEager's loop, which has few enough variables to keep them in registers.
func (c *Conn) swap(wcs []ibv.WC, owed []ibv.Receive, spare []*block) int {
	owed, spare = owed[:len(wcs)], spare[:len(wcs)]
	for i, next := range spare {
		wc := &wcs[i]
		if wc.QP != c.qp || wc.Status != ibv.StatusSuccess || wc.Op != ibv.OpRecv || wc.Flags&(ibv.WCImm|ibv.WCInvalidated) != ibv.WCImm ||
			wc.Len-1 >= uint32(c.host.cfg.MaxMessage) || next.domain != c.domain {
			return i
		}
		if wc.Imm != headerOf(kindEager, 0) {
			credits := uint64(wc.Imm - headerOf(kindEager, 0))
			if credits > c.sent-c.credited || c.large.len() > 0 { // or it is of another kind
				return i
			}
			c.credited += credits
		}
		to, slot := &owed[i], &c.receiver.slots[wc.ID]
		to.ID = wc.ID
		a := c.inbox.at(c.inbox.end)
		a.to = int(wc.Len)
		c.inbox.end++
		a.block, *slot, to.Buf = *slot, next, next.whole
	}
	return len(wcs)
}

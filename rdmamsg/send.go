package rdmamsg

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/goibv/goibv/ibv"
)

const (
	controlSize = headerSize + ibv.RemoteBufferSize
	// signalEvery is the most requests that share one completion.
	signalEvery = 16
)

// sending is a connection's requests, and its part in flow control as a sender.
type sending struct {
	// requests are in the send queue up to posted, and the rest wait for room there.
	requests fifo[request]
	posted   uint64
	// These are the numbers after the last request that is signalled, and that has succeeded.
	signalled, completed uint64
	lastTransfer         uint64 // the number after it

	// sent counts the messages, and credited those that the peer has taken.
	sent, credited uint64
	large          fifo[largeMessage]
	largeBytes     int
}

// request has only its block if it is a message that went out at once.
type request struct {
	op        ibv.Op
	signalled bool
	header    uint32
	buf       ibv.Buffer
	remote    ibv.RemoteBuffer
	// Its completion ends a hold on block, closes sink, and for an invalidation ends loan.
	block *block
	sink  *ibv.MR
	loan  *loan
}

// largeMessage is one that is lent to the peer until its credit comes back.
type largeMessage struct {
	number uint64
	loan   *loan
}

// Get gives a pooled buffer of up to [MaxSize] bytes.
func (c *Conn) Get(ctx context.Context, size int) (Buffer, error) {
	switch {
	case uint(size) > MaxSize, c.zero(ctx), ctx.Err() != nil:
		return Buffer{}, c.refuseGet(ctx, size)
	}
	return c.host.pool.get(size).buffer(0, size), nil
}

func (c *Conn) refuseGet(ctx context.Context, size int) error {
	const verb = "get buffer"
	switch err := c.check(ctx, verb); {
	case err != nil:
		return err
	case size < 0:
		return c.failure(verb, invalidf("the size is %d", size))
	}
	return c.failure(verb, limitf("the size is %d, and MaxSize %d", size, MaxSize))
}

// Send queues a message, and takes buf whatever the outcome. It waits while the peer is
// [Config.Window] messages behind. If it gives an error, the message was not sent.
func (c *Conn) Send(ctx context.Context, buf Buffer) error {
	// The usual message is pooled and eager, has been in this domain before, and finds room.
	switch {
	case c.zero(ctx), ctx.Err() != nil, !buf.takeAlone():
		if err := buf.take(); err != nil {
			return failure("send", err)
		}
		return c.sendAny(ctx, buf)
	case buf.block.domain != c.domain, buf.from < 0, uint(buf.to-buf.from-1) >= uint(c.eager), c.iwarp:
		return c.sendAny(ctx, buf)
	}
	if c.mu.Lock(); c.stopped() || !c.hasRoom() || c.requests.len() == len(c.requests.items) {
		c.mu.Unlock()
		return c.sendAny(ctx, buf)
	}
	c.count(buf.to - buf.from)
	c.requests.at(c.posted).block = buf.block // there is room, so no request waits before it
	id, header, payload := c.posted, headerOf(kindEager, c.owed), buf.block.whole.Slice(buf.from, buf.to)
	c.posted, c.requests.end, c.owed = id+1, id+1, 0
	var err error
	if id+1-c.signalled < signalEvery { // constant flags need no check
		err = c.qp.SendImm(id, payload, header, ibv.SendUnsignalled)
	} else {
		c.signalled, err = id+1, c.qp.SendImm(id, payload, header, 0)
	}
	if err != nil {
		c.fail(err)
	}
	c.mu.Unlock()
	return nil
}

// sendAny sends a buffer that has been taken.
func (c *Conn) sendAny(ctx context.Context, buf Buffer) error {
	const verb = "send"
	err := c.check(ctx, verb)
	if err != nil {
		buf.block.drop()
		return err
	}
	switch err = buf.check(c.host); {
	case err != nil:
	case buf.Len() > c.eager:
		err = c.sendLarge(ctx, buf)
	default:
		err = c.sendEager(ctx, buf)
	}
	if err != nil {
		buf.block.drop()
	}
	return c.failure(verb, err)
}

func (c *Conn) sendEager(ctx context.Context, buf Buffer) error {
	payload, err := c.domain.locate(buf.block, buf.from, buf.to)
	if err == nil && buf.Len() > 0 && buf.block.class != nil {
		err = buf.block.locateIn(c.domain)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err = c.admit(ctx, 0, err); err != nil {
		return err
	}
	c.count(buf.Len())
	r := c.sendFrame(kindEager)
	r.block, r.buf = buf.block, payload
	c.post()
	return nil
}

func (c *Conn) sendLarge(ctx context.Context, buf Buffer) error {
	if size := buf.Len(); size > int(min(c.peer.MaxMessage, MaxSize)) {
		return limitf("the message has %d bytes, and the peer's MaxMessage is %d", size, c.peer.MaxMessage)
	}
	l, err := c.prepareLoan(buf, ibv.AccessRemoteRead)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err = c.admit(ctx, buf.Len(), err); err != nil {
		c.discard(l)
		return err
	}
	c.open(l)
	*c.large.push(), c.largeBytes = largeMessage{c.sent, l}, c.largeBytes+buf.Len()
	c.count(buf.Len())
	c.sendFrame(kindLarge).remote = l.remote
	c.post()
	return nil
}

func (c *Conn) stopped() bool { return c.cause != nil || c.closed || c.peerClosed }

// hasRoom reports that the peer and the send queue can take a message.
func (c *Conn) hasRoom() bool {
	return int(c.sent-c.credited) < c.window && c.requests.len() < sendDepth
}

// admit waits until a message may go that adds so many bytes to the large ones. The
// connection's own failure comes before that of preparing the message.
func (c *Conn) admit(ctx context.Context, large int, prepared error) error {
	for stalled := false; ; stalled = true {
		if c.stopped() {
			return c.usable(ctx)
		}
		if prepared != nil || c.hasRoom() && (large == 0 || c.largeBytes == 0 || c.largeBytes+large <= c.host.cfg.MaxPending) {
			return prepared
		}
		if !stalled {
			c.stats.Stalls++
		}
		if err := c.wait(ctx, &c.writers); err != nil {
			return err
		}
	}
}

// count notes a message that is being sent.
func (c *Conn) count(size int) {
	c.sent++
	c.stats.Sent++
	c.stats.SentBytes += uint64(size)
}

// sendFrame queues a frame, which returns the credits that are owed.
func (c *Conn) sendFrame(k kind) *request {
	r := c.requests.push()
	r.op, r.header, c.owed = ibv.OpSend, headerOf(k, c.owed), 0
	return r
}

// probe queues a request that the peer's adapter answers by itself, once it has all before it.
func (c *Conn) probe() {
	r := c.requests.push()
	r.op, r.signalled = ibv.OpRead, true
	c.post()
}

// flagsFor signals the request that is being posted if it must be, or if its turn has come.
func (c *Conn) flagsFor(id uint64, signalled bool) ibv.SendFlags {
	if signalled || id+1-c.signalled >= signalEvery {
		c.signalled = id + 1
		return 0
	}
	return ibv.SendUnsignalled
}

// post hands the adapter the requests that it has room for.
func (c *Conn) post() {
	for ; c.cause == nil && c.posted < min(c.requests.end, c.requests.first+sendDepth); c.posted++ {
		r, id := c.requests.at(c.posted), c.posted
		flags := c.flagsFor(id, r.signalled)
		var err error
		switch {
		case r.op == ibv.OpSend && kind(r.header>>24) != kindLarge && !c.iwarp:
			err = c.qp.SendImm(id, r.buf, r.header, flags)
		case r.op == ibv.OpSend:
			err = c.postDescribed(id, r, flags)
		case r.op == ibv.OpRead:
			err = c.qp.Read(id, r.buf, r.remote, flags)
		case r.op == ibv.OpWrite:
			err = c.qp.Write(id, r.buf, r.remote, flags)
		default:
			_, err = c.qp.PostSend([]ibv.SendWR{r.loan.request(r.op, id, flags)})
		}
		if err != nil {
			c.fail(err)
		}
	}
}

// postDescribed posts a frame that starts with bytes of the connection's own.
func (c *Conn) postDescribed(id uint64, r *request, flags ibv.SendFlags) error {
	at := int(id%sendDepth) * controlSize
	b := c.control.block.bytes(at, at+controlSize)[:0]
	if c.iwarp {
		b = binary.BigEndian.AppendUint32(b, r.header)
	}
	if kind(r.header>>24) == kindLarge {
		b, _ = r.remote.AppendBinary(b) // it never fails
	}
	start := c.control.buf.Slice(at, at+len(b))
	if c.iwarp {
		return c.qp.SendGather(id, []ibv.Buffer{start, r.buf}, flags)
	}
	return c.qp.SendImm(id, start, r.header, flags)
}

// retire ends the requests before that number, which have succeeded.
func (c *Conn) retire(end uint64) {
	for c.silence = 0; c.retireEager(end); {
		r := c.requests.at(c.requests.first)
		// While the sink is open, the peer can still write there.
		if r.sink == nil || unlessClosed(r.sink.Close()) == nil {
			if r.block.drop(); r.op == ibv.OpLocalInv {
				c.end(r.loan)
			}
		}
		c.requests.pop(r)
	}
	c.completed = max(c.completed, end)
}

// retireEager retires the leading messages that went out at once and have their blocks
// to themselves, and reports whether another request is left.
func (c *Conn) retireEager(end uint64) bool {
	q, p := &c.requests, c.poller
	items, n, freed := q.items, q.first, p.freed[len(p.freed):cap(p.freed)]
	for i := 0; i < len(freed) && n < end; i, n = i+1, n+1 {
		r := &items[n&uint64(len(items)-1)]
		if r.op != ibv.OpSend || r.header != 0 || r.block == nil {
			break
		}
		if !r.block.alone() {
			break
		}
		freed[i], r.block = r.block, nil
	}
	p.freed, q.first = p.freed[:len(p.freed)+int(n-q.first)], n
	return n < end
}

// credit takes back so many credits, and with them the large messages that the peer has read.
func (c *Conn) credit(count int) error {
	if uint64(count) > c.sent-c.credited {
		return protocolf("it returns %d credits, and has %d", count, c.sent-c.credited)
	}
	for c.credited += uint64(count); c.large.len() > 0 && c.large.at(c.large.first).number < c.credited; {
		m := c.large.at(c.large.first)
		c.largeBytes -= int(m.loan.remote.Len)
		c.revoke(m.loan)
		c.large.pop(m)
	}
	return nil
}

// Flush waits until the adapter is done with all that was sent, read, written and lent before
// the call. The peer's host then has the messages, and has received those that were not eager.
func (c *Conn) Flush(ctx context.Context) error {
	const verb = "flush"
	if err := c.check(ctx, verb); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	messages, transfers := c.sent, c.lastTransfer
	for end := c.large.end; c.large.first < end && !c.dead; {
		if err := c.wait(ctx, &c.writers); err != nil {
			return err
		}
	}
	end := uint64(math.MaxUint64)
	if c.cause == nil {
		c.probe()
		end = c.requests.end
	}
	err := c.await(ctx, end)
	if c.dead && c.credited >= messages && c.completed >= transfers { // it had everything before it went
		return nil
	}
	return c.failure(verb, err)
}

// await waits until the requests before that number have succeeded, or can do no more.
func (c *Conn) await(ctx context.Context, end uint64) error {
	for c.completed < end {
		if c.dead {
			return c.ending()
		}
		if err := c.wait(ctx, &c.writers); err != nil {
			return err
		}
	}
	return nil
}

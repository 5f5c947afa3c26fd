package rdmamsg

import (
	"cmp"
	"context"
	"fmt"

	"github.com/goibv/goibv/ibv"
)

// chunk is the most that one request moves, so that a long transfer shows signs of life.
const chunk = 4 << 20

// Transfer is a read or a write that is under way.
type Transfer struct {
	conn *Conn
	end  uint64
}

// Wait gives the transfer's outcome, after which the adapter is done with its buffer. If ctx
// ends first the transfer goes on, and Wait can be called again.
func (t Transfer) Wait(ctx context.Context) error {
	const verb = "wait for transfer"
	c := t.conn
	if c == nil || ctx == nil {
		return failure(verb, errZero)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure(verb, c.await(ctx, t.end))
}

// Read fills buf from the start of memory that the peer has lent. If ctx ends first, a pooled
// buf is spent, since the adapter may still write to it.
func (c *Conn) Read(ctx context.Context, buf Buffer, from ibv.RemoteBuffer) error {
	t, err := c.StartRead(ctx, buf, from)
	return t.finish(ctx, buf, err)
}

// Write copies buf to the start of memory that the peer has lent. The peer is not told, but
// a later message arrives after it. If ctx ends first, a pooled buf is spent.
func (c *Conn) Write(ctx context.Context, buf Buffer, to ibv.RemoteBuffer) error {
	t, err := c.StartWrite(ctx, buf, to)
	return t.finish(ctx, buf, err)
}

func (t Transfer) finish(ctx context.Context, buf Buffer, err error) error {
	if err == nil {
		err = t.Wait(ctx)
	}
	if err != nil && ctx != nil && err == ctx.Err() { //nolint:errorlint // it is never wrapped
		_ = buf.Release() // it may be spent already
	}
	return err
}

// StartRead is Read that waits only for room in the queue. Transfers and messages complete
// in order. buf stays yours: leave it alone until Wait, or release it.
func (c *Conn) StartRead(ctx context.Context, buf Buffer, from ibv.RemoteBuffer) (Transfer, error) {
	return c.startTransfer(ctx, "read", ibv.OpRead, buf, from)
}

// StartWrite is Write as StartRead is Read. It may pass a read that has not completed.
func (c *Conn) StartWrite(ctx context.Context, buf Buffer, to ibv.RemoteBuffer) (Transfer, error) {
	return c.startTransfer(ctx, "write", ibv.OpWrite, buf, to)
}

func (c *Conn) startTransfer(ctx context.Context, verb string, op ibv.Op, buf Buffer, remote ibv.RemoteBuffer) (Transfer, error) {
	if err := c.check(ctx, verb); err != nil {
		return Transfer{}, err
	}
	size := uint64(buf.Len())
	err := buf.check(c.host)
	switch _, short := remote.Slice(0, size); {
	case err != nil:
	case short != nil:
		err = fmt.Errorf("%w: it has %d bytes, and the peer's memory %d", ibv.ErrBadBuffer, size, remote.Len)
	case op == ibv.OpRead && size > 0 && buf.block.region.readOnly:
		err = fmt.Errorf("%w: its region is read-only", ibv.ErrBadBuffer)
	default:
		err = buf.hold()
	}
	if err != nil {
		return Transfer{}, c.failure(verb, err)
	}
	local, sink, prepared := c.prepareTransfer(op, buf.block, buf.from, buf.to)
	c.mu.Lock()
	defer c.mu.Unlock()
	for err = c.usable(ctx); err == nil && prepared == nil && c.requests.len() >= sendDepth; {
		if err = c.wait(ctx, &c.writers); err == nil {
			err = c.usable(ctx)
		}
	}
	if err = cmp.Or(err, prepared); err != nil {
		abandon(buf.block, sink)
		return Transfer{}, c.failure(verb, err)
	}
	if op == ibv.OpRead {
		c.stats.Reads, c.stats.ReadBytes = c.stats.Reads+1, c.stats.ReadBytes+size
	} else {
		c.stats.Writes, c.stats.WrittenBytes = c.stats.Writes+1, c.stats.WrittenBytes+size
	}
	c.lastTransfer = c.transfer(op, buf.block, local, sink, remote)
	return Transfer{c, c.lastTransfer}, nil
}

// prepareTransfer runs without the lock. On iWARP the peer writes a read's response as it
// would any memory, so the sink is a region of its own that lasts no longer than the read.
func (c *Conn) prepareTransfer(op ibv.Op, b *block, from, to int) (local ibv.Buffer, sink *ibv.MR, err error) {
	if op == ibv.OpRead && c.iwarp && from < to {
		sink, err = c.domain.expose(b, from, to, ibv.AccessRemoteWrite)
		return sink.Buffer(), sink, err
	}
	local, err = c.domain.locate(b, from, to)
	return local, nil, err
}

// abandon undoes the preparation of a transfer that no peer has heard of.
func abandon(b *block, sink *ibv.MR) {
	if sink == nil || unlessClosed(sink.Close()) == nil {
		b.drop()
	}
}

// transfer queues the requests, which take over a hold on b, and gives the number after them.
func (c *Conn) transfer(op ibv.Op, b *block, local ibv.Buffer, sink *ibv.MR, remote ibv.RemoteBuffer) uint64 {
	var r *request
	for at, size := 0, local.Len(); r == nil || at < size; at += chunk {
		end := min(at+chunk, size)
		r = c.requests.push()
		r.op, r.signalled, r.buf = op, true, local.Slice(at, end)
		r.remote = ibv.RemoteBuffer{Addr: remote.Addr + uint64(at), Len: uint64(end - at), Key: remote.Key}
	}
	if op == ibv.OpWrite && c.iwarp { // where a write completes once TCP has it
		r = c.requests.push()
		r.op, r.signalled = ibv.OpRead, true
	}
	r.block, r.sink = b, sink
	c.post()
	return c.requests.end
}

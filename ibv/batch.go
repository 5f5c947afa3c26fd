package ibv

import "github.com/goibv/goibv/internal/datapath"

// Batch adds requests to a send queue during [QP.Batch]. Its methods are those of
// [QP], but ring no doorbell. Once one of them has failed, or QP.Batch has
// returned, they post nothing and give an error.
type Batch struct {
	qp    *QP
	epoch uint64
}

// Batch posts the requests that body adds, under one lock and with one doorbell
// (ibv_wr_start and ibv_wr_complete). Through libibverbs they take one cgo call.
//
// It gives the number that were posted, which are always the first so many, and the
// first error: a request's, or else body's. Nothing is taken back when body fails or
// panics. Go by that number, for a provider may yet refuse a request at the doorbell.
//
// The send queue is locked throughout, so body should do no more than prepare and add
// requests. It may post receives. It must not block, poll, or call any other method of
// the QP: after [ErrQueueFull], return, poll, and start another batch.
func (qp *QP) Batch(body func(Batch) error) (n int, err error) {
	switch {
	case qp == nil:
		return 0, errNoQueue
	case body == nil:
		return 0, errNoBody
	}
	q := &qp.sq
	q.Enter()
	if !q.IsOpen() {
		return 0, qp.turnAway()
	}
	first := q.Head()
	q.Room(usualBatch)
	defer func() {
		q.epoch.Advance()
		q.Dest.Set = false
		if q.failure != nil {
			err, q.failure = q.failure, nil
		}
		n, err = qp.ringSince(first, err)
		q.Leave()
	}()
	return 0, body(Batch{qp, q.epoch.Load()})
}

// usualBatch is the room for which a batch looks at its start.
const usualBatch = 64

var (
	errNoBody     = &Error{Verb: "post send", Err: invalidf("the batch's function is nil")}
	errBatchEnded = &Error{Verb: "post send", Err: invalidf("the batch has ended, or an earlier request of it has failed")}
)

// To gives the batch's later requests their destination, on a QP whose writes, reads and
// atomics name one, such as [XRCSend]. It returns b, and a bad Dest is the batch's error.
func (b Batch) To(dest Dest) Batch {
	datapath.InlinedVoid(func() {
		switch qp := b.qp; {
		case qp == nil, qp.sq.epoch.Load() != b.epoch:
		case qp.sq.takes(dest):
			qp.sq.aim(dest)
		default:
			_ = qp.endBatch(inBatch, qp.badDest(dest)) // QP.Batch gives it
		}
	})
	return b
}

// Send is [QP.SendWith].
func (b Batch) Send(id uint64, buf Buffer, flags SendFlags) error {
	return b.send(viaBatch, inBatch, OpSend, id, buf, 0, flags)
}

// SendImm is [QP.SendImm].
func (b Batch) SendImm(id uint64, buf Buffer, imm uint32, flags SendFlags) error {
	return b.send(viaBatch, inBatch, OpSendImm, id, buf, imm, flags)
}

// SendGather is [QP.SendGather].
func (b Batch) SendGather(id uint64, bufs []Buffer, flags SendFlags) error {
	return b.sendGather(viaBatch, inBatch, id, bufs, flags)
}

// SendTo is [QP.SendTo].
func (b Batch) SendTo(id uint64, buf Buffer, to Dest, flags SendFlags) error {
	return b.sendTo(viaBatch, inBatch, OpSend, id, buf, to, 0, flags)
}

// Write is [QP.Write].
func (b Batch) Write(id uint64, buf Buffer, to RemoteBuffer, flags SendFlags) error {
	return b.rdma(viaBatch, inBatch, OpWrite, id, buf, to, 0, flags)
}

// WriteImm is [QP.WriteImm].
func (b Batch) WriteImm(id uint64, buf Buffer, to RemoteBuffer, imm uint32, flags SendFlags) error {
	return b.rdma(viaBatch, inBatch, OpWriteImm, id, buf, to, imm, flags)
}

// Read is [QP.Read].
func (b Batch) Read(id uint64, buf Buffer, from RemoteBuffer, flags SendFlags) error {
	return b.rdma(viaBatch, inBatch, OpRead, id, buf, from, 0, flags)
}

// CompareSwap is [QP.CompareSwap].
func (b Batch) CompareSwap(id uint64, buf Buffer, at RemoteBuffer, compare, swap uint64, flags SendFlags) error {
	return b.atomic(viaBatch, inBatch, OpCompareSwap, id, buf, at, compare, swap, flags)
}

// FetchAdd is [QP.FetchAdd].
func (b Batch) FetchAdd(id uint64, buf Buffer, at RemoteBuffer, add uint64, flags SendFlags) error {
	return b.atomic(viaBatch, inBatch, OpFetchAdd, id, buf, at, 0, add, flags)
}

// Post adds any request, such as a bind or a write of several buffers. A bind rings
// the doorbell for all that came before it.
func (b Batch) Post(wr *SendWR) error {
	switch {
	case b.qp == nil || b.qp.sq.epoch.Load() != b.epoch:
		return errBatchEnded
	case b.qp.sq.addressed && wr != nil && wr.Dest != (Dest{}):
		return b.qp.postAddressed(wr)
	}
	return b.qp.postOne(inBatch, wr)
}

package ibv

import (
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
)

// The methods here are inlined into their callers, quick checks and all, so a
// request's arguments reach the driver in registers, in one call.

// Send posts a signalled send on a connected QP.
//
// It and the methods like it post one request with no [SendWR] to fill in
// (ibv_wr_send and its kin), and give the errors of [QP.PostSend]. Each takes the
// lock and rings the doorbell; a [QP.Batch] does both once for many requests.
func (qp *QP) Send(id uint64, buf Buffer) error {
	return qp.alone(func() error { return Batch{qp: qp}.send(viaQP, 0, OpSend, id, buf, 0, 0) })
}

// SendWith is [QP.Send] with flags.
func (qp *QP) SendWith(id uint64, buf Buffer, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.send(viaQP, 0, OpSend, id, buf, 0, flags) })
}

// SendImm posts a send with immediate data on a connected QP (ibv_wr_send_imm).
func (qp *QP) SendImm(id uint64, buf Buffer, imm uint32, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.send(viaQP, 0, OpSendImm, id, buf, imm, flags) })
}

// SendGather posts a send of several buffers as one message, such as a header and a
// body, on a connected QP (ibv_wr_set_sge_list). The slice is free when it returns.
func (qp *QP) SendGather(id uint64, bufs []Buffer, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.sendGather(viaQP, 0, id, bufs, flags) })
}

// SendBytes posts an inline send of bytes that need not be registered, on a connected QP
// (ibv_wr_set_inline_data). They must fit [QPConfig.MaxInline], and are free when it returns.
func (qp *QP) SendBytes(id uint64, b []byte, flags SendFlags) error {
	return qp.alone(func() error {
		q := &qp.sq
		// Of too long a payload, only the length is looked at.
		q.joined.Mem = append(q.joined.Mem[:0], b[:min(uint64(len(b)), q.maxInline+1)]...)
		return Batch{qp: qp}.send(viaQP, 0, OpSend, id, Buffer(datapath.NewBuffer(&q.joined, 0, uint64(len(b)))), 0, flags|SendInline)
	})
}

// SendTo posts a send on a QP whose requests name their destination, such as a
// datagram on UD (ibv_wr_set_ud_addr, ibv_wr_set_xrc_srqn). See also [QP.To].
func (qp *QP) SendTo(id uint64, buf Buffer, to Dest, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.sendTo(viaQP, 0, OpSend, id, buf, to, 0, flags) })
}

// Write posts an RDMA write of buf to the start of the peer's buffer (ibv_wr_rdma_write).
func (qp *QP) Write(id uint64, buf Buffer, to RemoteBuffer, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.rdma(viaQP, 0, OpWrite, id, buf, to, 0, flags) })
}

// WriteImm is [QP.Write] with immediate data, which completes one of the peer's
// receives (ibv_wr_rdma_write_imm).
func (qp *QP) WriteImm(id uint64, buf Buffer, to RemoteBuffer, imm uint32, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.rdma(viaQP, 0, OpWriteImm, id, buf, to, imm, flags) })
}

// Read posts an RDMA read that fills buf from the start of the peer's buffer (ibv_wr_rdma_read).
func (qp *QP) Read(id uint64, buf Buffer, from RemoteBuffer, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.rdma(viaQP, 0, OpRead, id, buf, from, 0, flags) })
}

// CompareSwap posts an atomic that stores swap in the peer's 8 bytes if they equal
// compare (ibv_wr_atomic_cmp_swp). buf gets the 8 bytes that were there.
func (qp *QP) CompareSwap(id uint64, buf Buffer, at RemoteBuffer, compare, swap uint64, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.atomic(viaQP, 0, OpCompareSwap, id, buf, at, compare, swap, flags) })
}

// FetchAdd posts an atomic that adds to the peer's 8 bytes (ibv_wr_atomic_fetch_add).
// buf gets the 8 bytes that were there.
func (qp *QP) FetchAdd(id uint64, buf Buffer, at RemoteBuffer, add uint64, flags SendFlags) error {
	return qp.alone(func() error { return Batch{qp: qp}.atomic(viaQP, 0, OpFetchAdd, id, buf, at, 0, add, flags) })
}

// These are [datapath.Inlined] for bodies that lie one inside the other.
func inlinedOuter(body func() error) error { return body() }
func inlinedInner(body func() error) error { return body() }

// alone runs one post under the lock.
func (qp *QP) alone(post func() error) error {
	return inlinedOuter(func() error {
		if qp == nil {
			return errNoQueue
		}
		qp.sq.Enter()
		err := post()
		qp.sq.Leave()
		return err
	})
}

// entry is the way by which a request comes. It is always a constant.
type entry uint8

const (
	viaQP    entry = iota
	viaList        // PostSend
	viaBatch       // the only one whose Batch has an epoch
)

// writesItself reports whether a request of one buffer goes to the ring with no call to the driver.
func (q *sendQueue) writesItself(via entry, flags SendFlags) bool {
	return via == viaBatch && flags&SendInline == 0 && q.blocks.Extra == 0
}

// Each function below is one kind of request, for a QP, a Batch and PostSend. mode is
// 0 or Batched. What fails the quick checks goes on as a SendWR, to be posted or refused.
// So does a request of a batch or a list that has used up the room that it saw at its start.
//
// The checks are cases, for the compiler makes a value, not a branch, of "a || b" with inlined
// calls. They are in one body, for each level of inlining that does nothing else costs a NOP.

func (b Batch) send(via entry, mode datapath.Request, op Op, id uint64, buf Buffer, imm uint32, flags SendFlags) error {
	return inlinedInner(func() (err error) {
		if via == viaBatch && (b.qp == nil || b.qp.sq.epoch.Load() != b.epoch) {
			return errBatchEnded
		}
		q, in := &b.qp.sq, buf.inside()
		switch {
		case !in.Within(q.longest[op]), !q.Takes(in), !q.takesFlags(op, in, flags), !q.Fits(via == viaQP):
			return b.qp.postPlain(mode, op, flags, id, buf, imm)
		case q.writesItself(via, flags) && q.addressed == q.Dest.Set:
			datapath.AddToBlocks()(q.blocks, &q.Queue, id, in, request(op, flags).With(imm), 0, 0, datapath.Dest{})
			return nil
		}
		if err = q.ring.Send(id, in, mode|request(op, flags).With(imm)); err != nil {
			err = b.qp.refused(mode, err)
		}
		return err
	})
}

func (b Batch) sendGather(via entry, mode datapath.Request, id uint64, bufs []Buffer, flags SendFlags) error {
	return inlinedInner(func() (err error) {
		if via == viaBatch && (b.qp == nil || b.qp.sq.epoch.Load() != b.epoch) {
			return errBatchEnded
		}
		q := &b.qp.sq
		length := q.StageUsual(q.Admits(), insides(bufs))
		switch {
		case length-1 >= q.longest[OpSend], flags&^plainFlags != 0, !q.Fits(via == viaQP):
			return b.qp.postGather(mode, flags, id, datapath.NoEscape(bufs))
		}
		if err = q.ring.Send(id, datapath.NewBuffer(nil, 0, length), mode|datapath.Listed|request(OpSend, flags)); err != nil {
			err = b.qp.refused(mode, err)
		}
		return err
	})
}

func (b Batch) sendTo(via entry, mode datapath.Request, op Op, id uint64, buf Buffer, to Dest, imm uint32, flags SendFlags) error {
	return inlinedInner(func() (err error) {
		if via == viaBatch && (b.qp == nil || b.qp.sq.epoch.Load() != b.epoch) {
			return errBatchEnded
		}
		q, in := &b.qp.sq, buf.inside()
		admits, longest := q.Admits(), q.toNumber
		if to.AH != nil {
			if longest = q.toHandle; !to.AH.inside.In(admits) {
				goto slow
			}
		}
		switch {
		case !in.Within(longest), !in.In(admits), !q.takesFlags(OpSend, in, flags), to.QPN > maxPSN, to.QPN < q.leastNum, !q.Fits(via == viaQP):
			goto slow
		case q.writesItself(via, flags):
			datapath.AddToBlocks()(q.blocks, &q.Queue, id, in, request(op, flags).With(imm), 0, 0, to.inside())
			return nil
		}
		if err = q.ring.SendTo(id, in, mode|request(op, flags).With(imm), (*datapath.Address)(unsafe.Pointer(to.AH)), to.QPN, to.QKey); err != nil {
			err = b.qp.refused(mode, err)
		}
		return err
	slow:
		return b.qp.postDatagram(mode, op, flags, id, buf, to, imm)
	})
}

func (b Batch) rdma(via entry, mode datapath.Request, op Op, id uint64, buf Buffer, remote RemoteBuffer, imm uint32, flags SendFlags) error {
	return inlinedInner(func() (err error) {
		if via == viaBatch && (b.qp == nil || b.qp.sq.epoch.Load() != b.epoch) {
			return errBatchEnded
		}
		q, in := &b.qp.sq, buf.inside()
		switch {
		case !in.Within(q.longest[op]), !q.Takes(in), !q.takesFlags(op, in, flags), in.Len() > remote.Len, !q.Fits(via == viaQP):
			return b.qp.postOne(mode, &SendWR{ID: id, Op: op, Flags: flags, Imm: imm, Buf: buf, Remote: remote})
		case q.writesItself(via, flags) && q.addressed == q.Dest.Set:
			datapath.AddToBlocks()(q.blocks, &q.Queue, id, in, request(op, flags).With(imm), remote.Addr, remote.Key, datapath.Dest{})
			return nil
		}
		if err = q.ring.RDMA(id, in, mode|request(op, flags).With(imm), remote.Addr, remote.Key); err != nil {
			err = b.qp.refused(mode, err)
		}
		return err
	})
}

func (b Batch) atomic(via entry, mode datapath.Request, op Op, id uint64, buf Buffer, remote RemoteBuffer, compare, operand uint64, flags SendFlags) error {
	return inlinedInner(func() (err error) {
		if via == viaBatch && (b.qp == nil || b.qp.sq.epoch.Load() != b.epoch) {
			return errBatchEnded
		}
		q, in := &b.qp.sq, buf.inside()
		switch {
		case in.Len() != atomicSize, remote.Len < atomicSize, remote.Addr%atomicSize != 0,
			q.longest[op] == 0, !q.Takes(in), flags&^plainFlags != 0, !q.Fits(via == viaQP):
			return b.qp.postOne(mode, &SendWR{ID: id, Op: op, Flags: flags, Buf: buf, Remote: remote, Compare: compare, Operand: operand})
		}
		if err = q.ring.Atomic(id, in, mode|request(op, flags).With(remote.Key), remote.Addr, compare, operand); err != nil {
			err = b.qp.refused(mode, err)
		}
		return err
	})
}

// These keep a SendWR out of the user's function.

//go:noinline
func (qp *QP) postPlain(mode datapath.Request, op Op, flags SendFlags, id uint64, buf Buffer, imm uint32) error {
	// A send of nothing is common enough, as a signal, for quick checks of its own.
	if q := &qp.sq; buf == (Buffer{}) && q.longest[op] != 0 && flags&^plainFlags == 0 && q.IsOpen() && q.HasRoom() {
		q.StageUsual(0, nil)
		if err := q.ring.Send(id, buf.inside(), mode|datapath.Listed|request(op, flags).With(imm)); err != nil {
			return qp.refused(mode, err)
		}
		return nil
	}
	return qp.postOne(mode, &SendWR{ID: id, Op: op, Flags: flags, Imm: imm, Buf: buf})
}

//go:noinline
func (qp *QP) postGather(mode datapath.Request, flags SendFlags, id uint64, bufs []Buffer) error {
	return qp.postOne(mode, &SendWR{ID: id, Flags: flags, More: bufs})
}

// postDatagram also has SendTo on the other transports.
func (qp *QP) postDatagram(mode datapath.Request, op Op, flags SendFlags, id uint64, buf Buffer, to Dest, imm uint32) error {
	switch q, before := &qp.sq, qp.sq.Dest; {
	case q.addressed && q.takes(to):
		q.aim(to)
		err := Batch{qp: qp}.send(viaQP, mode, op, id, buf, imm, flags)
		q.Dest = before
		return err
	case q.kinds[OpSend] != kindDatagram && q.Gate() == 0:
		return qp.endBatch(mode, qp.badDest(to))
	}
	return qp.postOne(mode, &SendWR{ID: id, Op: op, Flags: flags, Imm: imm, Buf: buf, Dest: to})
}

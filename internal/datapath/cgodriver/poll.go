package cgodriver

import (
	"fmt"
	"math"
	"math/bits"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
)

func (cq *typedCQ[W]) Poll(wcs []W) (int, error) {
	return cq.poll(*(*[]datapath.WC)(unsafe.Pointer(&wcs)))
}

func (cq *completionQueue) poll(wcs []datapath.WC) (n int, err error) {
	if len(wcs) > len(cq.raw) && len(cq.raw) < cq.Entries() {
		cq.grow(len(wcs))
	}
	for {
		raw := cq.raw[:min(len(cq.raw), len(wcs)-n)]
		var got int
		switch {
		case cq.stamp != 0:
			got, err = cq.Verbs.PollStamped(raw, cq.stamps, cq.stamp)
		case cq.turn == nil:
			got, err = cq.Verbs.Poll(raw)
		default:
			cq.turn.Lock()
			got, err = cq.Verbs.Poll(raw)
			cq.turn.Unlock()
		}
		if err != nil {
			err = fmt.Errorf("%w: the provider could not read it", datapath.ErrBadCompletion)
		}
		for i := 0; i < got; i++ {
			if cq.stamp == 0 && !cq.efa {
				done := cq.translateSuccesses(wcs[n:], raw[i:got])
				if n, i = n+done, i+done; i == got {
					break
				}
			}
			if ok, bad := cq.translate(&wcs[n], &raw[i]); ok {
				wcs[n].Timestamp = cq.stamps[i]
				n++
			} else if bad != nil {
				err = bad
			}
		}
		// libefa also stops short at a CQE that it cannot read, and does not say so.
		if got < len(raw) && (got == 0 || !cq.efa) || n == len(wcs) || err != nil {
			return n, err
		}
	}
}

// translateSuccesses translates the leading successes. Its loop makes no call, so
// that its variables stay in registers.
func (cq *completionQueue) translateSuccesses(wcs []datapath.WC, raw []cgo.WC) (n int) {
	var held *datapath.Pool
	wcs = wcs[:len(raw)]
	for qp := cq.last; n < len(raw); n++ {
		r, wc := &raw[n], &wcs[n]
		if qp == nil || r.QPNum != qp.num {
			qp = cq.qps.Find(r.QPNum)
			if cq.last = qp; qp == nil {
				break
			}
		}
		if r.Status != 0 {
			break
		}
		var id uint64
		seq, queue := uint32(r.ID), r.ID&^math.MaxUint32
		if queue == idSend|qp.generation && qp.sends.Outstanding(seq) {
			slot := qp.sends.Retire(seq)
			wc.Succeed(qp.owner, slot.ID, slot.Op, slot.Len)
			continue
		} else if queue == qp.recvID && qp.recvs.Outstanding(seq) {
			id = qp.recvs.Retire(seq).ID
		} else if queue == idShared && qp.pool != nil {
			if held == nil && qp.pool.Pollers.TryLock() {
				held = qp.pool
			}
			if held != qp.pool || !held.Posted(seq) {
				break
			}
			id = held.Release(seq)
		} else {
			break
		}
		wc.Succeed(qp.owner, id, datapath.OpRecv, r.ByteLen)
		if r.Flags != 0 || r.Opcode != cgo.WCRecv || qp.datagram {
			describeReceive(wc, r, qp.datagram)
		}
	}
	if held != nil {
		held.Pollers.Unlock()
	}
	return n
}

// translate fills in wc, unless raw is from before its QP was reset, or makes no sense.
func (cq *completionQueue) translate(wc *datapath.WC, raw *cgo.WC) (bool, error) {
	if raw.ID&idQueue == idXRC {
		return cq.translateXRC(wc, raw)
	}
	qp := cq.qps.Find(raw.QPNum)
	if qp == nil {
		return false, fmt.Errorf("%w: unknown QP %#x", datapath.ErrBadCompletion, raw.QPNum)
	}
	seq, queue := uint32(raw.ID), raw.ID&idQueue
	q, slot, known := qp.sends, datapath.Slot{Op: datapath.OpRecv}, false
	switch {
	case queue == idShared:
		if qp.pool != nil {
			q = qp.pool.Queue
			slot.ID, known = qp.pool.Complete(seq)
		}
	case raw.ID&idGeneration != qp.generation:
		return false, nil
	case qp.order != nil:
		order := qp.order.sends
		if queue == idRecv {
			q, order = qp.recvs, qp.order.recvs
		}
		if known = order.End(uint16(seq), func(s datapath.Slot) { slot = s }); !known && qp.order.Stopped.Load() {
			return false, nil
		}
	default:
		if queue == idRecv {
			q = qp.recvs
		} else if qp.faults.SoftIWARP {
			if seq, known = qp.inOrder(raw); !known {
				return false, nil
			}
		}
		if known = q.Outstanding(seq); known {
			slot = q.Retire(seq)
		} else if qp.keys && raw.Status != 0 && queue == idSend && seq == q.Tail()-1 {
			return false, nil // each WQE of a key's configuration fails on its own
		}
	}
	if !known {
		return false, fmt.Errorf("%w: QP %#x has no outstanding request %#x", datapath.ErrBadCompletion, raw.QPNum, raw.ID)
	}
	wc.Succeed(qp.owner, slot.ID, slot.Op, slot.Len)
	if wc.Status = uint8(raw.Status); wc.Status != 0 {
		wc.VendorErr = raw.VendorErr
		q.CountFailure()
	} else if queue != idSend {
		wc.Len = raw.ByteLen
		describeReceive(wc, raw, qp.datagram)
	}
	return true, nil
}

// translateXRC is translate for a receive whose QP may be another process's.
func (cq *completionQueue) translateXRC(wc *datapath.WC, raw *cgo.WC) (known bool, _ error) {
	var id uint64
	srq := cq.srqs.Find(uint32(raw.ID >> 32))
	if srq != nil {
		id, known = srq.shared.Complete(uint32(raw.ID))
	}
	if !known {
		return false, fmt.Errorf("%w: no XRC SRQ has the receive %#x", datapath.ErrBadCompletion, raw.ID)
	}
	wc.Succeed(nil, id, datapath.OpRecv, 0)
	if wc.SRQ, wc.SrcQP, wc.Status = srq.Num, raw.QPNum, uint8(raw.Status); wc.Status != 0 {
		wc.VendorErr = raw.VendorErr
		srq.shared.CountFailure()
	} else {
		wc.Len = raw.ByteLen
		describeReceive(wc, raw, false)
	}
	return true, nil
}

// describeReceive adds what a successful receive has beyond its length.
func describeReceive(wc *datapath.WC, raw *cgo.WC, datagram bool) {
	datapath.InlinedVoid(func() {
		flags := raw.Flags & (cgo.WCWithImm | cgo.WCWithInv)
		if datagram {
			flags |= raw.Flags & (cgo.WCGRH | cgo.WCIPCsumOK)
			wc.SrcQP, wc.SLID, wc.SL, wc.PathBits = raw.SrcQP, raw.SLID, raw.SL, raw.DLIDPathBits
			if flags&cgo.WCWithImm == 0 { // some adapters keep both in one field
				wc.PKeyIndex = raw.PKeyIndex
			}
		} else if raw.Flags&cgo.WCIPCsumOK != 0 {
			// Soft-RoCE passes on the kernel's own flag for an invalidation, whose
			// bit libibverbs uses for something that only datagrams have.
			flags |= cgo.WCWithInv
		}
		if raw.Opcode == cgo.WCRecvRDMAWithImm {
			wc.Op = datapath.OpRecvWriteImm
		}
		if wc.Flags = uint16(flags); flags&cgo.WCWithImm != 0 {
			wc.Imm = bits.ReverseBytes32(raw.Imm)
		} else if flags&cgo.WCWithInv != 0 {
			wc.Imm = raw.Imm
		}
	})
}

//go:build amd64 || arm64

package mlx5dv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// rings is a QP and its CQ in plain memory, with counters that start anywhere.
// It reaches the wraps that traffic would take hours to.
type rings struct {
	cq           *completionQueue
	qp           *queuePair
	sends, recvs datapath.Queue
	ring         cqRing // as the adapter knows it
	produced     uint32
	uar          [64]uint64
}

const (
	ringsQP      = 0xabcdef
	ringsEntries = 8
)

func memory(size uint32) unsafe.Pointer { return unsafe.Pointer(&make([]uint64, size/8)[0]) }

func newRings(stride, start uint32) *rings {
	r := &rings{produced: start}
	r.cq = &completionQueue{signatures: signatureLog{keys: new(sync.Map)},
		ring:     newCQRing(memory(ringsEntries*stride), ringsEntries, stride),
		consumed: start, records: new([2]uint32), lastNum: noQP, uar: unsafe.Pointer(&r.uar), num: 0x123456,
	}
	for i := range uint32(ringsEntries) {
		r.cq.ring.at(i).kind = cqeKind(cqeInvalid << opcodeShift)
	}
	r.ring = r.cq.ring
	for _, q := range []*datapath.Queue{&r.sends, &r.recvs} {
		q.Init(datapath.QueueConfig{Domain: 1, Depth: 4, MaxSGE: 1, Receives: q == &r.recvs})
		q.Restart(start)
	}
	r.qp = newQueuePair(
		ringdriver.QPConfig{Transport: datapath.RC, SendCQ: r.cq, RecvCQ: r.cq, Sends: &r.sends, Recvs: &r.recvs, Blank: ibv.WC{QP: new(ibv.QP)}},
		ringsQP, libmlx5.QP{
			Records: new([2]uint32), Register: memory(8),
			Send: libmlx5.WorkRing{Ring: memory(8 * blockSize), Count: 8, Stride: blockSize},
			Recv: libmlx5.WorkRing{Ring: memory(4 * segmentSize), Count: 4, Stride: segmentSize},
		})
	r.qp.sq.Posted, r.qp.sq.doorbell.announced = start, start
	r.qp.Attach()
	return r
}

func (r *rings) produce(op cqeOpcode, counter uint16) {
	*r.ring.at(r.produced) = cqe{
		opcodeQP: be.Of32(uint32(opSend)<<24 | ringsQP), counter: be.Of16(counter), length: be.Of32(7),
		kind: cqeKind(op)<<opcodeShift | cqeKind(r.produced/(r.ring.mask+1)%2),
	}
	r.produced++
}

func TestCountersWrap(t *testing.T) {
	for _, stride := range []uint32{64, 128} {
		for _, limit := range []uint64{1 << 16, 1 << 24, 1 << 31, 1 << 32} {
			t.Run(fmt.Sprintf("%d/%#x", stride, limit), func(t *testing.T) {
				start := uint32(limit - 21)
				r := newRings(stride, start)
				wcs := make([]ibv.WC, 8)
				for i := range uint32(64) {
					seq := start + i
					require.NoError(t, r.qp.Send(uint64(i), datapath.NewBuffer(&datapath.Region{LKey: 1}, 0x1000, 9), 0))
					require.NoError(t, r.qp.Recv(uint64(100+i), datapath.NewBuffer(&datapath.Region{LKey: 1}, 0x2000, 9), 0))
					control := (*controlSegment)(r.qp.sq.Block(seq))
					require.Equal(t, be.Of32(seq&0xffff<<8|uint32(opSend)), control.counterOpcode)
					require.Equal(t, (seq+1)&0xffff, be.U32(*r.qp.sq.doorbell.record).Get())
					require.Equal(t, (seq+1)&0xffff, be.U32(*r.qp.rq.record).Get())

					r.produce(cqeSend, uint16(seq))
					r.produce(cqeRequest, uint16(seq))
					n, err := r.cq.Poll(wcs)
					require.NoError(t, err)
					require.Equal(t, []ibv.WC{
						{ID: uint64(100 + i), QP: r.qp.owner, Op: ibv.OpRecv, Len: 7},
						{ID: uint64(i), QP: r.qp.owner, Op: ibv.OpSend, Len: 9},
					}, wcs[:n], "the entries of the last lap are not new")
					require.Equal(t, r.produced&0xffffff, be.U32(r.cq.records[recordConsumed]).Get())

					require.NoError(t, r.cq.Arm(i%2 == 1))
					command := i%4<<28 | i%2<<24 | r.produced&0xffffff
					require.Equal(t, command, be.U32(r.cq.records[recordArm]).Get())
					require.Equal(t, uint64(command)<<32|0x123456, be.U64(r.uar[4]).Get())
					r.cq.Notified()
				}
			})
		}
	}
}

// A batch has loops of its own, and here each limit falls inside one.
func TestBatchesWrap(t *testing.T) {
	const batch = 3
	buf := datapath.NewBuffer(&datapath.Region{LKey: 1}, 0x1000, 9)
	buf.Region().Domain.Store(1)
	for _, limit := range []uint64{1 << 16, 1 << 32} {
		start := uint32(limit - 4*batch - 1)
		r, wcs := newRings(cqeSize, start), make([]ibv.WC, 2*batch)
		for first := start; first != start+8*batch; first += batch {
			var list [batch]datapath.Receive
			for i := range list {
				list[i] = datapath.Receive{ID: uint64(first + uint32(i)), Buf: buf}
			}
			require.Equal(t, batch, r.qp.RecvList(datapath.NewReceives(unsafe.Pointer(&list), unsafe.Sizeof(list[0]), batch)))
			require.NoError(t, errors.Join(
				r.qp.Send(list[0].ID, buf, datapath.Batched),
				r.qp.RDMA(list[1].ID, buf, datapath.NewRequest(datapath.OpWrite, 0)|datapath.Batched, 0, 0),
				r.qp.Send(list[2].ID, buf, datapath.Batched),
				r.qp.RingSend(), r.qp.RingRecv(),
			))
			require.Equal(t, (first+batch)&0xffff, be.U32(*r.qp.sq.doorbell.record).Get())
			require.Equal(t, (first+batch)&0xffff, be.U32(*r.qp.rq.record).Get())

			var want []ibv.WC
			for i, op := range [batch]sendOpcode{opSend, opWrite, opSend} {
				seq := first + uint32(i)
				require.Equal(t, be.Of32(seq&0xffff<<8|uint32(op)), (*controlSegment)(r.qp.sq.Block(seq)).counterOpcode)
				r.produce(cqeSend, uint16(seq))
				r.produce(cqeRequest, uint16(seq))
				want = append(want, ibv.WC{ID: uint64(seq), QP: r.qp.owner, Op: ibv.OpRecv, Len: 7},
					ibv.WC{ID: uint64(seq), QP: r.qp.owner, Op: [batch]ibv.Op{1: ibv.OpWrite}[i], Len: 9})
			}
			n, err := r.cq.Poll(wcs)
			require.NoError(t, err)
			require.Equal(t, want, wcs[:n])
		}
	}
}

// Both a post and the repost after a page fault count in the record's 16 bits.
func TestSharedCounterWraps(t *testing.T) {
	const stride, start = 2 * segmentSize, 1<<16 - 5
	pool := datapath.Pool{Queue: new(datapath.Queue)}
	pool.Init(datapath.QueueConfig{Domain: 1, Depth: 1, MaxSGE: 1, Receives: true})
	srq := newSharedQueue(datapath.SRQConfig{Depth: 1, Pool: &pool}, libmlx5.SRQ{Ring: memory(2 * stride), Record: new(uint32), Stride: stride, Tail: 1}, 2)
	pool.Restart(start)
	for count := uint32(start); count < start+12; count += 2 {
		first := pool.Next()
		require.NoError(t, srq.Recv(uint64(count), datapath.Buffer{}, datapath.Listed))
		require.Equal(t, (count+1)&0xffff, be.U32(*srq.record).Get())
		srq.repost(first)
		require.Equal(t, (count+2)&0xffff, be.U32(*srq.record).Get())
		id, ok := pool.Complete(1 - first)
		require.True(t, ok)
		require.EqualValues(t, count, id)
	}
}

// WQEs of three blocks straddle both the ring's end and the counters' limits.
func TestLongWQEsWrap(t *testing.T) {
	payload := make([]byte, 150)
	for i := range payload {
		payload[i] = byte(i + 1)
	}
	buf := datapath.NewBuffer(&datapath.Region{Mem: payload}, 0, uint64(len(payload)))
	for _, limit := range []uint64{1 << 16, 1 << 32} {
		start := uint32(limit - 20)
		r, wcs := newRings(cqeSize, start), make([]ibv.WC, 2)
		for id := range uint64(16) {
			at := start + 3*uint32(id)
			require.NoError(t, r.qp.Send(id, buf, datapath.Inline))
			var wqe []byte
			for i := range uint32(3) {
				wqe = append(wqe, unsafe.Slice((*byte)(r.qp.sq.First), 8*blockSize)[(at+i)%8*blockSize:][:blockSize]...)
			}
			require.Equal(t, payload, wqe[segmentSize+inlineHeaderSize:][:len(payload)])
			require.Equal(t, (at+3)&0xffff, be.U32(*r.qp.sq.doorbell.record).Get())
			if id%2 == 1 { // the one before retires with it
				r.produce(cqeRequest, uint16(at))
				n, err := r.cq.Poll(wcs)
				require.NoError(t, err)
				require.Equal(t, []ibv.WC{{ID: id, QP: r.qp.owner, Len: 150}}, wcs[:n])
			}
		}
	}
}

// The resize CQE takes an index, and the new ring's laps count from 0 as the old one's did.
func TestResizeAtEveryIndex(t *testing.T) {
	for _, count := range []uint32{4, 32} {
		for back := range uint32(64) {
			r, wcs := newRings(cqeSize, -back), make([]ibv.WC, 4)
			next := newCQRing(memory(count*cqeSize), count, cqeSize)
			for i := range count {
				next.at(i).kind = cqeKind(cqeInvalid << opcodeShift)
			}
			var polled uint64
			for id := range 2 * count {
				require.NoError(t, r.qp.Recv(uint64(id), datapath.NewBuffer(&datapath.Region{}, 0, 9), 0))
				if r.produce(cqeSend, uint16(id-back)); id == 0 {
					r.produce(cqeResize, 0)
					r.cq.next, r.ring = &next, next
					continue
				}
				n, err := r.cq.Poll(wcs)
				require.NoError(t, err)
				for _, wc := range wcs[:n] {
					require.Equal(t, polled, wc.ID)
					polled++
				}
				require.EqualValues(t, id+1, polled, "%d entries from index -%d", count, back)
			}
		}
	}
}

// The top bit of a length would make the segment an inline one.
func TestLongestSegment(t *testing.T) {
	r := newRings(cqeSize, 0)
	require.NoError(t, r.qp.Send(0, datapath.NewBuffer(&datapath.Region{LKey: 5}, 0x1000, datapath.MaxMessage), 0))
	wqe := unsafe.Slice((*byte)(r.qp.sq.First), blockSize)
	assert.Equal(t, uint64(5), binary.BigEndian.Uint64(wqe[segmentSize:]))
}

func TestWallTime(t *testing.T) {
	page := clockPage{nanoseconds: 1e18, ticks: 10, multiplier: 5 << 8, shift: 8, mask: 1<<41 - 1}
	for ticks, want := range map[uint64]uint64{10: 1e18, 110: 1e18 + 500, 4: 1e18 - 30, 1<<41 - 2: 1e18 - 60} {
		assert.Equal(t, want, page.wallTime(ticks), "%d ticks", ticks)
	}
}

// FuzzDecoder is FuzzCQE without an adapter: less thorough, and far quicker.
func FuzzDecoder(f *testing.F) {
	for op := range cqeInvalid {
		r := newRings(cqeSize, 0)
		r.produce(op, 1)
		f.Add(r.cq.ring.bytes(r.cq.ring.at(0)), op%2 == 0)
	}
	f.Fuzz(func(t *testing.T, raw []byte, datagram bool) {
		r := newRings(2*cqeSize, 0)
		r.sends.KeepTargets(4)
		r.recvs.KeepTargets(4)
		require.NoError(t, errors.Join(
			r.qp.Send(0, datapath.Buffer{}, datapath.Listed),
			r.qp.Invalidate(1, datapath.NewRequest(datapath.OpLocalInv, 0)),
			r.qp.RDMA(2, datapath.Buffer{}, datapath.NewRequest(datapath.OpRead, 0)|datapath.Listed, 0, 0),
			r.qp.Recv(3, datapath.Buffer{}, datapath.Listed),
			r.qp.Recv(4, datapath.Buffer{}, datapath.Listed),
		))
		outstanding := map[uint64]bool{0: true, 1: true, 2: true, 3: true, 4: true}
		r.qp.sourced = datagram
		for ; len(raw) > 0 && r.produced < ringsEntries; r.produced++ {
			e := r.cq.ring.at(r.produced)
			raw = raw[copy(r.cq.ring.bytes(e)[cqeSize:], raw):]
			if e.kind &^= kindOwner; e.opcode() == cqeInvalid {
				break
			}
		}
		for range ringsEntries {
			wcs := make([]ibv.WC, 2)
			n, err := r.cq.Poll(wcs)
			if err != nil {
				require.ErrorIs(t, err, ibv.ErrBadCompletion)
			}
			for _, wc := range wcs[:n] {
				require.True(t, outstanding[wc.ID], "%+v", wc)
				delete(outstanding, wc.ID)
			}
		}
		require.Equal(t, r.produced, be.U32(r.cq.records[recordConsumed]).Get())
	})
}

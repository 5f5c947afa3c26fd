package mlx5dv

import (
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// sendRing is a QP's send queue. Places in it are counts that never wrap at the
// ring's end: of blocks, or of segments. A request's mark is its WQE's counter.
type sendRing struct {
	requests    *datapath.Queue // the QP's sends, again, so that a post needs no other cache line
	first, last unsafe.Pointer  // blocks
	mask        uint32          // of blocks
	posted      uint32          // blocks
	head        uint64          // the QP's bits of controlWords.head
	// extra is what the next WQE needs beyond its request, and is nearly always 0.
	extra    extras
	doorbell sendDoorbell
}

type extras uint32

const (
	// extraFence makes it wait for a change of key, even one of an earlier call.
	extraFence = extras(flagSmallFence)
	// extraSignature is set for good if libmlx5 made the QP with signatures.
	extraSignature extras = 1 << 8
	// The top half is the request's stream.
	extraStreamShift = 16
)

func newSendRing(dv libmlx5.QP, num uint32, requests *datapath.Queue) sendRing {
	s := sendRing{
		requests: requests, first: dv.Send.Ring, mask: dv.Send.Count - 1, head: headQP(num),
		doorbell: sendDoorbell{record: &dv.Records[recordSend], register: dv.Register, half: uintptr(dv.BlueFlame)},
	}
	if s.last = s.block(s.mask); dv.Signed {
		s.extra = extraSignature
	}
	return s
}

// block is one of the ring's.
type block [segmentsPerBlock]words

func blocksFor(segments uint32) uint32 { return (segments + segmentsPerBlock - 1) / segmentsPerBlock }

func (s *sendRing) block(at uint32) unsafe.Pointer {
	return unsafe.Add(s.first, uintptr(at&s.mask)*blockSize)
}

// segment gives segment n of the WQE that is being written.
func (s *sendRing) segment(n uint32) unsafe.Pointer {
	return unsafe.Add(s.first, uintptr((s.posted*segmentsPerBlock+n)&(s.mask*segmentsPerBlock|(segmentsPerBlock-1)))*segmentSize)
}

var (
	sendOpcodes = [datapath.Ops]sendOpcode{
		ibv.OpSend: opSend, ibv.OpSendImm: opSendImm, ibv.OpSendInv: opSendInvalidate,
		ibv.OpWrite: opWrite, ibv.OpWriteImm: opWriteImm, ibv.OpRead: opRead,
		ibv.OpCompareSwap: opCompareSwap, ibv.OpFetchAdd: opFetchAdd, ibv.OpLocalInv: opUMR, ibv.OpBind: opUMR,
	}
	// commands has the bits that a request puts in each word of controlWords.
	commands = struct{ head, tail [datapath.Commands]uint64 }{
		datapath.CommandTable(func(r datapath.Request) uint64 { return headOpcode(sendOpcodes[r.Op()]) }),
		datapath.CommandTable(func(r datapath.Request) uint64 {
			return tailFlags(datapath.TranslateFlags(r, flagSignalled, 0, flagFence, flagSolicited))
		}),
	}
)

// Each encoder writes the segments that come between the control segment and the payload.

func (qp *queuePair) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	qp.finish(qp.sq.block(qp.sq.posted), 1, id, b, r)
	return nil
}

func (qp *queuePair) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, qpn, qkey uint32) error {
	wqe := qp.sq.block(qp.sq.posted)
	v, from := (*vectorWords)(unsafe.Add(wqe, segmentSize)), vectorOf(to)
	v.key, v.route = from.key|be.U64(be.Of32(qkey)), from.aim(qpn)
	v.rest = from.rest
	qp.finish(wqe, segmentsPerBlock, id, b, r)
	return nil
}

func (qp *queuePair) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	wqe := qp.sq.block(qp.sq.posted)
	(*block)(wqe)[1] = remoteWords(remote, rkey)
	qp.finish(wqe, 2, id, b, r)
	return nil
}

func (qp *queuePair) Atomic(id uint64, b datapath.Buffer, r datapath.Request, remote, compare, operand uint64) error {
	wqe := qp.sq.block(qp.sq.posted)
	(*block)(wqe)[1] = remoteWords(remote, r.Value())
	(*atomicSegment)(unsafe.Add(wqe, 2*segmentSize)).set(r, compare, operand)
	qp.finish(wqe, 3, id, b, r.Without())
	return nil
}

func (s *atomicSegment) set(r datapath.Request, compare, operand uint64) {
	if s.swapAdd = be.Of64(operand); r.Op() == datapath.OpCompareSwap {
		s.compare = be.Of64(compare)
	}
}

// finish adds the payload to the n segments at wqe, and posts it. The value of r is the
// immediate field. It is inlined with n constant, and makes no call for one buffer but to ring the doorbell.
func (qp *queuePair) finish(wqe unsafe.Pointer, n uint32, id uint64, b datapath.Buffer, r datapath.Request) {
	datapath.InlinedVoid(func() {
		s := &qp.sq
		if uint32(r&(datapath.Listed|datapath.Inline))|uint32(s.extra) != 0 {
			qp.finishAny(id, b, r, wqe, n)
			return
		}
		at, last := s.posted, wqe
		if n >= segmentsPerBlock {
			last = s.block(at + 1)
		}
		(*block)(last)[n%segmentsPerBlock] = dataWords(b)
		*(*controlWords)(wqe) = s.control(at, n+1, r)
		s.posted = at + blocksFor(n+1)
		if qp.sq.requests.Push(id, uint32(b.Len()), r, uint16(at)); r&datapath.Batched == 0 {
			qp.ring(wqe, uint16(at), n+1)
		}
	})
}

// control is the control segment of a WQE of so many segments that starts at that block.
func (s *sendRing) control(at, segments uint32, r datapath.Request) controlWords {
	return controlWords{
		be.Of64(headCounter(at) | s.head | commands.head[uint8(r)] | uint64(segments)),
		be.Of64(uint64(r>>32) | commands.tail[uint8(r)]),
	}
}

// finishAny is finish for any payload, and for extras.
func (qp *queuePair) finishAny(id uint64, b datapath.Buffer, r datapath.Request, wqe unsafe.Pointer, n uint32) {
	s := &qp.sq
	switch {
	case r&datapath.Listed != 0:
		list := qp.sq.requests.List()
		for i := range list {
			*(*words)(s.segment(n)) = listedWords(&list[i])
			n++
		}
	case r&datapath.Inline != 0:
		n += s.writeInline(s.segment(n), b.Bytes())
	case b.Len() != 0:
		*(*words)(s.segment(n)) = dataWords(b)
		n++
	}
	at := s.posted
	*(*controlWords)(wqe) = s.control(at, n, r)
	if s.extra != 0 {
		more := tailStream(uint16(s.extra >> extraStreamShift))
		if r&datapath.Fence == 0 {
			more |= tailFlags(controlFlags(s.extra & extraFence))
		}
		(*controlWords)(wqe).tail |= be.Of64(more)
		if s.extra &= extraSignature; s.extra != 0 {
			s.sign(at, n)
		}
	}
	s.posted = at + blocksFor(n)
	if qp.sq.requests.Push(id, uint32(b.Len()), r, uint16(at)); r&datapath.Batched == 0 {
		qp.ring(wqe, uint16(at), n)
	}
}

// writeInline copies a payload to the segment at header and on, and counts the segments.
func (s *sendRing) writeInline(header unsafe.Pointer, payload []byte) uint32 {
	return datapath.Inlined(func() uint32 {
		length, to := uint32(len(payload)), unsafe.Add(header, inlineHeaderSize)
		*(*be.U32)(header) = be.Of32(length | inlineFlag)
		if room := uintptr(s.mask+1)*blockSize - (uintptr(to) - uintptr(s.first)); uintptr(len(payload)) > room {
			ringdriver.CopyInline(to, payload[:room])
			to, payload = s.first, payload[room:]
		}
		ringdriver.CopyInline(to, payload)
		return (inlineHeaderSize + length + segmentSize - 1) / segmentSize
	})
}

// sign makes the XOR of all bytes of the WQE at that block 0xff. For one that wraps,
// libmlx5 covers the bytes past the ring's end instead.
func (s *sendRing) sign(at, segments uint32) {
	var p uint8
	for n := range segments {
		p ^= parity((*[segmentSize]byte)(unsafe.Add(s.block(at+n/segmentsPerBlock), n%segmentsPerBlock*segmentSize))[:])
	}
	(*controlSegment)(s.block(at)).signature = ^p
}

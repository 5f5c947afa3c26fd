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
// ring's end: of blocks, or of segments.
type sendRing struct {
	requests *datapath.Queue // the QP's sends, again, so that a post needs no other cache line
	last     unsafe.Pointer  // block
	datapath.BlockRing
	doorbell sendDoorbell
}

// The bits of Extra, which is what the next WQE needs beyond its request, and is nearly always 0.
const (
	// extraFence makes it wait for a change of key, even one of an earlier call.
	extraFence = uint32(flagSmallFence)
	// extraSignature is set for good if libmlx5 made the QP with signatures.
	extraSignature uint32 = 1 << 8
	// The top half is the stream, on its way to finishAny. This shift takes it there from the control segment.
	extraStreamShift = 24
)

func newSendRing(dv libmlx5.QP, num uint32, requests *datapath.Queue, addressing datapath.Addressing) sendRing {
	s := sendRing{
		requests:  requests,
		BlockRing: datapath.BlockRing{First: dv.Send.Ring, Mask: dv.Send.Count - 1, Head: headQP(num), Commands: &commands, Addressing: addressing},
		doorbell:  sendDoorbell{record: &dv.Records[recordSend], register: dv.Register, half: dv.BlueFlame},
	}
	if s.last = s.Block(s.Mask); dv.Signed {
		s.Extra = extraSignature
	}
	return s
}

func (qp *queuePair) Blocks() *datapath.BlockRing { return &qp.sq.BlockRing }

type block = datapath.Block

func blocksFor(segments uint32) uint32 { return (segments + segmentsPerBlock - 1) / segmentsPerBlock }

// segment gives segment n of the WQE that is being written.
func (s *sendRing) segment(n uint32) unsafe.Pointer {
	return unsafe.Add(s.First, uintptr((s.Posted*segmentsPerBlock+n)&(s.Mask*segmentsPerBlock|(segmentsPerBlock-1)))*segmentSize)
}

var (
	sendOpcodes = [datapath.Ops]sendOpcode{
		ibv.OpSend: opSend, ibv.OpSendImm: opSendImm, ibv.OpSendInv: opSendInvalidate,
		ibv.OpWrite: opWrite, ibv.OpWriteImm: opWriteImm, ibv.OpRead: opRead,
		ibv.OpCompareSwap: opCompareSwap, ibv.OpFetchAdd: opFetchAdd, ibv.OpLocalInv: opUMR, ibv.OpBind: opUMR,
	}
	commands = datapath.ControlTable{
		Head: datapath.CommandTable(func(r datapath.Request) uint64 { return headOpcode(sendOpcodes[r.Op()]) }),
		Tail: datapath.CommandTable(func(r datapath.Request) uint64 {
			return tailFlags(datapath.TranslateFlags(r, flagSignalled, 0, flagFence, flagSolicited))
		}),
	}
)

// Each encoder writes the segments that come between the control segment and the payload.

func (qp *queuePair) Send(id uint64, b datapath.Buffer, r datapath.Request) error {
	return qp.finish(qp.sq.Block(qp.sq.Posted), 1, id, b, r, 0)
}

func (qp *queuePair) SendTo(id uint64, b datapath.Buffer, r datapath.Request, to *datapath.Address, qpn, qkey uint32) error {
	wqe := qp.sq.Block(qp.sq.Posted)
	(*block)(wqe).PutVector(to.Vector(), be.U64(be.Of32(qkey)), qpn)
	return qp.finish(wqe, segmentsPerBlock, id, b, r, 0)
}

func (qp *queuePair) RDMA(id uint64, b datapath.Buffer, r datapath.Request, remote uint64, rkey uint32) error {
	wqe := qp.sq.Block(qp.sq.Posted)
	(*block)(wqe)[1] = datapath.RemoteWords(remote, rkey)
	return qp.finish(wqe, 2, id, b, r, 0)
}

func (qp *queuePair) Atomic(id uint64, b datapath.Buffer, r datapath.Request, remote, compare, operand uint64) error {
	wqe := qp.sq.Block(qp.sq.Posted)
	(*block)(wqe)[1] = datapath.RemoteWords(remote, r.Value())
	(*atomicSegment)(unsafe.Add(wqe, 2*segmentSize)).set(r, compare, operand)
	return qp.finish(wqe, 3, id, b, r.Without(), 0)
}

func (s *atomicSegment) set(r datapath.Request, compare, operand uint64) {
	if s.swapAdd = be.Of64(operand); r.Op() == datapath.OpCompareSwap {
		s.compare = be.Of64(compare)
	}
}

// finish adds the payload to the n segments at wqe, and posts it. The value of r is the
// immediate field. It is inlined with n constant, and makes no call for one buffer but to ring the doorbell.
func (qp *queuePair) finish(wqe unsafe.Pointer, n uint32, id uint64, b datapath.Buffer, r datapath.Request, stream uint64) error {
	return datapath.Inlined(func() error {
		s := &qp.sq
		if r&(datapath.Listed|datapath.Inline) != 0 || s.Extra != 0 {
			s.Extra |= uint32(stream >> extraStreamShift)
			qp.finishAny(id, b, r, wqe, n)
			return nil
		}
		at, last := s.Posted, wqe
		if n >= segmentsPerBlock {
			last = s.Block(at + 1)
		}
		(*block)(last)[n%segmentsPerBlock] = datapath.DataWords(b)
		*(*words)(wqe) = s.Control(at, n+1, r, stream)
		s.Posted = at + blocksFor(n+1)
		if qp.sq.requests.Push(id, uint32(b.Len()), r, uint16(at)); r&datapath.Batched == 0 {
			qp.ring(wqe, uint16(at), n+1)
		}
		return nil
	})
}

// finishAny is finish for any payload, and for Extra.
func (qp *queuePair) finishAny(id uint64, b datapath.Buffer, r datapath.Request, wqe unsafe.Pointer, n uint32) {
	s := &qp.sq
	switch {
	case r&datapath.Listed != 0:
		list := qp.sq.requests.List()
		at, wrap := uintptr(s.Posted)*blockSize+uintptr(n)*segmentSize, uintptr(s.Mask)*blockSize|(blockSize-1)
		for i := range list {
			*(*words)(unsafe.Add(s.First, at&wrap)) = listedWords(&list[i])
			at += segmentSize
		}
		n += uint32(len(list))
	case r&datapath.Inline != 0:
		n += s.writeInline(s.segment(n), b.Bytes())
	case b.Len() != 0:
		*(*words)(s.segment(n)) = datapath.DataWords(b)
		n++
	}
	at := s.Posted
	*(*words)(wqe) = s.Control(at, n, r, 0)
	if s.Extra != 0 {
		(*words)(wqe).Second |= be.Of64(fenced(r, s.Extra) | tailStream(uint16(s.Extra>>16)))
		if s.Extra &= extraSignature; s.Extra != 0 {
			s.sign(at, n)
		}
	}
	s.Posted = at + blocksFor(n)
	if qp.sq.requests.Push(id, uint32(b.Len()), r, uint16(at)); r&datapath.Batched == 0 {
		qp.ring(wqe, uint16(at), n)
	}
}

// writeInline copies a payload to the segment at header and on, and counts the segments.
func (s *sendRing) writeInline(header unsafe.Pointer, payload []byte) uint32 {
	return datapath.Inlined(func() uint32 {
		length, to := uint32(len(payload)), unsafe.Add(header, inlineHeaderSize)
		*(*be.U32)(header) = be.Of32(length | inlineFlag)
		if room := uintptr(s.Mask+1)*blockSize - (uintptr(to) - uintptr(s.First)); uintptr(len(payload)) > room {
			ringdriver.CopyInline(to, payload[:room])
			to, payload = s.First, payload[room:]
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
		p ^= parity((*[segmentSize]byte)(unsafe.Add(s.Block(at+n/segmentsPerBlock), n%segmentsPerBlock*segmentSize))[:])
	}
	(*controlSegment)(s.Block(at)).signature = ^p
}

package conformance

import (
	"encoding/binary"
	"os"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
)

// inbox is what a request of XRC or DC names: an SRQ, and the memory of its PD.
type inbox struct {
	e    *env
	dest ibv.Dest
	srq  *ibv.SRQ
	cq   *ibv.CQ
	mr   *ibv.MR
	// marks has the fields by which a completion tells where its message arrived.
	marks ibv.WC
}

func (in *inbox) received(want ibv.WC) {
	want.Op, want.QP, want.SRQ, want.SrcQP = max(want.Op, ibv.OpRecv), in.marks.QP, in.marks.SRQ, in.marks.SrcQP
	got := in.e.next(in.cq)
	if want.QP != nil && want.Status == ibv.StatusSuccess { // a DCT tells what the link does of the sender
		want.SrcQP, want.SLID = got.SrcQP, got.SLID
	}
	in.e.same(want, got)
}

// reach shows that a message from s arrives.
func (s *side) reach(in *inbox) {
	const id, size = 0x7777, 24
	out, to := s.buf(0, size), in.mr.Slice(0, size)
	clear(to.Bytes())
	fill(out.Bytes(), int(s.Num()))
	check(in.srq.Recv(id, to))
	s.do(ibv.SendWR{ID: id, Buf: out, Dest: in.dest})
	in.received(ibv.WC{ID: id, Len: size})
	s.e.holds(to.Bytes(), out.Bytes())
}

// addressedConfig has a ring that a few requests go round.
var addressedConfig = ibv.QPConfig{SendDepth: 7, MaxSendSGE: 3, MaxInline: 60}

// everyOperation posts each to the inboxes in turn, in each form.
func (s *side) everyOperation(inboxes ...*inbox) {
	e := s.e
	for round := range 12 {
		in, size := inboxes[round%len(inboxes)], 1+round*5
		out, back, word := fill(s.buf(0, size).Bytes(), round), s.buf(1024, size), s.buf(2048, 8)
		clear(in.mr.Bytes()[:page])
		at := func(offset int) ibv.RemoteBuffer { return in.mr.Slice(offset, offset+256).Remote() }
		for id := range 3 {
			check(in.srq.Recv(uint64(id), in.mr.Slice(id*256, id*256+256)))
		}
		wrs := []ibv.SendWR{
			{Buf: s.buf(0, size)},
			{Op: ibv.OpSendImm, Imm: immediate, Buf: s.buf(0, size), Flags: ibv.SendInline},
			{Op: ibv.OpWriteImm, Imm: immediate, Buf: s.buf(0, size), Remote: at(1024)},
			{Op: ibv.OpWrite, Buf: s.buf(0, 1), More: []ibv.Buffer{s.buf(1, size/2), s.buf(1+size/2, size-1-size/2)}, Remote: at(1280)},
			{Op: ibv.OpRead, Buf: back, Remote: at(1280)},
		}
		if e.has(Atomics) {
			wrs = append(wrs, ibv.SendWR{Op: ibv.OpFetchAdd, Buf: word, Remote: at(2048), Operand: 5},
				ibv.SendWR{Op: ibv.OpCompareSwap, Buf: word, Remote: at(2048), Compare: 5, Operand: 9})
		}
		for i := range wrs {
			wrs[i].ID, wrs[i].Dest = uint64(round+i), in.dest
		}
		s.post(wrs...)
		for _, wr := range wrs {
			e.expect(s.SendCQ(), s.done(wr, ibv.StatusSuccess))
		}
		in.received(ibv.WC{Len: uint32(size)})
		in.received(ibv.WC{ID: 1, Len: uint32(size), Flags: ibv.WCImm, Imm: immediate})
		in.received(ibv.WC{ID: 2, Op: ibv.OpRecvWriteImm, Len: uint32(size), Flags: ibv.WCImm, Imm: immediate})
		for _, offset := range []int{0, 256, 1024, 1280} {
			e.holds(in.mr.Bytes()[offset:][:256], out)
		}
		if e.holds(back.Bytes(), out); e.has(Atomics) {
			require.Equal(e, []uint64{5, 9}, []uint64{binary.NativeEndian.Uint64(word.Bytes()), binary.NativeEndian.Uint64(in.mr.Bytes()[2048:])})
		}
	}
}

// needsDest shows that no request leaves without a good destination, not even an earlier one's.
func (s *side) needsDest(in *inbox, wrong ibv.Dest) {
	e, buf := s.e, s.buf(0, 8)
	s.reach(in)
	e.refused(s.Send(1, buf), os.ErrInvalid, "no Dest")
	e.refused(s.Write(1, buf, in.mr.Remote(), 0), os.ErrInvalid, "no Dest")
	e.refused(errorOf(s.QP.PostSend([]ibv.SendWR{{Op: ibv.OpRead, Buf: buf, Remote: in.mr.Remote()}})), os.ErrInvalid, "no Dest")
	e.refused(errorOf(s.Batch(func(b ibv.Batch) error { return b.Send(1, buf, 0) })), os.ErrInvalid, "no Dest")
	e.refused(s.SendTo(1, buf, wrong, 0), os.ErrInvalid, "not one for")
	e.refused(errorOf(s.Batch(func(b ibv.Batch) error { return b.To(wrong).Send(1, buf, 0) })), os.ErrInvalid, "not one for")
	e.refused(s.To(wrong).Write(1, buf, in.mr.Remote(), 0), os.ErrInvalid, "not one for")
	e.refused(s.To(ibv.Dest{}).Read(1, buf, in.mr.Remote(), 0), os.ErrInvalid, "no Dest")
	e.refused(s.To(in.dest).Write(1, buf, ibv.RemoteBuffer{}, 0), ibv.ErrBadBuffer, "the remote buffer has 0")
	e.refused(s.Write(1, buf, in.mr.Remote(), 0), os.ErrInvalid, "no Dest")
	e.refused(s.Recv(1, buf), os.ErrInvalid, "no such queue")
	e.quiet(s.SendCQ())
	s.reach(in)
}

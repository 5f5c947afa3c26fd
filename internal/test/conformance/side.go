package conformance

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
)

// side is one end of a conversation, with memory that the peer may use.
type side struct {
	*ibv.QP
	e    *env
	mr   *ibv.MR
	peer *side
	// On UD, dest is the peer, and head the bytes before a payload.
	dest ibv.Dest
	head int
	// scratch is for settle.
	scratch     *ibv.MR
	makeScratch sync.Once
}

const sideMemory = 64 << 10

// patient keeps a busy host from passing for a dead peer.
var patient = ibv.ConnectConfig{Timeout: time.Second}

func (e *env) side(cfg ibv.QPConfig) *side {
	s := &side{QP: e.qp(cfg), e: e, mr: e.alloc(sideMemory)}
	if cfg.Transport == ibv.UD {
		s.head = ibv.GRHSize
	}
	return s
}

// pair makes two sides of one configuration, and joins them.
func (e *env) pair(cfg ibv.QPConfig) (a, b *side) { return join(e.side(cfg), e.side(cfg), patient) }

func (e *env) rc() (a, b *side) { return e.pair(ibv.QPConfig{}) }

func join(a, b *side, cfg ibv.ConnectConfig) (_, _ *side) {
	a.peer, b.peer = b, a
	if a.e.IWARP {
		a.e.dial(a.QP, b.QP)
		return a, b
	}
	for _, s := range []*side{a, b} {
		peer := must(s.peer.Endpoint())
		if peer.Transport == ibv.UD || a.e.EFA {
			s.dest = ibv.Dest{AH: must(s.PD().CreateAH(peer.Address(s.Config().Path))), QPN: peer.QPN, QKey: peer.QKey}
		} else {
			check(s.Connect(peer, cfg))
		}
	}
	return a, b
}

func (e *env) connect(a, b *ibv.QP) {
	if e.IWARP {
		e.dial(a, b)
		return
	}
	check(a.Connect(must(b.Endpoint()), patient))
	check(b.Connect(must(a.Endpoint()), patient))
}

func (s *side) buf(at, size int) ibv.Buffer { return s.mr.Slice(at, at+size) }

// PostSend and PostRecv hide the QP's, so that every case posts in each way.
func (s *side) PostRecv(wrs []ibv.RecvWR) (int, error) { return s.e.form().Recv(s.QP, wrs) }
func (s *side) PostSend(wrs []ibv.SendWR) (int, error) {
	for i := range wrs {
		if s.isSRD() && wrs[i].Dest == (ibv.Dest{}) {
			wrs[i].Dest = s.dest
		}
	}
	return s.e.form().Send(s.QP, wrs)
}

func (s *side) post(wrs ...ibv.SendWR) {
	for i := range wrs {
		if wrs[i].Dest == (ibv.Dest{}) {
			wrs[i].Dest = s.dest
		}
	}
	require.Equal(s.e, len(wrs), must(s.PostSend(wrs)))
}

// done is the completion that wr must give, with that status.
func (s *side) done(wr ibv.SendWR, status ibv.Status) ibv.WC {
	wc := ibv.WC{ID: wr.ID, QP: s.QP, Op: wr.Op, Status: status}
	if wr.Op != ibv.OpBind {
		wc.Len = uint32(wr.Buf.Len())
	}
	for _, buf := range wr.More {
		wc.Len += uint32(buf.Len())
	}
	return wc
}

// do posts a request that must succeed, and on RC waits until it has reached the peer.
func (s *side) do(wr ibv.SendWR) {
	s.fails(wr, ibv.StatusSuccess)
	s.settle()
}

func (s *side) fails(wr ibv.SendWR, status ibv.Status) {
	s.post(wr)
	s.e.expect(s.SendCQ(), s.done(wr, status))
}

// received takes a receive that must equal want, but for what is implied.
func (s *side) received(want ibv.WC) ibv.WC {
	want.QP, want.Op = s.QP, max(want.Op, ibv.OpRecv)
	got := s.e.nextFor(s.RecvCQ(), want)
	if s.head != 0 && want.Status == ibv.StatusSuccess {
		want.Len += ibv.GRHSize
		want.SrcQP = s.peer.Num()
		// The datagram cases look at what depends on the link.
		want.Flags |= got.Flags & (ibv.WCGRH | ibv.WCChecksumOK)
		want.SLID, want.SL = got.SLID, got.SL&0xf
	}
	if s.e.EFA && want.Status == ibv.StatusSuccess {
		want.SrcQP, want.SLID = s.peer.Num(), got.SLID
	}
	s.e.same(want, got)
	return got
}

// ping shows that the sides work, by a message each way. Their queues must be empty.
func (s *side) ping() {
	s.tell()
	s.peer.tell()
}

func (s *side) tell() {
	const id, size = 0x9999, 24
	to := s.peer
	out, in := s.buf(sideMemory-size, size), to.buf(sideMemory-256, to.head+size)
	clear(in.Bytes())
	fill(out.Bytes(), int(s.Num()))
	if srq := to.Config().SRQ; srq != nil {
		check(srq.Recv(id, in))
	} else {
		check(to.Recv(id, in))
	}
	s.do(ibv.SendWR{ID: id, Buf: out})
	to.received(ibv.WC{ID: id, Len: size})
	s.e.holds(in.Bytes()[to.head:], out.Bytes())
}

func (s *side) state() ibv.QPState {
	if !s.e.has(Query) && s.e.Model != "" {
		return s.e.trueState(s.QP)
	}
	return must(s.Query()).State
}

func (s *side) moveTo(state ibv.QPState) { check(s.Modify(ibv.QPAttr{State: state}, ibv.AttrState)) }

// fill writes bytes that are not 0, and that differ by seed and by place.
func fill(mem []byte, seed int) []byte {
	for i := range mem {
		mem[i] = byte((i+seed*31)%251 + 1)
	}
	return mem
}

func pattern(size, seed int) []byte { return fill(make([]byte, size), seed) }

// holds asserts that mem is want, followed by zeros.
func (e *env) holds(mem, want []byte) {
	padded := make([]byte, max(len(mem), len(want)))
	copy(padded, want)
	if bytes.Equal(mem, padded) {
		return
	}
	require.Len(e, mem, len(padded))
	at := 0
	for mem[at] == padded[at] {
		at++
	}
	require.Failf(e, "wrong bytes", "from offset %d of a payload of %d:\nwant %.16x\n got %.16x", at, len(want), padded[at:], mem[at:])
}

func gather(bufs []ibv.Buffer) (all []byte) {
	for _, buf := range bufs {
		all = append(all, buf.Bytes()...)
	}
	return all
}

func isClosed(err error) bool { return errors.Is(err, os.ErrClosed) }

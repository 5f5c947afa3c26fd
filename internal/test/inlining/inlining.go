// Package inlining posts and polls as a user does. Its test reads the compiler's
// assembly of these functions and of the drivers, and fails if the hot path makes a
// call that it should not, which is how a function that is no longer inlined shows.
package inlining

import "github.com/goibv/goibv/ibv"

// Post makes each kind of request by itself.
func Post(qp *ibv.QP, srq *ibv.SRQ, buf ibv.Buffer, remote ibv.RemoteBuffer, to ibv.Dest) [12]error {
	return [...]error{
		qp.Send(0, buf), qp.SendWith(1, buf, ibv.SendInline), qp.SendImm(2, buf, 1, 0), qp.SendGather(3, []ibv.Buffer{buf, buf}, 0),
		qp.SendTo(4, buf, to, 0), qp.Write(5, buf, remote, 0), qp.WriteImm(6, buf, remote, 1, 0), qp.Read(7, buf, remote, 0),
		qp.CompareSwap(8, buf, remote, 1, 2, 0), qp.FetchAdd(9, buf, remote, 1, 0), qp.Recv(10, buf), srq.Recv(11, buf),
	}
}

// Add makes each kind of request in a batch.
func Add(b ibv.Batch, buf ibv.Buffer, remote ibv.RemoteBuffer, to ibv.Dest) [9]error {
	return [...]error{
		b.Send(1, buf, ibv.SendInline), b.SendImm(2, buf, 1, 0), b.SendGather(3, []ibv.Buffer{buf, buf}, 0),
		b.SendTo(4, buf, to, 0), b.Write(5, buf, remote, 0), b.WriteImm(6, buf, remote, 1, 0), b.Read(7, buf, remote, 0),
		b.CompareSwap(8, buf, remote, 1, 2, 0), b.FetchAdd(9, buf, remote, 1, 0),
	}
}

// Aim makes each kind of request to a destination.
func Aim(qp *ibv.QP, b ibv.Batch, buf ibv.Buffer, remote ibv.RemoteBuffer, to ibv.Dest) [9]error {
	s := qp.To(to)
	return [...]error{
		s.Send(1, buf, ibv.SendInline), s.SendImm(2, buf, 1, 0), s.SendGather(3, []ibv.Buffer{buf, buf}, 0),
		s.Write(4, buf, remote, 0), s.WriteImm(5, buf, remote, 1, 0), s.Read(6, buf, remote, 0),
		s.CompareSwap(7, buf, remote, 1, 2, 0), s.FetchAdd(8, buf, remote, 1, 0), b.To(to).Write(9, buf, remote, 0),
	}
}

// Poll polls.
func Poll(cq *ibv.CQ, wcs []ibv.WC) (int, error) { return cq.Poll(wcs) }

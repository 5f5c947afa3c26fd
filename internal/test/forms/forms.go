// Package forms posts and polls in each of the ways that package ibv offers, so that
// one test covers them all. It may import only the public API.
package forms

import (
	"github.com/goibv/goibv/ibv"
)

// Form is a way to post a list of requests. Each gives the results of PostSend and PostRecv.
type Form uint8

// The forms. A request that has no method of its own goes as a SendWR or RecvWR in each.
const (
	Structs Form = iota // PostSend and PostRecv
	Singles             // a method of the queue for each request
	Batches             // Batch and RecvList

	// Count is above every form.
	Count
)

func (f Form) String() string { return [...]string{"structs", "singles", "batches"}[f] }

// sender is what QP and Batch have in common.
type sender interface {
	SendImm(id uint64, buf ibv.Buffer, imm uint32, flags ibv.SendFlags) error
	SendGather(id uint64, bufs []ibv.Buffer, flags ibv.SendFlags) error
	SendTo(id uint64, buf ibv.Buffer, to ibv.Dest, flags ibv.SendFlags) error
	Write(id uint64, buf ibv.Buffer, to ibv.RemoteBuffer, flags ibv.SendFlags) error
	WriteImm(id uint64, buf ibv.Buffer, to ibv.RemoteBuffer, imm uint32, flags ibv.SendFlags) error
	Read(id uint64, buf ibv.Buffer, from ibv.RemoteBuffer, flags ibv.SendFlags) error
	CompareSwap(id uint64, buf ibv.Buffer, at ibv.RemoteBuffer, compare, swap uint64, flags ibv.SendFlags) error
	FetchAdd(id uint64, buf ibv.Buffer, at ibv.RemoteBuffer, add uint64, flags ibv.SendFlags) error

	Send(id uint64, buf ibv.Buffer, flags ibv.SendFlags) error
	Post(wr *ibv.SendWR) error
}

// single gives a QP the last two methods of a sender.
type single struct{ *ibv.QP }

func (s single) Send(id uint64, buf ibv.Buffer, flags ibv.SendFlags) error {
	if flags == 0 {
		return s.QP.Send(id, buf)
	}
	return s.SendWith(id, buf, flags)
}

func (s single) Post(wr *ibv.SendWR) error {
	_, err := s.PostSend([]ibv.SendWR{*wr})
	return err
}

// aimed gives an [ibv.Sender] the methods that it leaves to its QP.
type aimed struct {
	ibv.Sender
	qp *ibv.QP
}

func (a aimed) SendTo(id uint64, buf ibv.Buffer, to ibv.Dest, flags ibv.SendFlags) error {
	return a.qp.SendTo(id, buf, to, flags)
}

func (a aimed) Post(wr *ibv.SendWR) error { return single{a.qp}.Post(wr) }

// Send is [ibv.QP.PostSend].
func (f Form) Send(qp *ibv.QP, wrs []ibv.SendWR) (int, error) {
	transport := qp.Config().Transport
	switch f {
	case Singles:
		return sendAll(single{qp}, transport, wrs)
	case Batches:
		return qp.Batch(func(b ibv.Batch) error {
			_, err := sendAll(b, transport, wrs)
			return err
		})
	}
	return qp.PostSend(wrs)
}

func sendAll(s sender, transport ibv.Transport, wrs []ibv.SendWR) (int, error) {
	for i := range wrs {
		s, addressed := s, transport >= ibv.UD
		if transport > ibv.UD && wrs[i].ID%4 != 0 {
			switch addressed = false; from := s.(type) {
			case ibv.Batch:
				s = from.To(wrs[i].Dest)
			case single:
				s = aimed{from.To(wrs[i].Dest), from.QP}
			}
		}
		if err := send(s, addressed, &wrs[i]); err != nil {
			return i, err
		}
	}
	return len(wrs), nil
}

func send(s sender, addressed bool, wr *ibv.SendWR) error {
	switch listed := len(wr.More) != 0; {
	case addressed && wr.Op == ibv.OpSend && !listed:
		return s.SendTo(wr.ID, wr.Buf, wr.Dest, wr.Flags)
	case addressed:
		return s.Post(wr)
	case listed && wr.Op == ibv.OpSend:
		return s.SendGather(wr.ID, append([]ibv.Buffer{wr.Buf}, wr.More...), wr.Flags)
	case listed:
		return s.Post(wr)
	}
	switch wr.Op {
	case ibv.OpSend:
		return s.Send(wr.ID, wr.Buf, wr.Flags)
	case ibv.OpSendImm:
		return s.SendImm(wr.ID, wr.Buf, wr.Imm, wr.Flags)
	case ibv.OpWrite:
		return s.Write(wr.ID, wr.Buf, wr.Remote, wr.Flags)
	case ibv.OpWriteImm:
		return s.WriteImm(wr.ID, wr.Buf, wr.Remote, wr.Imm, wr.Flags)
	case ibv.OpRead:
		return s.Read(wr.ID, wr.Buf, wr.Remote, wr.Flags)
	case ibv.OpCompareSwap:
		return s.CompareSwap(wr.ID, wr.Buf, wr.Remote, wr.Compare, wr.Operand, wr.Flags)
	case ibv.OpFetchAdd:
		return s.FetchAdd(wr.ID, wr.Buf, wr.Remote, wr.Operand, wr.Flags)
	}
	return s.Post(wr)
}

// Receiver is a QP or an SRQ.
type Receiver interface {
	Recv(id uint64, buf ibv.Buffer) error
	RecvList(list []ibv.Receive) (int, error)
	RecvSlots(firstID uint64, slab ibv.Buffer, size int) (int, error)
	PostRecv(wrs []ibv.RecvWR) (int, error)
}

// Recv is [ibv.QP.PostRecv].
func (f Form) Recv(q Receiver, wrs []ibv.RecvWR) (n int, err error) {
	if f == Structs {
		return q.PostRecv(wrs)
	}
	for n < len(wrs) && err == nil {
		var more int
		var list []ibv.Receive
		for _, wr := range wrs[n:] {
			if len(wr.More) != 0 {
				break
			}
			list = append(list, ibv.Receive{ID: wr.ID, Buf: wr.Buf})
		}
		switch {
		case len(list) == 0:
			more, err = q.PostRecv(wrs[n : n+1])
		case f == Batches:
			more, err = q.RecvList(list)
		default:
			for _, r := range list {
				if err = q.Recv(r.ID, r.Buf); err != nil {
					break
				}
				more++
			}
		}
		n += more
	}
	return n, err
}

package ibv

import (
	"syscall"

	"github.com/goibv/goibv/internal/driver"
)

// Send posts one signalled send on a connected QP. It is the quickest form of [QP.PostSend].
func (qp *QP) Send(id uint64, buf Buffer) (err error) {
	q, b := &qp.sq, buf.inside()
	if q.shared {
		q.mu.Lock()
	}
	if q.gate.Load() == 0 && b.Ordinary(q.domain) && !qp.sends.Full() {
		qp.sends.Push(driver.Slot{ID: id, Len: uint32(b.Len())})
		driver.Posting()
		var n int
		if n, err = qp.ring.Send(b.Addr(), uint32(b.Len()), b.LKey()); err != nil {
			err = qp.refused("post send", &qp.sends, 1-n, err)
		}
	} else {
		err = qp.sendAsList(id, buf)
	}
	if q.shared {
		q.mu.Unlock()
	}
	return err
}

//go:noinline
func (qp *QP) sendAsList(id uint64, buf Buffer) error {
	_, err := qp.postSend(driver.Hide([]SendWR{{ID: id, Buf: buf}}))
	return err
}

// Recv posts one receive. It is the quickest form of [QP.PostRecv].
func (qp *QP) Recv(id uint64, buf Buffer) (err error) {
	q, b := &qp.rq, buf.inside()
	if q.shared {
		q.mu.Lock()
	}
	if q.gate.Load() == 0 && b.Ordinary(q.domain) && !qp.recvs.Full() {
		qp.recvs.Push(driver.Slot{ID: id, Op: uint8(OpRecv)})
		driver.Posting()
		var n int
		if n, err = qp.ring.Recv(b.Addr(), uint32(b.Len()), b.LKey()); err != nil {
			err = qp.refused("post receive", &qp.recvs, 1-n, err)
		}
	} else {
		err = qp.recvAsList(id, buf)
	}
	if q.shared {
		q.mu.Unlock()
	}
	return err
}

//go:noinline
func (qp *QP) recvAsList(id uint64, buf Buffer) error {
	_, err := qp.postRecv(driver.Hide([]RecvWR{{ID: id, Buf: buf}}))
	return err
}

// PostSend posts requests in order, with one doorbell (ibv_post_send). It gives
// the number that were posted; if that is not all, the error says what was wrong
// with the next. [ErrQueueFull] passes once completions have been polled.
func (qp *QP) PostSend(wrs []SendWR) (int, error) {
	hidden := driver.Hide(wrs)
	if !qp.sq.shared {
		return qp.postSend(hidden)
	}
	qp.sq.mu.Lock()
	n, err := qp.postSend(hidden)
	qp.sq.mu.Unlock()
	return n, err
}

func (qp *QP) postSend(wrs []SendWR) (posted int, err error) {
	if gate := qp.sq.gate.Load() &^ gateLists; gate != 0 {
		return 0, qp.fail("post send", gateError(gate))
	}
	for posted < len(wrs) && err == nil {
		batch := wrs[posted:]
		var count int
		if count, err = qp.admitSends(batch); count == 0 {
			break
		}
		driver.Posting()
		n, refusal := qp.ring.PostSend(batch[:count])
		posted += n
		if last := &batch[count-1]; n == count && last.Op == OpBind {
			last.Window.posted(qp, last.Key)
		}
		if refusal != nil {
			err = qp.refused("post send", &qp.sends, count-n, refusal)
		}
	}
	return posted, err
}

// admitSends records the leading requests that are valid and fit, up to and
// including a bind, for the next one may depend on the window's new key.
func (qp *QP) admitSends(wrs []SendWR) (int, error) {
	q := &qp.sq
	connected := qp.cfg.Transport != UD
	for i := range wrs {
		wr := &wrs[i]
		b := wr.Buf.inside()
		length := b.Len()
		plain := connected && wr.Flags&^(SendUnsignalled|SendSolicited) == 0 && len(wr.More) == 0 && b.Ordinary(q.domain)
		if !plain || wr.Op > OpSendImm && (wr.Op != OpWrite || wr.Remote.Len < length) {
			var err error
			if length, err = qp.checkSend(wr); err != nil {
				return i, qp.fail("post "+wr.Op.String(), err)
			}
		}
		if qp.sends.Full() {
			return i, q.full
		}
		qp.sends.Push(driver.Slot{ID: wr.ID, Len: uint32(length), Op: uint8(wr.Op), Unsignalled: wr.Flags&SendUnsignalled != 0})
		if wr.Op == OpBind {
			return i + 1, nil
		}
	}
	return len(wrs), nil
}

// PostRecv posts receives in the manner of [QP.PostSend] (ibv_post_recv).
func (qp *QP) PostRecv(wrs []RecvWR) (int, error) {
	hidden := driver.Hide(wrs)
	if !qp.rq.shared {
		return qp.postRecv(hidden)
	}
	qp.rq.mu.Lock()
	n, err := qp.postRecv(hidden)
	qp.rq.mu.Unlock()
	return n, err
}

func (qp *QP) postRecv(wrs []RecvWR) (int, error) {
	if gate := qp.rq.gate.Load() &^ gateLists; gate != 0 {
		return 0, qp.fail("post receive", gateError(gate))
	}
	count, err := qp.rq.checkRecvs(wrs)
	err = qp.fail("post receive", err)
	for i := range wrs[:count] {
		if qp.recvs.Full() {
			count, err = i, qp.rq.full
			break
		}
		qp.recvs.Push(driver.Slot{ID: wrs[i].ID, Op: uint8(OpRecv)})
	}
	if count == 0 {
		return 0, err
	}
	driver.Posting()
	n, refusal := qp.ring.PostRecv(wrs[:count])
	if refusal != nil {
		err = qp.refused("post receive", &qp.recvs, count-n, refusal)
	}
	return n, err
}

// credentialsHint explains the kernel's check on the write system call, with which
// some providers post. After Setuid no two threads pass for the same opener.
const credentialsHint = "the process has changed its user: start it as that user, or use a direct path"

// refused takes back the requests that the data path did not post.
func (qp *QP) refused(verb string, q *driver.Queue, count int, err error) error {
	q.Unpush(count)
	return qp.fail(verb, hinted(err, credentialsHint, syscall.EACCES))
}

func gateError(gate uint32) error {
	switch {
	case gate&gateClosed != 0:
		return errClosed
	case gate&gateLost != 0:
		return ErrDeviceLost
	case gate&gateSRQ != 0:
		return invalidf("the QP's receives are posted to its SRQ")
	case gate&gateDrained != 0:
		return &Error{Err: ErrState, Hint: "it was drained: Reset it to use it again"}
	}
	return &Error{Err: ErrState, Hint: "receives need INIT or later, and sends RTS: Connect first"}
}

//go:build linux && cgo && (amd64 || arm64)

package sim

import "golang.org/x/sys/unix"

// SRQ is a shared receive queue.
type SRQ struct {
	Source
	PD            *PD
	Handle, Num   uint32
	Codec         SRQCodec
	MaxWR, MaxSGE uint32
	// Limit is 0 unless the limit event is armed.
	Limit uint32
	// FirstLimit is the one that it was created with. A Silent SRQ raises no limit event.
	FirstLimit uint32
	Silent     bool
	// XRCD and CQ are set for XRC.
	XRCD  *XRCD
	CQ    *CQ
	users int
}

// CreateSRQ answers CREATE_SRQ for an SRQ whose attributes are filled in.
func (c *Context) CreateSRQ(srq *SRQ, call *Call) (err error) {
	d := c.Device
	if srq.MaxWR < 1 || int(srq.MaxWR) > d.Model.Limits.SRQDepth || int(srq.MaxSGE) > d.Model.Limits.SRQSGEs {
		return unix.EINVAL
	}
	if srq.Num, err = d.srqs.add(srq); err != nil {
		return err
	}
	if srq.Codec, err = c.Codec.CreateSRQ(srq, call); err != nil {
		d.srqs.remove(srq.Num)
		return err
	}
	srq.use(1)
	srq.Handle = c.NewHandle(srq)
	return c.queueCreated(srq.release)
}

func (srq *SRQ) use(n int) {
	if srq.PD.users += n; srq.XRCD != nil {
		srq.XRCD.users += n
		srq.CQ.users += n
	}
}

// SetLimit arms the event for when a receive is taken and fewer than limit remain.
func (srq *SRQ) SetLimit(limit uint32) error {
	if limit > srq.MaxWR {
		return unix.EINVAL
	}
	srq.Limit = limit
	return nil
}

// Destroy answers DESTROY_SRQ with the number of events that the driver has read.
func (srq *SRQ) Destroy() (uint32, error) {
	if srq.users > 0 {
		return 0, unix.EBUSY
	}
	srq.release()
	return srq.withdraw(EventSRQLimit), nil
}

func (srq *SRQ) release() {
	srq.Codec.Destroy()
	srq.use(-1)
	srq.PD.Context.Device.srqs.remove(srq.Num)
	srq.PD.Context.DropHandle(srq.Handle)
}

func (srq *SRQ) fetch(wr *RecvWR) bool {
	if !srq.Codec.FetchRecv(wr) {
		return false
	}
	if srq.Limit > 0 && !srq.Silent && srq.Codec.Posted() < int(srq.Limit) {
		srq.Limit = 0
		srq.Raise(EventSRQLimit)
	}
	return true
}

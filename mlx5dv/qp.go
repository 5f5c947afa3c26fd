package mlx5dv

import (
	"cmp"
	"errors"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/libmlx5"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// queuePair is a QP that libmlx5 created and never posts to. One with no owner stands
// for all the QPs behind an XRC SRQ.
type queuePair struct {
	// A completion reads only the first cache line, and the mask of rq.
	owner          *ibv.QP
	sends, recvs   *datapath.Queue
	sendCQ, recvCQ *completionQueue
	srq            *sharedQueue
	num            uint32
	// sourced says that a receive tells where it came from: it is a datagram, or XRC's.
	sourced bool

	rq recvRing
	sq sendRing

	providerqueue.QP
	dev      *device
	register register
	// It configures keys if keyEntries is not 0. failure is then the first in a configuration
	// whose last WQE has yet to complete.
	keyEntries int
	signs      bool
	failure    errorCQE
}

func (d *device) CreateQP(cfg ringdriver.QPConfig) (datapath.QP, error) {
	if cfg.Transport == datapath.DCT { // it has no rings
		verbs, err := providerqueue.CreateMLX5QP((*cgo.PD)(cfg.PD), cfg)
		if err != nil {
			return nil, err
		}
		qp := newQueuePair(cfg, 0, libmlx5.QP{Records: new([2]uint32)})
		qp.QP, qp.dev = verbs, d
		return qp, nil
	}
	reg, err := d.registers.take(d.verbs, (*cgo.PD)(cfg.PD))
	if err != nil {
		return nil, err
	}
	verbs, err := providerqueue.CreateMLX5QP(cmp.Or(reg.pd, (*cgo.PD)(cfg.PD)), cfg)
	if err != nil {
		return nil, errors.Join(err, d.registers.giveBack(reg))
	}
	dv, err := libmlx5.DescribeQP(verbs.Verbs)
	if err != nil {
		return nil, errors.Join(err, verbs.Close(), d.registers.giveBack(reg))
	}
	qp := newQueuePair(cfg, verbs.Num(), dv)
	qp.QP, qp.dev, qp.register = verbs, d, reg
	if reg.own != nil {
		qp.sq.doorbell.blueFlame = dv.BlueFlame / segmentSize
	}
	switch cfg.Transport {
	case datapath.XRCSend:
		return xrcQP{qp}, nil
	case datapath.DCI:
		return dcQP{qp}, nil
	}
	return qp, nil
}

func newQueuePair(cfg ringdriver.QPConfig, num uint32, dv libmlx5.QP) *queuePair {
	qp := &queuePair{
		owner: cfg.Blank.QP, sends: cfg.Sends, recvs: cfg.Recvs,
		sendCQ: cfg.SendCQ.(*completionQueue), recvCQ: cfg.RecvCQ.(*completionQueue),
		num: num, sourced: cfg.Transport == datapath.UD, keyEntries: cfg.Options.KeyEntries, signs: cfg.Options.Signatures,
		rq: newRecvRing(dv), sq: newSendRing(dv, num, cfg.Sends, cfg.Transport.Rule().Addressing),
	}
	qp.srq, _ = cfg.SRQ.(*sharedQueue)
	return qp
}

func (qp *queuePair) Attach() {
	if qp.num == 0 {
		qp.num = qp.Num()
	}
	qp.sendCQ.qps.Put(qp.num, qp)
	qp.recvCQ.qps.Put(qp.num, qp)
}

func (qp *queuePair) Detach() {
	qp.sendCQ.forget(qp)
	qp.recvCQ.forget(qp)
}

func (qp *queuePair) Rewind() {
	qp.sq.Posted, qp.sq.doorbell.announced, qp.failure = 0, 0, errorCQE{}
	mmio.Record32(qp.sq.doorbell.record, 0)
	mmio.Record32(qp.rq.record, 0)
}

func (qp *queuePair) Close() error {
	if err := qp.QP.Close(); err != nil {
		return err
	}
	return qp.dev.registers.giveBack(qp.register)
}

package providerqueue

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/libefa"
)

// ErrEFA refuses a connection of any kind.
var ErrEFA = fmt.Errorf("%w: EFA has no connections; use UD, or SRD of package efadv", errors.ErrUnsupported)

// libefa rewinds neither its rings' phase nor its pool of request IDs.
var errEFAReset = fmt.Errorf("%w: libefa cannot use a QP again after a reset; close it, and create another", errors.ErrUnsupported)

// EFAQP is what the two paths share of an EFA's QP.
type EFAQP struct {
	QP
	// Stopped says that ibv may have flushed requests that the adapter has yet to.
	Stopped atomic.Bool
	caps    libefa.Caps
}

// CreateEFAQP is CreateQP for an EFA with those abilities.
func CreateEFAQP[W any](cfg datapath.QPConfig[W], caps libefa.Caps) (_ *EFAQP, err error) {
	qp := &EFAQP{caps: caps}
	switch cfg.Transport {
	case datapath.UD:
		attr := QPInitAttr(cfg)
		qp.Verbs, err = (*cgo.PD)(cfg.PD).CreateQP(&attr)
	case datapath.SRD:
		qp.Verbs, err = libefa.CreateSRD((*cgo.PD)(cfg.PD), QPInitAttr(cfg), caps)
	default:
		err = ErrEFA
	}
	qp.lacks = ^(cgo.QPAttrState | cgo.QPAttrPKeyIndex | cgo.QPAttrPort | cgo.QPAttrQKey | cgo.QPAttrSQPSN | cgo.QPAttrCap)
	if caps&libefa.CapRNRRetry != 0 {
		qp.lacks &^= cgo.QPAttrRNRRetry
	}
	return qp, err
}

// Modify is ibv_modify_qp. Only a QP that is closing is asked to move to RESET.
func (qp *EFAQP) Modify(attr *cgo.QPAttr, mask uint32) error {
	if cgo.QPAttrMask(mask)&cgo.QPAttrState == 0 || attr.State != cgo.QPStateReset && attr.State != cgo.QPStateErr {
		return qp.QP.Modify(attr, mask)
	}
	qp.Stopped.Store(true)
	// libefa cannot take a CQE whose QP has gone, so those of one that closes must come now.
	err := qp.QP.Modify(&cgo.QPAttr{State: cgo.QPStateErr}, mask)
	if attr.State == cgo.QPStateReset {
		return errEFAReset
	}
	return err
}

var (
	errUnsignalled = fmt.Errorf("%w: EFA completes requests in any order, so none can be SendUnsignalled", errors.ErrUnsupported)
	errFence       = fmt.Errorf("%w: EFA has no SendFence; wait for the earlier requests to complete", errors.ErrUnsupported)
)

// Check refuses by name the request of q that libefa would refuse with EINVAL, cut short, or crash on.
func (qp *EFAQP) Check(q *datapath.Queue, r datapath.Request, qpn uint32) error {
	switch op := r.Op(); {
	case r&datapath.Unsignalled != 0:
		return errUnsignalled
	case r&datapath.Fence != 0:
		return errFence
	case qpn > math.MaxUint16:
		return fmt.Errorf("%w: Dest.QPN is %d, and on EFA it has 16 bits", os.ErrInvalid, qpn)
	case op == datapath.OpSend || op == datapath.OpSendImm:
	case op == datapath.OpRead && qp.caps&libefa.CapRead == 0:
		return fmt.Errorf("%w: this EFA has no reads", errors.ErrUnsupported)
	case op != datapath.OpRead && qp.caps&libefa.CapWrite == 0:
		return fmt.Errorf("%w: this EFA, or a libefa before release 46, has no writes", errors.ErrUnsupported)
	case r&datapath.Inline != 0:
		return fmt.Errorf("%w: on EFA only sends can be inline", errors.ErrUnsupported)
	case r&datapath.Listed != 0 && len(q.List()) > 1:
		return fmt.Errorf("%w: on EFA a read or a write has one buffer", errors.ErrUnsupported)
	}
	if qp.Stopped.Load() {
		return ErrStopped
	}
	return nil
}

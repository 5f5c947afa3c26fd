// Package cgodriver is the data path through libibverbs, which serves every
// adapter. Its encoders fill in C work requests, and its doorbell is one cgo call.
//
// It has the same files as the vendor packages, but package ibv imports it, so it
// cannot import ibv. It may import ibv/cgo, internal/datapath and internal/control.
package cgodriver

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/libefa"
)

// device is generic only to fit the seam. W has the layout of [datapath.WC].
type device[W any] struct {
	verbs  *cgo.Context
	faults providerqueue.Faults
	spacer *cgo.CQ // see reserveBadOffset
	mapped atomic.Bool
	// leftover is the PD of mapDoorbells, if the kernel would not free it then.
	leftover atomic.Pointer[cgo.PD]
	efa      libefa.DeviceAttr
}

// Attach takes on any open device. W is ibv.WC.
func Attach[W any](verbs *cgo.Context, faults providerqueue.Faults) datapath.Device[W] {
	faults.Bind = providerqueue.BindFault(verbs)
	d := &device[W]{verbs: verbs, faults: faults}
	if faults.SoftIWARP {
		d.spacer = reserveBadOffset(verbs)
	}
	if faults.EFA {
		d.efa, _ = libefa.QueryDevice(verbs) // without it there are only sends
	}
	return d
}

// mapDoorbells has the provider map its doorbell page, if it waits for a PD to do so.
func (d *device[W]) mapDoorbells() error {
	if !d.faults.LateDoorbells || d.mapped.Load() {
		return nil
	}
	pd, err := d.verbs.AllocPD()
	if err != nil {
		return err
	}
	d.mapped.Store(true)
	if pd.Dealloc() != nil {
		d.leftover.Store(pd)
	}
	return nil
}

func (d *device[W]) CreateChannel() (datapath.Source[datapath.Tag], error) {
	return providerqueue.NewChannel(d.verbs)
}

func (*device[W]) Events() datapath.Source[datapath.Event] { return nil }

func (d *device[W]) Resolve(addr *datapath.Address) (err error) {
	if d.faults.EFA {
		addr.Number, err = libefa.AHNumber((*cgo.AH)(addr.Verbs))
	}
	return err
}

func (d *device[W]) Close() error {
	if pd := d.leftover.Swap(nil); pd != nil {
		_ = pd.Dealloc() // or else it goes with the context
	}
	if d.spacer == nil {
		return nil
	}
	return d.spacer.Destroy()
}

// The wr_id that libibverbs gets is not the user's. A failed completion has no
// valid opcode, so the id says which queue it is from. Its low 32 bits are the
// request's number there, and between the two lies the QP's generation.
const (
	idSend = iota << 62
	idRecv
	idShared
	idXRC // its generation is the SRQ's

	idQueue      = 3 << 62
	idGeneration = (1<<30 - 1) << 32
)

// generations tells the lives of QPs apart, even those of QPs with one number.
var generations atomic.Uint64

type queuePair struct {
	owner      unsafe.Pointer
	sends      *datapath.Queue
	pool       *datapath.Pool // of the SRQ, or nil
	generation uint64
	num        uint32
	datagram   bool
	keys       bool // it configures them
	// On siw, lastFailure is the latest send request that has failed, if one has.
	failed      bool
	lastFailure uint32

	providerqueue.QP
	sendCQ, recvCQ *completionQueue
	handles        *sync.RWMutex
	running        bool // it was last moved to neither RESET nor ERR

	sendBatch
	_ datapath.CacheLine
	recvBatch
}

func (d *device[W]) CreateQP(cfg datapath.QPConfig[W]) (_ datapath.QP, err error) {
	var (
		verbs providerqueue.QP
		efa   *providerqueue.EFAQP
	)
	if d.faults.EFA {
		efa, err = providerqueue.CreateEFAQP(cfg, d.efa.Caps)
		verbs = efa.QP
	} else {
		verbs, err = providerqueue.CreateQP(d.verbs, cfg)
	}
	if err != nil {
		return nil, err
	}
	qp := &queuePair{
		QP: verbs, owner: (*datapath.WC)(unsafe.Pointer(&cfg.Blank)).QP,
		keys:  cfg.Options.KeyEntries != 0,
		sends: cfg.Sends, datagram: cfg.Transport == datapath.UD, handles: cfg.Handles,
		recvBatch: recvBatch{recvs: cfg.Recvs, qp: verbs.Verbs, faults: &d.faults},
	}
	if cfg.XRCD == nil {
		qp.sendCQ, qp.recvCQ = &cfg.SendCQ.(*typedCQ[W]).completionQueue, &cfg.RecvCQ.(*typedCQ[W]).completionQueue
	}
	if srq, ok := cfg.SRQ.(*sharedQueue); ok {
		qp.pool = srq.shared
	}
	qp.maxInline = cfg.MaxInline
	qp.Rewind()
	if d.faults.EFA {
		return qp.forEFA(qp.forTransport(cfg.Transport), efa), nil
	}
	return qp.forTransport(cfg.Transport), nil
}

func (qp *queuePair) Attach() {
	if qp.num = qp.Num(); qp.sendCQ == nil {
		return
	}
	qp.sendCQ.qps.Put(qp.num, qp)
	qp.recvCQ.qps.Put(qp.num, qp)
	if qp.sendCQ != qp.recvCQ {
		qp.sendCQ.turn, qp.recvCQ.turn = qp.faults.PollLock, qp.faults.PollLock
	}
}

func (qp *queuePair) Detach() {
	if qp.sendCQ == nil {
		return
	}
	qp.sendCQ.qps.Remove(qp.num, qp)
	qp.recvCQ.qps.Remove(qp.num, qp)
	qp.sendCQ.last, qp.recvCQ.last = nil, nil
}

func (qp *queuePair) Modify(attr *cgo.QPAttr, mask uint32) error {
	moves := cgo.QPAttrMask(mask)&cgo.QPAttrState != 0
	reset := moves && attr.State == cgo.QPStateReset
	if reset && qp.faults.Reset != nil {
		return qp.faults.Reset
	}
	if reset && qp.faults.ResetFromError && qp.running {
		if err := qp.Modify(&cgo.QPAttr{State: cgo.QPStateErr}, mask); err != nil {
			return err
		}
	}
	if reset && qp.faults.ResetTwice && qp.sends.Head() != qp.sends.Tail() {
		if err := qp.QP.Modify(attr, mask); err != nil {
			return err
		}
	}
	err := qp.QP.Modify(attr, mask)
	if err == nil && moves {
		qp.running = !reset && attr.State != cgo.QPStateErr
	}
	return err
}

func (qp *queuePair) Rewind() {
	qp.generation = generations.Add(1) << 32 & idGeneration
	qp.recvID = idRecv | qp.generation
}

type sharedQueue struct {
	providerqueue.SRQ
	recvBatch
}

func (d *device[W]) CreateSRQ(cfg datapath.SRQConfig) (datapath.SRQ, error) {
	if d.faults.SRQ != nil {
		return nil, d.faults.SRQ
	}
	if d.faults.FirstLimit {
		cfg.FirstLimit = 1
	}
	verbs, err := providerqueue.CreateSRQ(cfg)
	if err != nil {
		return nil, err
	}
	cfg.Pool.Fill(cfg.Depth, cfg.Depth)
	id := uint64(idShared)
	if cfg.XRCD != nil {
		id = idXRC | generations.Add(1)<<32&idGeneration
	}
	return &sharedQueue{verbs, recvBatch{recvs: cfg.Pool.Queue, shared: cfg.Pool, srq: verbs.Verbs, recvID: id, faults: &d.faults}}, nil
}

package ibv

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
)

// Transport is a QP's kind of service (enum ibv_qp_type).
type Transport uint8

// The transports. The vendors' packages have more.
const (
	RC Transport = iota // reliable connected
	UC                  // unreliable connected
	UD                  // unreliable datagram
	// XRCSend connects to an XRCRecv QP, and through it reaches every SRQ of that one's
	// [XRCDomain]. It is reliable, only sends, and names the SRQ in each request.
	XRCSend
	XRCRecv // see [XRCDomain.CreateQP]
)

func (t Transport) String() string {
	if t.known() {
		return t.rule().Name
	}
	return enumName(t, nil)
}

func (t Transport) known() bool                   { return int(t) < len(datapath.Transports) }
func (t Transport) rule() *datapath.TransportRule { return &datapath.Transports[t] }

// DefaultQKey is the Q_Key of a UD QP that names none, and of the stock tools.
const DefaultQKey = 0x11111111

// QPConfig describes a queue pair. The zero value is a working RC QP.
type QPConfig struct {
	Transport Transport
	// SendCQ and RecvCQ take the completions. If only one is set it serves both
	// queues. If neither is, the QP gets a CQ of its own, which closes with it.
	SendCQ, RecvCQ *CQ
	// SRQ supplies the receives, in place of a queue of the QP's own.
	SRQ *SRQ

	// SendDepth and RecvDepth are the most outstanding requests, 128 by default.
	SendDepth, RecvDepth int
	// MaxSendSGE and MaxRecvSGE are the most buffers in a request, 1 by default.
	MaxSendSGE, MaxRecvSGE int
	// MaxInline is the longest payload for [SendInline].
	MaxInline int
	// InlineRecv lets an adapter that can do so deliver small messages inside their
	// completions, which saves it a bus write; the poller copies them out. Only mlx5
	// does, for receives on RC and UC of up to half a CQE: 32 bytes by default. The
	// buffers of receives, reads and atomics then cannot be foreign, read-only or have an
	// IOVA, and a mapping must stay until they have been polled or the QP has closed,
	// even if its region closes first. With an SRQ, the SRQ's setting holds.
	InlineRecv bool

	// Path gives the port, and how [QP.Connect] reaches the peer.
	Path      PathConfig
	PKeyIndex int
	// QKey is the key that datagrams must carry, [DefaultQKey] by default.
	QKey uint32
	// NoMulticastLoopback keeps a UD QP from receiving what it sends to a group itself.
	NoMulticastLoopback bool
	// MTU caps the path's MTU, which is the port's by default. ReadDepth caps the
	// reads and atomics under way in each direction, which is the device's limit
	// by default. [QP.Endpoint] tells the peer both.
	MTU       MTU
	ReadDepth int

	// ID is yours: [QP.ID] gives it back, say to find a completion's connection.
	ID uint64
	// SingleOwner drops the locks from posting, and from a CQ of the QP's own.
	// See the package's Concurrency section.
	SingleOwner bool

	vendorOptions
}

// QP is a queue pair (struct ibv_qp).
type QP struct {
	rq   recvQueue
	sq   sendQueue
	ring datapath.QP

	node
	poster
	cfg QPConfig
	// Either pd or, for XRCRecv, xrc is set.
	pd     *PD
	xrc    *XRCDomain
	opened bool // by [XRCDomain.OpenQP]
	maker  *queueMaker
	tag    datapath.Tag
	num    uint32
	port   atomic.Uint32
	// life counts resets. It changes with both CQs locked.
	life atomic.Uint64
	// windows may be bound through the QP. It is under the send queue's lock.
	windows windowSet
	replies replyCache

	// migrated says that port may be out of date.
	migrated    atomic.Bool
	lastWQE     atomic.Bool
	drainWakeup wakeup

	resetting sync.Mutex // held throughout a move to RESET
	// control orders the changes of state, and guards the rest.
	control sync.Mutex
	state   QPState // as last set; the adapter may have moved on to StateError
	psn     uint32
	qkey    atomic.Uint32
	source  *GIDEntry // as Endpoint gave it
	groups  map[multicastGroup]struct{}
}

// makeRings has the data path create the QP, in RESET, or open the one with that number.
func (qp *QP) makeRings(port PortAttr, existing uint32) (err error) {
	d, cfg := qp.dev, &qp.cfg
	seam := datapath.QPConfig[WC]{
		Tag: qp.tag, Transport: cfg.Transport.rule().Type, Existing: existing,
		SendDepth: cfg.SendDepth, RecvDepth: cfg.RecvDepth, MaxSendSGE: cfg.MaxSendSGE, MaxRecvSGE: cfg.MaxRecvSGE,
		MaxInline: cfg.MaxInline, SingleOwner: cfg.SingleOwner, InlineRecv: cfg.InlineRecv,
		NoMulticastLoopback: cfg.NoMulticastLoopback, Options: *datapath.InsideOf(cfg),
		Sends: &qp.sq.Queue, Recvs: &qp.rq.Queue, Blank: WC{QP: qp},
	}
	if qp.xrc != nil {
		seam.XRCD = qp.xrc.verbs
	} else {
		seam.PD, seam.Handles, seam.SendCQ, seam.RecvCQ = qp.pd.Handle(), &qp.pd.handles, cfg.SendCQ.ring, cfg.RecvCQ.ring
	}
	if cfg.SRQ != nil {
		seam.SRQ = cfg.SRQ.ring
	}
	qp.prepareQueues(port)
	if err := d.track(qp.tag, Event{QP: qp}); err != nil {
		return err
	}
	if qp.ring, err = qp.maker.CreateQP(seam); err != nil {
		d.events.forget(qp.tag)
		return qp.refusedSizes(err)
	}
	qp.sq.ring, qp.rq.ring = qp.ring, qp.ring
	qp.sq.blocks = &datapath.NoBlocks
	if sender, ok := qp.ring.(datapath.BlockSender); ok {
		qp.sq.blocks = sender.Blocks()
	}
	qp.lend()
	return nil
}

// publish names the QP, and enters it in its CQs.
func (qp *QP) publish() {
	cfg := &qp.cfg
	qp.num = qp.ring.Num()
	qp.name = fmt.Sprintf("%v QP %#x on %s", cfg.Transport, qp.num, qp.dev.name)
	qp.sq.full = qp.fail("post send", fmt.Errorf("%w: SendDepth is %d", ErrQueueFull, cfg.SendDepth))
	qp.rq.full = qp.fail("post receive", fmt.Errorf("%w: RecvDepth is %d", ErrQueueFull, cfg.RecvDepth))
	qp.withCQs(qp.attach)
}

func (qp *QP) prepareQueues(port PortAttr) {
	cfg, rule, domain := &qp.cfg, qp.cfg.Transport.rule(), orZero(qp.pd).tag
	qp.sq.Init(datapath.QueueConfig{Domain: domain, Depth: cfg.SendDepth, MaxSGE: cfg.MaxSendSGE, SingleOwner: cfg.SingleOwner})
	qp.rq.init(&qp.node, datapath.QueueConfig{Domain: domain, Depth: cfg.RecvDepth, MaxSGE: cfg.MaxRecvSGE, SingleOwner: cfg.SingleOwner})
	qp.sq.joined.Domain.Store(domain)
	qp.setLimits(cmp.Or(cfg.MTU, port.MTU))
	if cfg.InlineRecv {
		qp.sq.KeepTargets(cfg.SendDepth)
		qp.rq.keepTargets(cfg.RecvDepth)
	}
	qp.shutGates(datapath.GateState)
	if cfg.SRQ != nil {
		qp.rq.Shut(datapath.GateSRQ)
	} else if !rule.Receives {
		qp.rq.Shut(datapath.GateAbsent)
	}
	if rule.Ops == 0 {
		qp.sq.Shut(datapath.GateAbsent)
	}
}

// cqs lists the QP's CQs.
func (qp *QP) cqs() []*CQ {
	if qp.cfg.SendCQ == nil {
		return nil
	}
	if qp.cfg.SendCQ == qp.cfg.RecvCQ {
		return []*CQ{qp.cfg.SendCQ}
	}
	return []*CQ{qp.cfg.SendCQ, qp.cfg.RecvCQ}
}

// queuesOn lists the QP's queues that complete on cq.
func (qp *QP) queuesOn(cq *CQ) []*datapath.Queue {
	queues := []*datapath.Queue{&qp.sq.Queue, &qp.rq.Queue}
	if qp.cfg.RecvCQ != cq {
		return queues[:1]
	}
	if qp.cfg.SendCQ != cq {
		return queues[1:]
	}
	return queues
}

func (qp *QP) shutGates(reason datapath.Gate) {
	qp.sq.Shut(reason)
	qp.rq.Shut(reason)
}

func (qp *QP) openGates(reason datapath.Gate) {
	qp.sq.Open(reason)
	qp.rq.Open(reason)
}

// stopPosts shuts both gates, and waits for the posts that had got through.
func (qp *QP) stopPosts(reason datapath.Gate) {
	qp.shutGates(reason)
	qp.sq.Settle()
	qp.rq.Settle()
}

// attach enters the QP in its CQs, which are locked.
func (qp *QP) attach() {
	for _, cq := range qp.cqs() {
		if cq.orphans != 0 {
			cq.sweep() // they may have this QP's number
		}
		cq.qps[qp] = struct{}{}
		cq.demand += qp.cfg.SendDepth + qp.cfg.RecvDepth
	}
	qp.ring.Attach()
}

// detach undoes attach, and leaves none of the QP's entries in a ring.
func (qp *QP) detach() {
	for _, cq := range qp.cqs() {
		cq.sweep()
		delete(cq.qps, qp)
		cq.demand -= qp.cfg.SendDepth + qp.cfg.RecvDepth
	}
	qp.ring.Detach()
}

// Close is ibv_destroy_qp. Outstanding requests never complete: see [QP.Drain].
func (qp *QP) Close() error { return orZero(qp).close() }

// String names the object as errors do.
func (qp *QP) String() string { return orZero(qp).name }

// Num is the QP number, which the device may give to another QP after Close.
func (qp *QP) Num() uint32 { return orZero(qp).num }

// ID is [QPConfig.ID].
func (qp *QP) ID() uint64 { return orZero(qp).cfg.ID }

// Config is the QP's configuration, with the defaults filled in.
func (qp *QP) Config() QPConfig { return orZero(qp).cfg }

// SendCQ is where sends complete.
func (qp *QP) SendCQ() *CQ { return orZero(qp).cfg.SendCQ }

// RecvCQ is where receives complete.
func (qp *QP) RecvCQ() *CQ { return orZero(qp).cfg.RecvCQ }

// PD is the QP's protection domain, or nil for [XRCRecv].
func (qp *QP) PD() *PD { return orZero(qp).pd }

// DataPath says who posts to the QP.
func (qp *QP) DataPath() DataPath { return orZero(orZero(qp).maker).DataPath }

// Handle is the struct ibv_qp, for C code, or nil if the driver created the QP
// without libibverbs. It is valid until Close. C must not post to it or change its state.
func (qp *QP) Handle() unsafe.Pointer { return handleOf(orZero(qp).ring) }

package ibv

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/driver"
)

// Transport is a QP's kind of service (enum ibv_qp_type).
type Transport uint8

// The transports.
const (
	RC Transport = iota // reliable connected
	UC                  // unreliable connected
	UD                  // unreliable datagram
)

func (t Transport) String() string { return enumName(t, []string{"RC", "UC", "UD"}) }

func (t Transport) verbs() cgo.QPType { return cgo.QPTypeRC + cgo.QPType(t) }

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
	// InlineRecv lets an adapter that can do so deliver small messages and read
	// results inside their completions, which saves it a bus write; the poller
	// copies them out. Such buffers then cannot be foreign, read-only or have an
	// IOVA, and a mapping must stay until they have been polled or the QP has closed,
	// even if its region closes first. With an SRQ, the SRQ's setting holds.
	InlineRecv bool

	// Path gives the port, and how [QP.Connect] reaches the peer.
	Path      PathConfig
	PKeyIndex int
	// QKey is the key that datagrams must carry, [DefaultQKey] by default.
	QKey uint32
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
}

// What keeps a post off its fast path.
const (
	gateClosed uint32 = 1 << iota
	gateLost
	gateState // too early in the QP's life
	gateDrained
	gateSRQ
	// gateLists shuts out only the short forms of posting.
	gateLists
)

// workQueue is the posting side of a send queue, a receive queue or an SRQ. An
// SRQ uses only the Queue's Gate and Domain.
type workQueue struct {
	driver.Queue
	// mu is held by posts if shared is set, and always by control calls. The send
	// queue's comes first.
	mu     driver.Lock
	shared bool
	// pointers reports that the CPU may write to the buffers.
	pointers bool
	maxSGE   int
	full     error // made once, for callers meet it all the time
	_        driver.CacheLine
}

// QP is a queue pair (struct ibv_qp).
type QP struct {
	// short is ring, behind the locks if there are any.
	short driver.ShortForms
	ring  seamQP
	// maxPayload is the longest message, which on UD is one packet.
	maxPayload uint64
	maxInline  uint64
	ops        uint16           // a bit for each Op that the transport has
	plainOps   [OpRead + 1]bool // those of them that need few checks
	_          driver.CacheLine

	sq, rq workQueue

	node
	cfg  QPConfig
	pd   *PD
	tag  driver.Tag
	num  uint32
	port atomic.Uint32
	// life counts resets. It changes with both CQs locked.
	life uint64
	// binds reports that a window has been bound through the QP.
	binds bool

	lastWQE   atomic.Bool
	drainBell bell

	// control orders the changes of state, and guards the rest. It comes before
	// the CQs' locks.
	control sync.Mutex
	state   QPState // as last set; the adapter may have moved on to StateError
	psn     uint32
	qkey    uint32
	source  *GIDEntry // as Endpoint gave it
	groups  map[multicastGroup]struct{}
}

// CreateQP is ibv_create_qp. Receives can be posted at once. A UD QP is ready to
// send too; the others wait in [StateInit] for [QP.Connect] or [QP.Modify].
func (pd *PD) CreateQP(cfg QPConfig) (*QP, error) {
	if err := pd.completeQPConfig(&cfg); err != nil {
		return nil, pd.fail("create QP", err)
	}
	qp := &QP{pd: pd, tag: pd.dev.newTag(), life: 1, drainBell: newBell(), groups: make(map[multicastGroup]struct{})}
	if cfg.SendCQ == nil {
		own, err := pd.createOwnCQ(cfg)
		if err != nil {
			return nil, pd.fail("create QP", err)
		}
		cfg.SendCQ, cfg.RecvCQ, qp.companion = own, own, &own.node
	}
	qp.cfg = cfg
	parents := []*node{&pd.node, &cfg.SendCQ.node, &cfg.RecvCQ.node}
	if cfg.SRQ != nil {
		parents = append(parents, &cfg.SRQ.node)
	}
	if err := qp.create(kindQP, qp.build, qp.release, parents...); err != nil {
		return nil, firstError(err, qp.closeCompanion())
	}
	return qp, nil
}

// completeQPConfig fills in the defaults, and checks the numbers.
func (pd *PD) completeQPConfig(c *QPConfig) error {
	attr := &pd.dev.attr
	c.SendCQ, c.RecvCQ = cmp.Or(c.SendCQ, c.RecvCQ), cmp.Or(c.RecvCQ, c.SendCQ)
	c.SendDepth, c.MaxSendSGE = cmp.Or(c.SendDepth, 128), cmp.Or(c.MaxSendSGE, 1)
	if c.SRQ == nil {
		c.RecvDepth, c.MaxRecvSGE = cmp.Or(c.RecvDepth, 128), cmp.Or(c.MaxRecvSGE, 1)
	} else {
		c.RecvDepth, c.MaxRecvSGE, c.InlineRecv = 0, 0, c.SRQ.cfg.InlineRecv
	}
	readDepth := min(attr.MaxReadDepth, attr.MaxPeerReadDepth, 255)
	c.ReadDepth = cmp.Or(c.ReadDepth, readDepth)
	if c.Transport == UD {
		c.QKey = cmp.Or(c.QKey, DefaultQKey)
	}
	if c.Transport > UD {
		return invalidf("Transport is %d", c.Transport)
	}
	return firstError(
		within("SendDepth", c.SendDepth, attr.MaxQPDepth, "the device's MaxQPDepth"),
		within("RecvDepth", c.RecvDepth, attr.MaxQPDepth, "the device's MaxQPDepth"),
		within("MaxSendSGE", c.MaxSendSGE, attr.MaxSGE, "the device's MaxSGE"),
		within("MaxRecvSGE", c.MaxRecvSGE, attr.MaxSGE, "the device's MaxSGE"),
		within("MaxInline", c.MaxInline, int(MTU4096), "the largest packet"),
		within("ReadDepth", c.ReadDepth, readDepth, "the device's MaxReadDepth"),
		c.MTU.check(), c.Path.check(),
	)
}

func (pd *PD) createOwnCQ(cfg QPConfig) (*CQ, error) {
	own := CQConfig{Entries: cfg.SendDepth + cfg.RecvDepth, SingleOwner: cfg.SingleOwner}
	if cfg.SRQ != nil {
		own.Entries, own.ForceCgo = own.Entries+cfg.SRQ.cfg.Depth, cfg.SRQ.cfg.ForceCgo
	}
	return pd.dev.createCQ(own, &pd.node)
}

func (qp *QP) build() error {
	d, cfg := qp.dev, &qp.cfg
	maker := cfg.SendCQ.maker
	port, err := d.port(cfg.Path.Port)
	if err != nil {
		return err
	}
	cfg.Path.Port = port.Num
	seam := seamConfig{
		Tag: qp.tag, Transport: driver.Transport(cfg.Transport.verbs()), PD: qp.pd.Handle(),
		SendCQ: cfg.SendCQ.ring, RecvCQ: cfg.RecvCQ.ring,
		SendDepth: cfg.SendDepth, RecvDepth: cfg.RecvDepth, MaxSendSGE: cfg.MaxSendSGE, MaxRecvSGE: cfg.MaxRecvSGE,
		MaxInline: cfg.MaxInline, SingleOwner: cfg.SingleOwner, InlineRecv: cfg.InlineRecv,
		Sends: &qp.sq.Queue, Recvs: &qp.rq.Queue, Blank: WC{QP: qp},
	}
	err = firstError(
		maker.samePath(cfg.RecvCQ.maker, "RecvCQ"),
		within("MTU", int(cfg.MTU), int(port.MTU), "the port's MTU"),
		within("PKeyIndex", cfg.PKeyIndex, port.PKeyTableLen-1, "the port's last"),
	)
	if cfg.SRQ != nil {
		seam.SRQ = cfg.SRQ.ring
		err = firstError(err, maker.samePath(cfg.SRQ.maker, "the SRQ"))
	}
	if err != nil {
		return err
	}
	qp.prepareQueues(port)
	if err := d.track(qp.tag, Event{QP: qp}); err != nil {
		return err
	}
	if qp.ring, err = maker.CreateQP(seam); err != nil {
		d.events.forget(qp.tag)
		return qp.refusedSizes(err)
	}
	if cfg.InlineRecv && !maker.Direct {
		qp.ring = newKeepingQP(qp)
	}
	qp.num, qp.short = qp.ring.Num(), qp.ring
	if !cfg.SingleOwner {
		qp.short = (*lockedQP)(qp)
	}
	qp.name = fmt.Sprintf("%v QP %#x on %s", cfg.Transport, qp.num, d.name)
	qp.sq.full = qp.fail("post send", fmt.Errorf("%w: SendDepth is %d", ErrQueueFull, cfg.SendDepth))
	qp.rq.full = qp.fail("post receive", fmt.Errorf("%w: RecvDepth is %d", ErrQueueFull, cfg.RecvDepth))
	unlock := qp.lockAll()
	qp.ring.Attach()
	qp.enrol(true)
	unlock()
	qp.control.Lock()
	err = qp.start()
	qp.control.Unlock()
	if err != nil {
		return firstError(err, qp.release())
	}
	return nil
}

func (qp *QP) prepareQueues(port PortAttr) {
	cfg := &qp.cfg
	qp.ops, qp.maxPayload = transportOps[cfg.Transport], driver.MaxMessage
	qp.maxInline = uint64(cfg.MaxInline)
	for op := range qp.plainOps {
		qp.plainOps[op] = Op(op).in(qp.ops) && (Op(op) != OpSendInv || qp.checkInvalidation() == nil)
	}
	qp.sq.Owner, qp.rq.Owner = (*sendOwner)(qp), (*recvOwner)(qp)
	qp.sq.Init(cfg.SendDepth)
	qp.rq.Init(cfg.RecvDepth)
	qp.sq.init(qp.pd, cfg.MaxSendSGE, cfg.SingleOwner, cfg.InlineRecv)
	qp.rq.init(qp.pd, cfg.MaxRecvSGE, cfg.SingleOwner, cfg.InlineRecv)
	qp.shutGates(gateState)
	if cfg.Transport == UD {
		qp.maxPayload = uint64(cmp.Or(cfg.MTU, port.MTU))
		qp.sq.Gate.Or(gateLists)
	}
	if cfg.InlineRecv {
		qp.rq.Gate.Or(gateLists)
		qp.plainOps[OpRead] = false
	}
	if cfg.SRQ != nil {
		qp.rq.Gate.Or(gateSRQ)
	}
}

func (q *workQueue) init(pd *PD, maxSGE int, singleOwner, pointers bool) {
	q.Domain, q.maxSGE, q.shared, q.pointers = pd.tag, maxSGE, !singleOwner, pointers
}

// refusedSizes explains a provider's refusal. No query gives its limit on inline
// data, nor says how that, the lists and the depths limit one another.
func (qp *QP) refusedSizes(err error) error {
	c := &qp.cfg
	// libmthca refuses too much inline data with no errno, which reads as unsupported.
	if errors.Is(err, syscall.EINVAL) || c.MaxInline > 0 && errors.Is(err, errors.ErrUnsupported) {
		return &Error{Err: err, Hint: fmt.Sprintf(
			"the adapter cannot make %v QPs with SendDepth %d, MaxSendSGE %d, MaxInline %d, RecvDepth %d and MaxRecvSGE %d: lower one",
			c.Transport, c.SendDepth, c.MaxSendSGE, c.MaxInline, c.RecvDepth, c.MaxRecvSGE)}
	}
	return hinted(err, memlockHint(), syscall.ENOMEM)
}

// start takes a QP in RESET to where CreateQP leaves it.
func (qp *QP) start() error {
	cfg := &qp.cfg
	qp.psn, qp.source = rand.Uint32()&maxPSN, nil
	attr := QPAttr{State: StateInit, Port: cfg.Path.Port, PKeyIndex: cfg.PKeyIndex, QKey: cfg.QKey, SendPSN: qp.psn}
	const place = AttrState | AttrPort | AttrPKeyIndex
	if cfg.Transport != UD {
		// Regions and windows decide what the peer can reach.
		attr.Access = AccessRemoteWrite
		if cfg.Transport == RC {
			attr.Access |= AccessRemoteRead
		}
		if cfg.Transport == RC && qp.dev.attr.Atomics != AtomicsNone {
			attr.Access |= AccessRemoteAtomic
		}
		return qp.modify(attr, place|AttrAccess)
	}
	for _, mask := range []QPMask{place | AttrQKey, AttrState, AttrState | AttrSendPSN} {
		if err := qp.modify(attr, mask); err != nil {
			return err
		}
		attr.State++
	}
	return nil
}

// cqs lists the QP's CQs in locking order.
func (qp *QP) cqs() []*CQ {
	a, b := qp.cfg.SendCQ, qp.cfg.RecvCQ
	switch {
	case a == b:
		return []*CQ{a}
	case a.tag > b.tag:
		a, b = b, a
	}
	return []*CQ{a, b}
}

// queuesOn lists the QP's queues that complete on cq.
func (qp *QP) queuesOn(cq *CQ) []*driver.Queue {
	queues := []*driver.Queue{&qp.sq.Queue, &qp.rq.Queue}
	if qp.cfg.RecvCQ != cq {
		return queues[:1]
	}
	if qp.cfg.SendCQ != cq {
		return queues[1:]
	}
	return queues
}

// lockAll keeps out every poller and poster that takes locks.
func (qp *QP) lockAll() (unlock func()) {
	cqs := qp.cqs()
	for _, cq := range cqs {
		cq.mu.Lock()
	}
	qp.lockQueues()
	return func() {
		qp.unlockQueues()
		for _, cq := range cqs {
			cq.mu.Unlock()
		}
	}
}

func (qp *QP) lockQueues() {
	qp.sq.mu.Lock()
	qp.rq.mu.Lock()
}

func (qp *QP) unlockQueues() {
	qp.rq.mu.Unlock()
	qp.sq.mu.Unlock()
}

func (qp *QP) shutGates(reason uint32) {
	qp.sq.Gate.Or(reason)
	qp.rq.Gate.Or(reason)
}

// enrol adds the QP to its locked CQs, or takes it out.
func (qp *QP) enrol(member bool) {
	for _, cq := range qp.cqs() {
		if depth := qp.cfg.SendDepth + qp.cfg.RecvDepth; member {
			cq.qps[qp], cq.demand = struct{}{}, cq.demand+depth
		} else {
			delete(cq.qps, qp)
			cq.demand -= depth
		}
	}
}

func (qp *QP) release() error {
	qp.control.Lock()
	defer qp.control.Unlock()
	// The kernel will not destroy a member of a group.
	for group := range qp.groups {
		if err := gone(qp.leave(group)); err != nil {
			return err
		}
	}
	defer qp.lockAll()()
	// If this fails, destroying the QP stops it all the same.
	_ = qp.quiesce()
	if err := qp.unbindWindows(); err != nil {
		return err
	}
	qp.ring.Detach()
	if err := gone(qp.ring.Close()); err != nil {
		qp.ring.Attach()
		return err
	}
	qp.shutGates(gateClosed)
	qp.life++
	qp.enrol(false)
	for _, cq := range qp.cqs() {
		// What is left of the QP names a number that the next QP may get.
		cq.sweepKeeping(false)
	}
	qp.dev.events.forget(qp.tag)
	qp.drainBell.ring()
	return nil
}

// Close is ibv_destroy_qp. Outstanding requests never complete: see [QP.Drain].
func (qp *QP) Close() error { return qp.close() }

// Num is the QP number, which the device may give to another QP after Close.
func (qp *QP) Num() uint32 { return qp.num }

// ID is [QPConfig.ID].
func (qp *QP) ID() uint64 { return qp.cfg.ID }

// Config is the QP's configuration, with the defaults filled in.
func (qp *QP) Config() QPConfig { return qp.cfg }

// SendCQ is where sends complete.
func (qp *QP) SendCQ() *CQ { return qp.cfg.SendCQ }

// RecvCQ is where receives complete.
func (qp *QP) RecvCQ() *CQ { return qp.cfg.RecvCQ }

// PD is the QP's protection domain.
func (qp *QP) PD() *PD { return qp.pd }

// DataPath says who posts to the QP.
func (qp *QP) DataPath() DataPath { return qp.cfg.SendCQ.DataPath() }

// Handle is the struct ibv_qp, for C code, or nil if the driver created the QP
// without libibverbs. It is valid until Close. C must not post to it or change its state.
func (qp *QP) Handle() unsafe.Pointer { return qp.ring.Handle() }

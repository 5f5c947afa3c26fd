package ibv

import (
	"cmp"
	"errors"
	"math"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/goibv/goibv/internal/datapath"
)

// Clock is the clock that stamps a CQ's completions.
type Clock uint8

// The clocks.
const (
	NoClock Clock = iota
	// DeviceClock counts the adapter's ticks: see [DeviceAttr.ClockHz] and [Device.ReadClock].
	DeviceClock
	// WallClock counts nanoseconds since 1970, as the adapter keeps them.
	WallClock
)

func (c Clock) String() string { return enumName(c, []string{"none", "device", "wall"}) }

// CQConfig describes a completion queue.
type CQConfig struct {
	// Entries is the least number of completions that the queue holds, 256 by
	// default. Make it the sum of the depths of the queues that use it.
	Entries int
	// Spin is how long [CQ.Wait] polls before it parks.
	Spin time.Duration
	// Channel receives the events that [CQ.ReqNotify] asks for.
	Channel *Channel
	// Vector picks the interrupt, below [DeviceAttr.CompletionVectors].
	Vector int
	// Clock fills in [WC.Timestamp].
	Clock Clock
	// IgnoreOverrun keeps a full queue alive. It loses completions instead.
	IgnoreOverrun bool
	// SingleOwner drops the lock from Poll. See the package's Concurrency section.
	SingleOwner bool
	// ForceCgo leaves the queue, and so its QPs, to libibverbs on a direct device.
	ForceCgo bool
}

// What sends Poll down its slow path.
const (
	cqClosed uint32 = 1 << iota
	cqClosing
	cqBacklog
	cqDraining
	cqOverrun
	cqLost
	cqOrphans
)

// CQ is a completion queue (struct ibv_cq).
type CQ struct {
	// mu guards the ring and the fields below. A single owner polls without it
	// while no flag is set.
	mu      datapath.Lock
	flags   atomic.Uint32
	shared  bool
	owned   bool // by a single owner; a zero CQ is neither
	ring    datapath.CQ[WC]
	entries int // the ring's

	backlog backlog
	qps     map[*QP]struct{}
	demand  int // the sum of their depths
	drains  []*drainWatch
	// orphans counts the QPs that are being destroyed with entries still to come.
	orphans int
	// dead keeps all off the ring: it is being destroyed, or has run dry on a lost device.
	dead bool
	// unflushed has the QPs whose requests a lost device may have left, once flushing is set.
	unflushed []*QP
	flushing  bool

	node
	guarded //nolint:unused // reached by datapath.InsideOf
	cfg     CQConfig
	tag     datapath.Tag
	maker   *queueMaker
	channel *Channel

	wakeup    wakeup
	waiters   atomic.Int32
	armed     atomic.Bool // for Wait, and the event has not been read
	requested atomic.Bool // by ReqNotify
	queued    atomic.Bool // in the channel's inbox
	// alarm stands in for the events of an adapter that has none, and is nil elsewhere.
	alarm *alarm
}

type guarded = datapath.Inside[datapath.Guarded[WC]] //nolint:unused // reached by datapath.InsideOf

// CreateCQ is ibv_create_cq and ibv_create_cq_ex.
func (d *Device) CreateCQ(cfg CQConfig) (*CQ, error) {
	d = orZero(d)
	return d.createCQ(cfg, &d.node)
}

func (d *Device) createCQ(cfg CQConfig, parent *node) (*CQ, error) {
	if parent.dev == nil {
		return nil, parent.fail("create CQ", errZero)
	}
	cfg.Entries = cmp.Or(cfg.Entries, 256)
	cq := &CQ{
		shared: !cfg.SingleOwner, owned: cfg.SingleOwner, qps: make(map[*QP]struct{}),
		cfg: cfg, tag: d.newTag(), maker: d.maker(cfg.ForceCgo), channel: cfg.Channel, wakeup: newWakeup(),
	}
	guard := datapath.RingGuard{Flags: &cq.flags, Entries: &cq.entries}
	if cq.shared {
		guard.Lock = &cq.mu
	}
	*datapath.InsideOf(cq) = datapath.Guarded[WC]{Guard: guard, Ring: &cq.ring}
	if cq.channel == nil {
		var err error
		if cq.channel, err = d.sharedChannel(cq.maker); err != nil {
			return nil, parent.fail("create CQ", err)
		}
	}
	return made(cq, cq.create(kindCQ, cq.build, cq.release, parent, &cq.channel.node))
}

func (cq *CQ) build() error {
	d, cfg := cq.dev, cq.cfg
	err := firstError(
		within("Entries", cfg.Entries, d.attr.MaxCQEntries, "the device's MaxCQEntries"),
		within("Vector", cfg.Vector, d.attr.CompletionVectors-1, "the device's last vector"),
		cq.maker.samePath(cq.channel.maker, "the channel"),
	)
	switch {
	case err != nil:
		return err
	case cfg.Spin < 0:
		return invalidf("Spin is %v", cfg.Spin)
	case cfg.Clock > WallClock:
		return invalidf("Clock is %d", cfg.Clock)
	case cfg.Clock != NoClock && d.attr.TimestampMask == 0:
		return unsupportedf("the device has no timestamps")
	}
	if err := d.track(cq.tag, Event{CQ: cq}); err != nil {
		return err
	}
	want := datapath.CQConfig{
		Tag: cq.tag, Entries: cfg.Entries, Channel: cq.channel.source, Vector: cfg.Vector,
		Clock: datapath.Clock(cfg.Clock), IgnoreOverrun: cfg.IgnoreOverrun, Wake: cq.wake,
	}
	ring, err := cq.maker.CreateCQ(want)
	if errors.Is(err, errors.ErrUnsupported) {
		// The older EFA adapters refuse a channel, and no query of libibverbs tells.
		want.Channel, cq.alarm = nil, newAlarm(cq.woken)
		ring, err = cq.maker.CreateCQ(want)
	}
	if err != nil {
		d.events.forget(cq.tag)
		return hinted(err, memlockHint(), syscall.ENOMEM)
	}
	// The channel's reader gets to the ring through this lock.
	cq.dev.events.mu.Lock()
	cq.ring, cq.entries = ring, ring.Entries()
	cq.dev.events.mu.Unlock()
	return nil
}

func (cq *CQ) release() error {
	cq.mu.Lock()
	wasDead := cq.dead
	cq.dead = true
	cq.flags.Or(cqClosing)
	cq.mu.Unlock()
	err := gone(cq.ring.Close())
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if err != nil {
		cq.dead = wasDead
		cq.flags.And(^cqClosing)
		cq.wakeup.signal() // a waiter has not armed it meanwhile
		return err
	}
	cq.dev.events.forget(cq.tag)
	cq.backlog = backlog{}
	cq.raise(cqClosed)
	return nil
}

// Close closes the QPs that use the queue, and then the queue (ibv_destroy_cq).
// Calls of Wait return [os.ErrClosed].
func (cq *CQ) Close() error { return orZero(cq).close() }

// String names the object as errors do.
func (cq *CQ) String() string { return orZero(cq).name }

// Entries is the number of completions that the queue holds, or 0 once it is closed.
func (cq *CQ) Entries() int {
	cq = orZero(cq)
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.flags.Load()&cqClosed != 0 {
		return 0
	}
	return cq.entries
}

// DataPath says who polls the queue.
func (cq *CQ) DataPath() DataPath { return orZero(orZero(cq).maker).DataPath }

// Handle is the struct ibv_cq, for C code, or nil if the driver created the
// queue without libibverbs. It is valid until Close. C must neither poll nor arm it.
func (cq *CQ) Handle() unsafe.Pointer { return handleOf(orZero(cq).ring) }

// Resize makes the queue hold at least so many completions (ibv_resize_cq).
// Traffic may go on meanwhile, but polls wait. Unread completions are kept, in order, even if
// there are more of them than the new size.
func (cq *CQ) Resize(entries int) error {
	cq = orZero(cq)
	return cq.do("resize", func() error {
		if entries == 0 {
			return invalidf("the size is 0")
		}
		if err := within("the size", entries, cq.dev.attr.MaxCQEntries, "the device's MaxCQEntries"); err != nil {
			return err
		}
		cq.mu.Lock()
		defer cq.mu.Unlock()
		cq.sweep()
		err := cq.ring.Resize(entries, cq.sweep)
		cq.entries = cq.ring.Entries()
		return hinted(err, memlockHint(), syscall.ENOMEM)
	})
}

// Moderation holds a CQ's event back until there are Count completions, or
// Period has passed since the first. The zero value turns it off.
type Moderation struct {
	Count int
	// Period is rounded up to microseconds.
	Period time.Duration
}

func microseconds(n uint16) time.Duration { return time.Duration(n) * time.Microsecond }

// Moderate trades latency for fewer interrupts (ibv_modify_cq).
func (cq *CQ) Moderate(m Moderation) error {
	cq = orZero(cq)
	return cq.do("moderate", func() error {
		limit := cq.dev.attr.MaxModeration
		if m.Period < 0 {
			return invalidf("Period is %v", m.Period)
		}
		micros := int(min((m.Period-1)/time.Microsecond+min(m.Period, 1), math.MaxInt32))
		err := firstError(
			within("Count", m.Count, cmp.Or(limit.Count, math.MaxUint16), "the device's most"),
			within("Period in microseconds", micros, cmp.Or(int(limit.Period.Microseconds()), math.MaxUint16), "the device's most"),
		)
		if err != nil {
			return err
		}
		return cq.ring.Moderate(uint16(m.Count), uint16(micros))
	})
}

// Package datapath is the seam between package ibv and the data paths.
//
// It has the interfaces that a driver implements, the ledger of requests, and
// the locks. It may import ibv/cgo and internal/sys, but not ibv, so its interfaces
// are generic over ibv's completion (W). Package ringdriver names the instances.
//
// # Who does what
//
// Package ibv takes the locks, validates each request and checks that there is
// room. It owns waiting, events, Drain, injected completions and the flush after
// device loss. A driver has one encoder for each kind of request (see [Sender] and
// [Receiver]), which writes it to the ring and records it in a [Queue] or a [Pool].
// It turns CQEs into completions by retiring those records.
//
// # Purge
//
// No driver removes entries from the middle of a ring. Where a QP's entries
// must go, ibv sweeps: it polls the CQ dry into a backlog, and later skips the
// entries there that belong to that QP. With the QP's posters settled, the calls
// are these, of which the bracketed ones have its CQs locked:
//
//	reset: [sweep] Modify(RESET) [sweep, Rewind]
//	close: [sweep] Modify(RESET) [sweep, Detach] Close
//
// Each CQE is swept at most once, so closing many QPs takes linear time.
//
// # Concurrency
//
// The methods of one CQ are never called at the same time, except where they
// say otherwise. A QP's send side, its receive side and its CQs may all run at
// once; what the poster writes before it publishes a request is visible to the
// poller (see [StoreRelease] for state that a driver adds).
//
// The slice given to Poll, and [Receives], may live on the caller's stack although
// the compiler cannot tell (see [NoEscape]). Never keep them, never put them in an
// interface, and never pass them to C. A [Buffer] may be copied and kept.
package datapath

import (
	"errors"
	"sync"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
)

// Errors that drivers report and ibv exports.
var (
	// ErrQueueFull is a work queue with no room.
	ErrQueueFull = errors.New("queue is full")
	// ErrState is a QP whose state does not allow the call.
	ErrState = errors.New("wrong QP state")
	// ErrBadCompletion is a CQE that makes no sense.
	ErrBadCompletion = errors.New("malformed completion")
	// ErrForeign is Attach's answer for an adapter of another family.
	ErrForeign = errors.New("not this driver's adapter")
)

// Tag names a CQ, QP or SRQ in events. It is the cq_context, qp_context or
// srq_context of a queue that libibverbs creates, and the user handle of one
// that Go creates. Tags are not reused.
type Tag uint64

// Handle is the inside of the opaque ibv.Driver.
type Handle[W any] struct{ driver Driver[W] }

// Wrap hides a driver in a Handle.
func Wrap[W any](d Driver[W]) Handle[W] { return Handle[W]{d} }

// Unwrap undoes [Wrap]. It gives nil for the zero Handle.
func Unwrap[W any](h Handle[W]) Driver[W] { return h.driver }

// Driver is a direct data path for one adapter family.
type Driver[W any] interface {
	// Name is the driver's package name.
	Name() string
	// Attach takes on an open device. It returns [ErrForeign] for another
	// family's adapter, or else an error that says why it cannot serve.
	Attach(ctx Context) (Device[W], error)
}

// Context is a device that libibverbs has opened.
type Context struct {
	Verbs      unsafe.Pointer // struct ibv_context, or *cgo.Context
	Name       string         // such as mlx5_0
	Node       string         // such as /dev/infiniband/uverbs0; open it through package devfile
	NodeSysfs  string         // the uverbsN directory, where Go can read it
	Sysfs      string         // the device's directory, where Go can read it
	VendorID   uint32
	VendorPart uint32
}

// Device makes one data path's queues. Its methods may be called at the same time.
type Device[W any] interface {
	// CreateChannel makes a completion channel. Its events are the tags of CQs.
	CreateChannel() (Source[Tag], error)
	// Events gives the asynchronous events of queues that Go created, or nil
	// where libibverbs creates them. It is called once, and ibv closes the source.
	Events() Source[Event]
	CreateCQ(cfg CQConfig) (CQ[W], error)
	CreateQP(cfg QPConfig[W]) (QP, error)
	CreateSRQ(cfg SRQConfig) (SRQ, error)
	// Resolve fills in addr.Data for a new address handle.
	Resolve(addr *Address) error
	// Close is called after all queues have closed, while Context is still open.
	Close() error
}

// Source is a descriptor that yields events.
type Source[E any] interface {
	// Next parks the goroutine until there is an event, and acknowledges it.
	Next() (E, error)
	// Stop makes Next return os.ErrClosed, now and from now on. It may be called during Next.
	Stop()
	// Close frees the descriptor. It follows Stop and the return of Next.
	Close() error
}

// Event is an asynchronous event.
type Event struct {
	Type uint32 // enum ibv_event_type
	Tag  Tag    // of the CQ, QP or SRQ, if the event has one
	Port int    // for port events
}

// Clock is the kind of timestamp that a CQ reports. The values are ibv.Clock's.
type Clock uint8

// The clocks.
const (
	NoClock Clock = iota
	DeviceClock
	WallClock
)

// CQConfig describes a CQ. Its sizes are within the device's limits.
type CQConfig struct {
	Tag           Tag
	Entries       int
	Channel       Source[Tag] // from the same Device
	Vector        int
	Clock         Clock
	IgnoreOverrun bool
	// Wake makes the CQ's waiters poll again, for completions that the driver
	// makes in software. It may be called from anywhere.
	Wake func()
}

// CQ is a completion ring.
type CQ[W any] interface {
	// Poll fills wcs, which may be empty, setting every field of each entry
	// that it counts. A short count with no error means that the ring ran dry.
	// A CQE that makes no sense is consumed, and ends the call with an error
	// from ringdriver.BadCompletion beside the count of good ones before it.
	Poll(wcs []W) (int, error)
	// Arm asks for one event. The caller polls afterwards.
	Arm(solicitedOnly bool) error
	// Notified reports that an event was read. It may be called at any time,
	// during or after Close included.
	Notified()
	// Entries is the number of completions that the ring holds.
	Entries() int
	// Resize changes the ring's size while the adapter may be writing to it.
	// The ring was swept just before. sweep calls Poll until it runs dry, and
	// keeps what it gets for the user.
	Resize(entries int, sweep func()) error
	// Moderate sets event moderation. It may be called during any method but Close.
	Moderate(count, periodMicros uint16) error
	// Handle is the struct ibv_cq, or nil where Go created the queue.
	Handle() unsafe.Pointer
	Close() error
}

// QPConfig describes a QP. Its sizes are at least 1 (MaxInline may be 0, and
// so are those of a queue that it lacks) and within the device's limits.
// The rings must hold that many requests of the largest size, for ibv counts
// only requests. Signalling is by request: sq_sig_all is off.
type QPConfig[W any] struct {
	Tag            Tag
	Transport      Transport
	PD             unsafe.Pointer // struct ibv_pd, or *cgo.PD
	SendCQ, RecvCQ CQ[W]          // from the same Device; they may be one CQ
	SRQ            SRQ            // from the same Device, or nil
	// XRCD takes the place of those four for [XRCRecv], which only libibverbs serves.
	// Existing, unless it is 0, is the number of such a QP to open.
	XRCD     *cgo.XRCD
	Existing uint32
	// A driver that lacks these must refuse them. Only its own package sets Options.
	NoMulticastLoopback bool
	Options             QPOptions

	SendDepth, RecvDepth   int
	MaxSendSGE, MaxRecvSGE int
	MaxInline              int
	SingleOwner            bool
	// InlineRecv lets the adapter put small payloads in the CQE; without it, it
	// must not. With it the address of every buffer is a pointer, and [Queue.Kept]
	// has the buffers of each receive, read and atomic.
	InlineRecv bool

	// Sends and Recvs hold the outstanding requests. Recvs is empty with an SRQ.
	Sends, Recvs *Queue
	// Handles is read-locked to use the C object of an [Address], a [Window] or a
	// [Region]. Its Domain is 0 before that object is destroyed.
	Handles *sync.RWMutex
	// Blank is a zero completion but for the QP that it names.
	Blank W
}

// QP is a pair of work rings.
type QP interface {
	Sender
	// Receiver is not used with an SRQ.
	Receiver

	// Num is the QP number. A [DCT] has one only from RTR on, and is attached then.
	Num() uint32
	// Attach enters the QP in its CQs' tables, and Detach takes it out. Those
	// CQs are locked meanwhile. A new QP is not attached.
	Attach()
	Detach()
	// Modify is ibv_modify_qp. It may run beside any method of the CQs, as may Close, and
	// beside posts unless it is a move to RESET. After that, Poll must still decode the
	// QP's older CQEs.
	Modify(attr *cgo.QPAttr, mask uint32) error
	// Rewind returns the driver's indices and doorbell records to those of a
	// new QP. The Queues restart from 0.
	Rewind()
	// Query is ibv_query_qp for all attributes.
	Query() (cgo.QPAttr, error)
	AttachMulticast(gid [16]byte, lid uint16) error
	DetachMulticast(gid [16]byte, lid uint16) error
	// Handle is the struct ibv_qp, or nil where Go created the queue.
	Handle() unsafe.Pointer
	Close() error
}

// SRQConfig describes a shared receive queue. Its sizes are at least 1 and
// within the device's limits.
type SRQConfig struct {
	Tag           Tag
	PD            unsafe.Pointer // struct ibv_pd, or *cgo.PD
	Depth, MaxSGE int
	InlineRecv    bool // as in QPConfig, and the same for all of its QPs
	// FirstLimit is the srq_limit to create it with. Only a driver sets it.
	FirstLimit uint32
	// XRCD and CQ are set for an XRC SRQ, which only an [SRQPoller] is given.
	XRCD *cgo.XRCD
	CQ   *cgo.CQ
	// Pool holds the outstanding receives. The driver calls [Pool.Fill].
	Pool *Pool
}

// SRQ is a shared receive ring. There is one poster at a time, but any number of
// CQs free entries.
type SRQ interface {
	Receiver
	// SetLimit and Limit set and read srq_limit. They may be called during a post.
	SetLimit(limit int) error
	Limit() (int, error)
	// Handle is the struct ibv_srq, or nil where Go created the queue.
	Handle() unsafe.Pointer
	Close() error
}

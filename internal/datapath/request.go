package datapath

import "unsafe"

// Op is ibv.Op. A test there keeps the values in step.
type Op uint8

// The operations.
const (
	OpSend Op = iota
	OpSendImm
	OpSendInv
	OpWrite
	OpWriteImm
	OpRead
	OpCompareSwap
	OpFetchAdd
	OpLocalInv
	OpBind
	OpRecv
	OpRecvWriteImm
	OpConfigureKey

	// Ops is the length of a table with a row for each.
	Ops = 16
)

// Request is the small fields of a request in one word, so that all of a request
// travels in registers: the [Op], the bits below, and a 32-bit value whose meaning
// each method of [Sender] gives.
type Request uint64

const flagShift = 4

// The bits of a Request. The first four are ibv.SendFlags.
const (
	Unsignalled Request = 1 << (flagShift + iota)
	// Inline asks for a copy of the Buffer's bytes. It never comes with Listed.
	Inline
	Fence
	Solicited
	// Listed says that the payload is [Queue.List], which may be empty, and that the
	// Buffer has only its total length. Without it the Buffer is never empty.
	Listed
	// Batched holds the doorbell back.
	Batched

	flagSets = 16
	// Commands is the length of a [CommandTable].
	Commands = Ops * flagSets
)

// NewRequest packs an operation and ibv.SendFlags. Only valid ones may reach a driver.
func NewRequest(op Op, flags uint16) Request { return Request(op) | Request(flags%flagSets)<<flagShift }

// With adds the value.
func (r Request) With(value uint32) Request { return r | Request(value)<<32 }

// Without drops the value.
func (r Request) Without() Request { return Request(uint32(r)) }

// Op is below [Ops].
func (r Request) Op() Op { return Op(r % Ops) }

// Command is the operation and the flags together.
func (r Request) Command() uint8 { return uint8(r) }

// Value is what With added, or 0.
func (r Request) Value() uint32 { return uint32(r >> 32) }

// CommandTable has what an adapter makes of each [Request.Command], so that one load translates it.
func CommandTable[T any](translate func(Request) T) (table [Commands]T) {
	for command := range table {
		table[command] = translate(Request(command))
	}
	return table
}

// TranslateFlags gives an adapter's bits for the flags of r.
func TranslateFlags[T ~uint8 | ~uint32 | ~uint64](r Request, signalled, inline, fence, solicited T) (bits T) {
	for i, theirs := range [...]T{signalled, inline, fence, solicited} {
		if (r^Unsignalled)&(Unsignalled<<i) != 0 {
			bits |= theirs
		}
	}
	return bits
}

// Segment is a buffer that is not empty, as an adapter must know it. Its layout is struct ibv_sge's.
type Segment struct {
	Addr         uint64
	Length, LKey uint32
}

// Receive is a receive of one buffer. ibv.Receive and ibv.RecvWR begin with its fields.
type Receive struct {
	ID  uint64
	Buf Buffer
}

// Receives is a slice of a struct that begins as [Receive] does. It may be on the caller's stack.
type Receives struct {
	first  unsafe.Pointer
	stride uintptr
	count  int
}

// NewReceives describes count structs of that size.
func NewReceives(first unsafe.Pointer, size uintptr, count int) Receives {
	return Receives{disguise(first), size, count}
}

// Len is the number of receives.
func (l Receives) Len() int { return l.count }

// At gives receive i, which must be below Len.
func (l Receives) At(i int) *Receive { return (*Receive)(unsafe.Add(l.first, uintptr(i)*l.stride)) }

// Sender writes to a send ring, with one method for each kind of request. The
// request is valid, the [Queue] has room, and its lock is held. A method writes the
// WQE, records it with [Queue.Push], and ends with RingSend unless it is [Batched].
//
// It may instead refuse the request, and record nothing. The error wraps
// errors.ErrUnsupported for what the adapter lacks.
type Sender interface {
	// Send is for any but a datagram QP. The value is the immediate data, or the key to invalidate.
	Send(id uint64, b Buffer, r Request) error
	// SendTo is for a datagram QP. The value is the immediate data.
	SendTo(id uint64, b Buffer, r Request, to *Address, qpn, qkey uint32) error
	// RDMA is a write or a read. The value is the immediate data.
	RDMA(id uint64, b Buffer, r Request, remote uint64, rkey uint32) error
	// Atomic has the remote key as its value, and is neither Inline nor Listed.
	// compare is 0 for OpFetchAdd.
	Atomic(id uint64, b Buffer, r Request, remote, compare, operand uint64) error
	// Invalidate has the key as its value.
	Invalidate(id uint64, r Request) error
	// Bind has the window's new key as its value, and is never Batched. b may be
	// longer than [MaxMessage], and the request is recorded with length 0.
	Bind(id uint64, b Buffer, r Request, w *Window, access uint32) error
	// RingSend hands the adapter all that it has not been given, if anything. When it
	// fails, it takes back with [Queue.Unpush] the requests that will never complete.
	RingSend() error
}

// Receiver writes to the ring of a receive queue or of an SRQ, in the manner of [Sender].
type Receiver interface {
	// Recv posts one valid receive. Of r only Listed and Batched count.
	Recv(id uint64, b Buffer, r Request) error
	// RecvList posts, as Batched, the leading receives whose buffers are
	// [Buffer.Usual], and counts them. There is room for all. ibv checks the first
	// that it leaves, and gives that to Recv.
	RecvList(list Receives) int
	// RingRecv is RingSend for receives.
	RingRecv() error
}

// Inlined lets a body into its caller's caller though it is over the compiler's
// budget, which counts neither a closure's size nor much for calling a parameter.
// The test of package inlining shows where that fails. A body must not lie inside
// another: the compiler may take that for recursion, and then calls it or allocates.
//
// A function that returns its body, to be called at once, has the same effect. It
// reads worse, but nests, and saves two NOPs. That body must capture nothing, or it
// allocates in a build that does not inline it.
func Inlined[T any](body func() T) T { return body() }

// InlinedVoid is Inlined for a body with no result.
func InlinedVoid(body func()) { body() }

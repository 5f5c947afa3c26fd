package driver

import "unsafe"

// Public types embed the structs in this file under unexported names. Their
// unexported methods are promoted, so a driver can reach the inside of an
// ibv.AH or ibv.CQ, and no other package can.

// Address is the inside of an address handle.
type Address struct {
	Verbs unsafe.Pointer // struct ibv_ah, or *cgo.AH
	// Data is the driver's own: whatever a UD WQE needs.
	Data [8]uint64
}

// Addressed is embedded in ibv.AH.
type Addressed struct{ addr Address }

func (a *Addressed) address() *Address { return &a.addr }

// AddressOf gives the inside of an *ibv.AH.
func AddressOf(ah interface{ address() *Address }) *Address { return ah.address() }

// Lessor lends a CQ's ring to a zero-copy view.
type Lessor[W any] interface {
	// Ring is the driver's CQ. It is not locked.
	Ring() CQ[W]
	// Acquire takes the CQ as Poll does, and reports whether the ring may be
	// read in place. If it may not, because the CQ is closed or has completions
	// from elsewhere to deliver first, nothing is held: use Poll.
	Acquire() bool
	// Release follows an Acquire that returned true.
	Release()
}

// Leased is embedded in ibv.CQ.
type Leased[W any] struct{ lessor Lessor[W] }

// Lease makes the value that ibv.CQ embeds.
func Lease[W any](l Lessor[W]) Leased[W] { return Leased[W]{l} }

func (l *Leased[W]) lease() Lessor[W] { return l.lessor }

// LessorOf gives the inside of an *ibv.CQ.
func LessorOf[W any](cq interface{ lease() Lessor[W] }) Lessor[W] { return cq.lease() }

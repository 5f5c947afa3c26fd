//go:build amd64 && !race

package datapath

import (
	"sync/atomic"
	"unsafe"
)

// StoreRelease publishes v to a reader that uses atomic.LoadUint32, after all
// earlier loads and stores.
//
// On amd64 a plain store does that, and the compiler keeps stores in order.
// atomic.StoreUint32 would add a full fence that costs as much as a whole post.
func StoreRelease(p *uint32, v uint32) { *p = v }

// LoadAcquire reads what [StoreRelease] wrote, before the loads that depend on
// its value, and before all later stores. Never spin on it without a call.
//
// An atomic load is the same instruction, but the compiler treats it as a store,
// and then cannot fold an inlined condition into its caller's branch.
func LoadAcquire(p *uint32) uint32 { return *p }

func load32(p *atomic.Uint32) uint32 { return *(*uint32)(unsafe.Pointer(p)) }
func load64(p *atomic.Uint64) uint64 { return *(*uint64)(unsafe.Pointer(p)) }

// Epoch is a count that only the holder of a lock advances, and anyone may read.
type Epoch struct{ count uint64 }

// Load gives the count.
func (e *Epoch) Load() uint64 { return e.count }

// Advance adds one.
func (e *Epoch) Advance() { e.count++ }

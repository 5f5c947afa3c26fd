//go:build !amd64 || race

package datapath

import "sync/atomic"

// StoreRelease publishes v to a reader that uses atomic.LoadUint32, after all
// earlier loads and stores.
func StoreRelease(p *uint32, v uint32) { atomic.StoreUint32(p, v) }

// LoadAcquire reads what [StoreRelease] wrote, before all later loads and stores.
func LoadAcquire(p *uint32) uint32 { return atomic.LoadUint32(p) }

func load32(p *atomic.Uint32) uint32 { return p.Load() }
func load64(p *atomic.Uint64) uint64 { return p.Load() }

// Epoch is a count that only the holder of a lock advances, and anyone may read.
type Epoch struct{ atomic.Uint64 }

// Advance adds one.
func (e *Epoch) Advance() { e.Add(1) }

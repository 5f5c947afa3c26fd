//go:build !amd64 || race

package driver

import "sync/atomic"

// StoreRelease publishes v to a reader that uses atomic.LoadUint32, after all
// earlier loads and stores.
func StoreRelease(p *uint32, v uint32) { atomic.StoreUint32(p, v) }

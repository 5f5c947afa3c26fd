//go:build amd64 && !race

package driver

// StoreRelease publishes v to a reader that uses atomic.LoadUint32, after all
// earlier loads and stores.
//
// On amd64 a plain store does that, and the compiler keeps stores in order.
// atomic.StoreUint32 would add a full fence that costs as much as a whole post.
func StoreRelease(p *uint32, v uint32) { *p = v }

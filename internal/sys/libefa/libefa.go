// Package libefa binds the control calls of libefa that libibverbs has no word for.
//
// It uses the copy of the library that libibverbs loaded as a provider, so a
// program starts on a host without it. Errors are [syscall.Errno] values.
package libefa

import "unsafe"

// DeviceAttr is struct efadv_device_attr.
type DeviceAttr struct {
	_                          uint64
	MaxSendDepth, MaxRecvDepth uint32
	MaxSendSGE, MaxRecvSGE     uint16
	MaxInline                  uint16
	_                          uint16
	Caps                       Caps
	MaxRDMASize                uint32
}

// Ring is struct efadv_wq_attr, and without MaxBatch struct efadv_cq_attr.
type Ring struct {
	_                  uint64
	First              unsafe.Pointer
	EntrySize, Entries uint32
	// Doorbell is nil for a CQ that has none, and for any CQ before release 60.
	Doorbell *uint32
	// MaxBatch is the most entries that one doorbell may announce.
	MaxBatch, _ uint32
}

// Caps are the bits of device_caps.
type Caps uint32

// The abilities that we use.
const (
	CapRead     Caps = 1 << 0
	CapRNRRetry Caps = 1 << 1
	CapWrite    Caps = 1 << 3
)

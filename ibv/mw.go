package ibv

import (
	"sync/atomic"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
)

// MW is a type 2 memory window (struct ibv_mw). It opens part of a region to
// the peer of one QP, under a key that can be revoked without a system call.
type MW struct {
	node
	verbs  *cgo.MW
	domain atomic.Uint64 // the PD's tag, or 0 once closed
	key    atomic.Uint32
}

// MWConfig describes a window. It has no fields yet.
type MWConfig struct{}

// AllocMW makes a window that is not bound (ibv_alloc_mw).
func (pd *PD) AllocMW(MWConfig) (*MW, error) {
	mw := new(MW)
	return made(mw, mw.create(kindMW, func() (err error) {
		if mw.verbs, err = pd.verbs.AllocMW(); err == nil {
			mw.key.Store(mw.verbs.RKey())
			mw.domain.Store(pd.tag)
		}
		return err
	}, func() error { return pd.retire(&mw.domain, mw.verbs.Dealloc) }, &pd.node))
}

// Bind makes the request that binds the window to buf under a fresh key
// (ibv_inc_rkey), and the description to give the peer once it has completed.
// The region needs [AccessBind]. A window that is bound must first be
// invalidated, with [OpLocalInv] or by the peer's [OpSendInv].
func (mw *MW) Bind(buf Buffer, access Access) (SendWR, RemoteBuffer) {
	old := mw.Key()
	remote := buf.Remote()
	remote.Key = old&^keyVariant | (old+1)&keyVariant
	return SendWR{Op: OpBind, Window: mw, Key: remote.Key, Buf: buf, Access: access}, remote
}

// keyVariant is the part of a key that a bind chooses.
const keyVariant = 0xff

// Key is the key of the last bind that was posted.
func (mw *MW) Key() uint32 { return mw.key.Load() }

// Handle is the struct ibv_mw, for C code. It is valid until Close.
func (mw *MW) Handle() unsafe.Pointer { return unsafe.Pointer(mw.verbs) }

// Close is ibv_dealloc_mw.
func (mw *MW) Close() error { return mw.close() }

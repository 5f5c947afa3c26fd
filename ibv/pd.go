package ibv

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
)

// PD is a protection domain (struct ibv_pd). A QP can use only the regions,
// windows and address handles of its own PD.
type PD struct {
	node
	parent //nolint:unused // reached by datapath.InsideOf
	verbs  *cgo.PD
	tag    uint64
	// handles is read-locked while libibverbs posts requests that point to the
	// C objects of address handles, windows or regions.
	handles sync.RWMutex
	senders senders
}

// domains numbers the PDs of all devices, so that no buffer fits a stranger.
var domains atomic.Uint64

// AllocPD is ibv_alloc_pd.
func (d *Device) AllocPD() (*PD, error) {
	d = orZero(d)
	pd := &PD{tag: domains.Add(1)}
	*datapath.InsideOf(pd) = vendorParent{pd}
	return made(pd, pd.create(kindPD, func() (err error) {
		pd.verbs, err = d.verbs.AllocPD()
		return err
	}, pd.release, &d.node))
}

func (pd *PD) release() error {
	err := pd.verbs.Dealloc()
	// A provider that failed to destroy a removed device's objects may go on counting them.
	// One that lost track of an object of its own must not keep the device open,
	// for closing that frees both.
	if errors.Is(err, syscall.EBUSY) && (pd.dev.isShut() || pd.dev.probeLoss()) {
		return nil
	}
	return gone(err)
}

// Device is the device that the PD belongs to.
func (pd *PD) Device() *Device { return orZero(pd).dev }

// Handle is the struct ibv_pd, for C code. It is valid until Close.
func (pd *PD) Handle() unsafe.Pointer { return unsafe.Pointer(orZero(pd).verbs) }

// Close closes all that was made from the PD, and then the PD (ibv_dealloc_pd).
func (pd *PD) Close() error { return orZero(pd).close() }

// String names the object as errors do.
func (pd *PD) String() string { return orZero(pd).name }

// retire destroys an object that requests can name. domain is what posts check.
func (pd *PD) retire(domain *atomic.Uint64, destroy func() error) error {
	return pd.withdraw(domain, func() error { return gone(destroy()) })
}

// withdraw keeps an object from all posts, and runs change. If that fails, the
// object comes back.
func (pd *PD) withdraw(domain *atomic.Uint64, change func() error) error {
	pd.handles.Lock()
	was := domain.Swap(0)
	pd.handles.Unlock()
	err := change()
	if err != nil {
		domain.Store(was)
	}
	return err
}

package rdmamsg

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/goibv/goibv/ibv"
)

// RegionConfig describes memory of the caller's own.
type RegionConfig struct {
	// ReadOnly forbids adapters to write it, as a read-only mapping needs.
	ReadOnly bool
}

// Region is memory of the caller's own, whose buffers work on every connection of its host.
// An adapter pins it when a connection first uses it, and reports then if it cannot.
type Region struct {
	host     *Host
	whole    block
	mem      []byte // nil if it is foreign
	size     int
	readOnly bool
	register func(pd *ibv.PD, from, to int, cfg ibv.MRConfig) (*ibv.MR, error)

	latest atomic.Pointer[registration]
	mu     sync.Mutex // before a domain's
	all    map[*domain]*registration
}

type registration struct {
	domain *domain
	mr     *ibv.MR
}

func newRegion(h *Host, mem []byte) *Region {
	r := &Region{host: h, mem: mem, size: len(mem), all: map[*domain]*registration{}}
	r.register = func(pd *ibv.PD, from, to int, cfg ibv.MRConfig) (*ibv.MR, error) {
		return pd.Register(mem[from:to], cfg)
	}
	r.whole.region = r
	r.whole.state.Store(1)
	return r
}

// Register makes a region of mem, which may be a Go slice or a mapping of your own.
func (h *Host) Register(mem []byte, cfg RegionConfig) (*Region, error) {
	if err := h.checkRegion(len(mem)); err != nil {
		return nil, err
	}
	r := newRegion(h, mem)
	r.readOnly = cfg.ReadOnly
	return r, nil
}

// RegisterDMABuf makes a region of size bytes of a dma-buf, such as a GPU's memory, from
// offset on. The CPU never touches it. Keep the descriptor open as long as the region.
func (h *Host) RegisterDMABuf(fd int, offset uint64, size int, cfg RegionConfig) (*Region, error) {
	if err := h.checkRegion(size); err != nil {
		return nil, err
	}
	r := newRegion(h, nil)
	r.size, r.readOnly = size, cfg.ReadOnly
	r.register = func(pd *ibv.PD, from, to int, cfg ibv.MRConfig) (*ibv.MR, error) {
		return pd.RegisterDMABuf(fd, offset+uint64(from), to-from, cfg)
	}
	return r, nil
}

func (h *Host) checkRegion(size int) error {
	err := h.usable()
	if err == nil && size <= 0 {
		err = invalidf("the size is %d", size)
	}
	return failure("register", err)
}

// Buffer is the whole region.
func (r *Region) Buffer() Buffer {
	if r == nil || r.host == nil {
		return Buffer{}
	}
	return Buffer{&r.whole, 0, 0, r.size}
}

// Slice is the region's bytes from offset from up to offset to.
func (r *Region) Slice(from, to int) Buffer { return r.Buffer().Slice(from, to) }

// Close unpins the memory. While a request or a loan uses it, the error matches [syscall.EBUSY].
func (r *Region) Close() error {
	const verb = "close region"
	switch {
	case r == nil || r.host == nil:
		return failure(verb, errZero)
	case r.whole.state.CompareAndSwap(1, nextLife|1):
		return failure(verb, r.deregister())
	case r.whole.state.Load() >= nextLife:
		return failure(verb, os.ErrClosed)
	}
	return &ibv.Error{Verb: verb, Err: fmt.Errorf("it is in use: %w", syscall.EBUSY), Hint: "Revoke its loans, and Flush the connections that have used it"}
}

func (r *Region) deregister() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for d, reg := range r.all {
		err = errors.Join(err, unlessClosed(reg.mr.Close()))
		d.mu.Lock()
		delete(d.regions, r)
		d.mu.Unlock()
	}
	clear(r.all)
	return err
}

func unlessClosed(err error) error {
	if errors.Is(err, os.ErrClosed) {
		return nil
	}
	return err
}

// domain is a PD, with the regions that have been used in it. None of those is open to peers.
type domain struct {
	pd     *ibv.PD
	access ibv.Access

	mu      sync.Mutex
	regions map[*Region]struct{} // nil once it is closed
}

func newDomain(dev *ibv.Device, access ibv.Access) (*domain, error) {
	pd, err := dev.AllocPD()
	return &domain{pd: pd, access: access, regions: map[*Region]struct{}{}}, err
}

// locate gives a range of a block, on which the caller has a hold, as the domain's QPs name it.
func (d *domain) locate(b *block, from, to int) (_ ibv.Buffer, err error) {
	if from == to {
		return ibv.Buffer{}, nil
	}
	reg := b.region.latest.Load()
	if reg == nil || reg.domain != d {
		if reg, err = d.enter(b.region); err != nil {
			return ibv.Buffer{}, err
		}
	}
	return reg.mr.Slice(int(b.offset)+from, int(b.offset)+to), nil
}

func (d *domain) enter(r *Region) (*registration, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reg := r.all[d]
	if reg == nil {
		mr, err := r.register(d.pd, 0, r.size, ibv.MRConfig{Access: d.access, ReadOnly: r.readOnly})
		if err != nil {
			return nil, err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.regions == nil { // the MR closes with the PD
			return nil, os.ErrClosed
		}
		reg = &registration{d, mr}
		r.all[d], d.regions[r] = reg, struct{}{}
	}
	r.latest.Store(reg)
	return reg, nil
}

// expose registers a range anew, with rights for the domain's peer.
func (d *domain) expose(b *block, from, to int, access ibv.Access) (*ibv.MR, error) {
	return b.region.register(d.pd, int(b.offset)+from, int(b.offset)+to, ibv.MRConfig{Access: access, ReadOnly: b.region.readOnly})
}

func (d *domain) close() error {
	d.mu.Lock()
	regions := d.regions
	d.regions = nil
	d.mu.Unlock()
	for r := range regions {
		r.mu.Lock()
		r.latest.CompareAndSwap(r.all[d], nil)
		delete(r.all, d)
		r.mu.Unlock()
	}
	return unlessClosed(d.pd.Close())
}

package mlx5dv

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// KeyConfig describes an indirect key.
type KeyConfig struct {
	// MaxEntries is the longest [Layout]: 4 by default, and at most 52, or 48 with Signature.
	MaxEntries int
	// Signature lets its layouts have a [Protection].
	Signature bool
	// RemoteInvalidate lets the peer end a layout with [ibv.OpSendInv]. It needs rdma-core 43.
	RemoteInvalidate bool
}

const defaultKeyEntries = 4

// Key is an indirect key (struct mlx5dv_mkey). It shows scattered parts of regions as one
// range, to local requests and to peers, and takes a new layout with no system call.
//
// A key keeps its number from one layout to the next, so a peer that has had a
// [ibv.RemoteBuffer] of it can reach every later layout that has the Access.
type Key struct {
	object datapath.Object
	verbs  *libmlx5.Key
	cfg    KeyConfig
	domain uint64
	region datapath.Region
	driver *device // nil if the device has no direct path

	closed atomic.Bool
	// The last configuration was request seq of that queue.
	queue atomic.Pointer[datapath.Queue]
	seq   uint32

	// mu comes after the lock of a send queue, and guards verbs and the rest. A key
	// with no signature needs none of them on the direct path.
	mu        datapath.Lock
	signature keySignature
	provider  providerLayout
}

// keySignature is the state of a key with Signature.
type keySignature struct {
	offer  offer
	direct bool           // the kind of path that configures it
	psvs   [2]libmlx5.PSV // for memory and the wire, on the direct path
	// guards has those of the last layout. told is how many errors it made known to the adapter, plus one.
	guards [2]Guard
	told   uint32
	// checked is the last signature that passed, which seldom changes but for its reference tags.
	checked signing

	errors atomic.Uint32
	mu     sync.Mutex
	report *signatureCQE // until Check takes it
}

// failed is called by a poller.
func (s *keySignature) failed(e *signatureCQE) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report = new(signatureCQE)
	*s.report = *e
	s.errors.Add(1)
}

// CreateKey makes a key that has no layout yet (mlx5dv_create_mkey). It closes with its PD.
func CreateKey(pd *ibv.PD, cfg KeyConfig) (*Key, error) {
	const verb = "create key"
	cfg.MaxEntries = cmp.Or(cfg.MaxEntries, defaultKeyEntries)
	k := &Key{cfg: cfg}
	err := onDevice(pd.Device(), verb, func(verbs *cgo.Context) (err error) {
		if err := checkKeys(verb, "MaxEntries", cfg.MaxEntries, cfg.Signature); err != nil {
			return err
		}
		if cfg.RemoteInvalidate && providerqueue.Before(43) {
			return ringdriver.Unsupportedf(verb, "RemoteInvalidate needs rdma-core 43")
		}
		parent := *datapath.InsideOf(pd)
		k.domain = parent.Domain()
		k.driver, _ = parent.Driver().(*device)
		k.object, err = parent.AdoptKey(func() error { return withoutDEVX(verbs, k.build(verbs, (*cgo.PD)(pd.Handle()))) }, k.destroy)
		return err
	})
	if err != nil {
		return nil, err
	}
	return k, nil
}

func (k *Key) build(ctx *cgo.Context, pd *cgo.PD) (err error) {
	flags := libmlx5.KeyIndirect
	if k.cfg.RemoteInvalidate {
		flags |= libmlx5.KeyRemoteInvalidate
	}
	if k.cfg.Signature {
		attr, err := libmlx5.QueryDevice(ctx)
		if err == nil && attr.BlockSizes == 0 {
			err = fmt.Errorf("the adapter reports no signatures: %w", syscall.EOPNOTSUPP)
		}
		if err != nil {
			return err
		}
		k.signature.offer, flags = offerOf(attr), flags|libmlx5.KeySignature
	}
	if k.verbs, err = libmlx5.CreateKey(pd, flags, uint16(k.cfg.MaxEntries)); err != nil {
		return err
	}
	k.region.LKey, k.region.RKey, k.region.Indirect, k.region.Opaque = k.verbs.LKey, k.verbs.RKey, true, true
	if !k.cfg.Signature || k.driver == nil {
		return nil
	}
	for i := range k.signature.psvs {
		if k.signature.psvs[i], err = libmlx5.CreatePSV(pd); err != nil {
			return errors.Join(err, k.destroy())
		}
	}
	k.driver.keys.Store(k.region.LKey>>8, k)
	return nil
}

func (k *Key) destroy() error {
	k.mu.Lock()
	k.closed.Store(true)
	k.region.Domain.Store(0)
	k.mu.Unlock()
	if k.driver != nil {
		k.driver.keys.CompareAndDelete(k.region.LKey>>8, k)
	}
	if err := errors.Join(k.signature.psvs[0].Destroy(), k.signature.psvs[1].Destroy()); err != nil {
		return err
	}
	return k.verbs.Destroy()
}

var errNoKey = ringdriver.Invalidf("use key", "the key or the QP is nil or a zero value")

// Invalidate posts a request that takes the key's layout away, as an [ibv.OpLocalInv]. Its
// buffers cannot be posted from now on, and peers lose it once that has completed.
func (k *Key) Invalidate(qp *ibv.QP, id uint64, flags ibv.SendFlags) error {
	const verb = "invalidate key"
	if k == nil || k.object == nil {
		return errNoKey
	}
	if !k.region.Domain.CompareAndSwap(k.domain, 0) {
		return k.object.Do(verb, func() error { return ringdriver.Invalidf(verb, "it is not configured") })
	}
	_, err := qp.PostSend([]ibv.SendWR{{ID: id, Op: ibv.OpLocalInv, Key: k.region.RKey, Flags: flags}})
	if err != nil {
		k.enable()
	}
	return err
}

// Check gives a [SignatureError] if a block has failed its check since the last call, and
// otherwise nil (mlx5dv_mkey_check). Call it once the transfer has completed and the QP's
// send CQ, where the adapter reports, has been polled, and before the next Configure: the
// report is read by the present layout. The adapter reports only the first bad block of each.
func (k *Key) Check() error {
	const verb = "check key"
	if k == nil || k.object == nil {
		return errNoKey
	}
	var report *SignatureError
	err := k.object.Do(verb, func() (err error) {
		if !k.cfg.Signature {
			return ringdriver.Invalidf(verb, "it was created without Signature")
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.signature.direct {
			report = k.signature.take()
		} else {
			report, err = k.askProvider()
		}
		return err
	})
	if report != nil {
		return *report
	}
	return err
}

// take gives the report as libmlx5 would, which names the last field that is bad.
func (s *keySignature) take() *SignatureError {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.report
	if s.report = nil; e == nil {
		return nil
	}
	bad := e.syndrome.Get() & (badReferenceTag | badApplicationTag | badGuard)
	e.syndrome = be.Of16(bad & -bad)
	report, guard := e.decode(), s.guards[1]
	if e.inMemory {
		guard = s.guards[0]
	}
	unused := 64 - guards[guard].bits
	report.ExpectedGuard, report.ActualGuard = report.ExpectedGuard>>unused<<unused, report.ActualGuard>>unused<<unused
	return &report
}

func (k *Key) askProvider() (*SignatureError, error) {
	theirs, err := k.verbs.Check()
	if errors.Is(err, syscall.EINVAL) { // it is of a side that has no signature any more
		return &SignatureError{Key: k.region.LKey}, nil
	}
	if err != nil || theirs.Field == 0 {
		return nil, err
	}
	report := &SignatureError{
		Field: SignatureField(theirs.Field), Expected: uint32(theirs.Expected), Actual: uint32(theirs.Actual), Offset: theirs.Offset, Key: k.region.LKey,
	}
	if report.Field == SignatureGuard {
		// libmlx5 does not say which side's it is. Where their widths differ, a wide guard shows itself but for one in 2^32.
		narrow, wide := guards[k.signature.guards[0]].bits, guards[k.signature.guards[1]].bits
		width := max(narrow, wide)
		if narrow = min(narrow, wide); narrow != 0 && (theirs.Expected|theirs.Actual)>>narrow == 0 {
			width = narrow
		}
		report.ExpectedGuard, report.ActualGuard = theirs.Expected<<(64-width), theirs.Actual<<(64-width)
		report.Expected, report.Actual = uint32(report.ExpectedGuard>>48), uint32(report.ActualGuard>>48)
	}
	return report, nil
}

// Close is mlx5dv_destroy_mkey. Requests that still use the key fail. While its last
// configuration is outstanding the error matches [syscall.EBUSY].
func (k *Key) Close() error {
	if k == nil || k.object == nil {
		return errNoKey
	}
	q, seq := k.queue.Load(), atomic.LoadUint32(&k.seq)
	if !k.closed.Load() && q != nil && q.Gate()&(datapath.GateClosed|datapath.GateLost) == 0 && seq-q.Tail() < q.Head()-q.Tail() {
		return k.object.Fail("close", &ibv.Error{
			Err: fmt.Errorf("its configuration has not completed: %w", syscall.EBUSY), Hint: "poll that, or a later request of the QP",
		})
	}
	return k.object.Close()
}

package providerqueue

import (
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// Faults is what a provider gets wrong. An error is the reason to refuse a thing
// that would crash the process or damage data.
type Faults struct {
	SRQ, Reset, Resize error
	FetchAdd, SendInv  error
	// Bind comes from [BindFault], for mlx4 and mlx5 have one vendor.
	Bind error
	// Sizes says that a CQ reports more entries than it holds, and that a resize
	// to the present size fails.
	Sizes bool
	// PadRecv says that a receive must have a segment, if only an empty one. libsiw
	// refuses one without, and libbnxt_re before release 50 leaves an earlier receive's.
	PadRecv bool
	// LateDoorbells says that the doorbell page is mapped with the first PD, so that
	// arming a CQ before then follows a null pointer.
	LateDoorbells bool
	// FirstLimit says that an SRQ has limit events only if it was created with a limit, which arms none.
	FirstLimit bool
	// NoLatePosts says that a QP that has stopped refuses requests with EINVAL, and does not flush them.
	NoLatePosts bool
	// PollLock, if set, must be held to poll a CQ of a QP that has two. At a
	// terminal CQE the provider locks the other CQ too, so two pollers deadlock.
	PollLock *sync.Mutex
	// ResetTwice says that one reset leaves the kernel at its old place in a send
	// ring that was not empty.
	ResetTwice bool
	// ResetFromError says that RESET is reached only from ERR. libqedr objects once
	// the kernel has made the move, so there is no second try.
	ResetFromError bool
	// SoftIWARP says that requests pass earlier reads, that a read has exactly one
	// segment whatever it asks for, that only the first move to ERR flushes, and that
	// a region's IOVA is ignored.
	SoftIWARP bool
	// EFA says that requests complete in any order, that a completion names its sender by an
	// address handle, and that a stopped QP is not known to flush before it is destroyed.
	EFA bool
	// NoEvents says that a CQ takes a channel, and then cannot be armed.
	NoEvents bool
}

// The vendors, as ibv_query_device reports them.
const (
	alibaba, broadcom, intel, qlogic = 0x1ded, 0x14e4, 0x8086, 0x1077
	amazon, softRoCE, softIWARP      = 0x1d0f, 0xffffff, 0x626d74
)

// ErrOneUse is [Faults.Reset] where only a new QP will do.
var ErrOneUse = fmt.Errorf("%w: a QP of this device serves one connection; close it, and create another", errors.ErrUnsupported)

// ErrStopped is what [Faults.NoLatePosts] makes of a post.
var ErrStopped = fmt.Errorf("%w: it has stopped, and the provider takes no more: %w", datapath.ErrState, syscall.EINVAL)

// FaultsOf gives the faults of the loaded provider for a PCI vendor's adapters.
// A test replaces it to reach what a fault forbids.
var FaultsOf = func(vendor uint32) Faults {
	switch vendor {
	case broadcom:
		return bnxtFaults(Release())
	case intel, alibaba: // irdma takes RESET for ERR, and liberdma rewinds no ring
		return Faults{Reset: ErrOneUse}
	case amazon:
		return Faults{EFA: true, NoEvents: Before(38), Reset: errEFAReset, PadRecv: true, NoLatePosts: true}
	case qlogic:
		return Faults{ResetFromError: true}
	case softRoCE:
		return Faults{ResetTwice: true}
	case softIWARP:
		return Faults{SoftIWARP: true, PadRecv: true}
	}
	return Faults{}
}

// FaultsAt is [FaultsOf] for a kernel driver with that ABI version, or "" if it is unknown.
// Broadcom's own stack has other versions than Linux's, and brings its own provider.
func FaultsAt(vendor uint32, abi string) Faults {
	if vendor == broadcom && abi != "" && abi != "1" {
		return Faults{Sizes: true, PadRecv: true, LateDoorbells: true, FirstLimit: true} // which do no harm where they are not needed
	}
	return FaultsOf(vendor)
}

func bnxtFaults(release int) Faults {
	const unmended = math.MaxInt // as of release 65
	during := func(first, mended int, fault string) error {
		if release < first || release >= mended {
			return nil
		}
		cure := "use the direct path of package bnxtdv if that takes the adapter"
		if mended != unmended {
			cure += fmt.Sprintf(", or rdma-core %d or later", mended)
		}
		return fmt.Errorf("%w: libbnxt_re %d %s; %s", errors.ErrUnsupported, release, fault, cure)
	}
	var pollLock *sync.Mutex
	if release >= 64 {
		pollLock = new(sync.Mutex)
	}
	return Faults{
		// It lists the QP's absent receive queue for flushing, and follows a null pointer.
		SRQ: during(14, 64, "crashes when a QP with an SRQ stops"),
		// It rewinds the rings, but neither its doorbell indices nor its flush lists.
		Reset: during(14, 47, "cannot use a QP again after a reset"),
		// The kernel refuses at the limit on locked memory, for one. The next poll then crashes.
		Resize:   during(50, unmended, "frees a CQ's ring when the kernel refuses to resize it"),
		FetchAdd: during(14, 47, "puts the value to add in the wrong field"),
		SendInv:  during(47, unmended, "gives a send with invalidation no valid type"),
		Sizes:    true,
		PadRecv:  true,
		PollLock: pollLock,

		LateDoorbells: true,
		FirstLimit:    true, // it is the kernel's, and was mended in 2025
		NoLatePosts:   release < 47,
	}
}

// BindFault is why the device's provider must not bind a window, or nil.
func BindFault(ctx *cgo.Context) error {
	const mended = 41
	if Before(mended) && libmlx5.Serves(ctx) {
		return fmt.Errorf("%w: libmlx5 %d writes past the end of a ring when a bind wraps; use the direct path of package mlx5dv, or rdma-core %d or later",
			errors.ErrUnsupported, Release(), mended)
	}
	return nil
}

// Release is the release of rdma-core that libibverbs is from, or 0 if its file's
// name does not say. No function tells. The library must have been loaded.
func Release() int {
	if release.Load() == 0 { // so that a failure to read is not kept
		maps, _ := os.ReadFile("/proc/self/maps") // without it the release is unknown
		release.Store(int64(releaseIn(maps)))
	}
	return int(release.Load())
}

// Before reports whether libibverbs is known to be from before that release.
func Before(release int) bool { return Release() != 0 && Release() < release }

var release atomic.Int64

func releaseIn(maps []byte) (release int) {
	if match := regexp.MustCompile(`/libibverbs\.so\.1\.\d+\.(\d{1,4})\.`).FindSubmatch(maps); match != nil {
		release, _ = strconv.Atoi(string(match[1]))
	}
	return release
}

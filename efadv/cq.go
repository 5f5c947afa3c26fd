package efadv

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/libefa"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// completionQueue is a CQ that libefa created and never polls. Its ring cannot be written.
type completionQueue struct {
	first unsafe.Pointer
	// A counter times toPhase has its lap at phaseBit.
	mask, toPhase uint32
	// told is the count of consumed entries that the doorbell, if there is one, was last given.
	consumed, told uint32
	doorbell       *uint32
	events         atomic.Uint32
	// spare is how many entries the ring has beyond the depths of its work queues.
	spare int

	// last is the QP of the latest completion, and lastNum its number or noQP.
	last    *queuePair
	lastNum uint32
	qps     datapath.Table[queuePair]
	// hadDeparture says that a QP has closed, whose CQEs may still come.
	hadDeparture bool

	providerqueue.CQ
}

const noQP = 1 << 16

func (d *device) CreateCQ(cfg datapath.CQConfig) (ringdriver.CQ, error) {
	verbs, err := providerqueue.CreateCQ(d.verbs, cfg)
	if err != nil {
		return nil, err
	}
	ring, err := libefa.DescribeCQ(verbs.Verbs)
	switch {
	case err != nil:
	case ring.EntrySize != cqeSize:
		err = unknownFormat("entries", ring.EntrySize)
	case cfg.Channel != nil && ring.Doorbell == nil:
		err = fmt.Errorf("%w: libefa reveals a CQ's doorbell only from rdma-core 60 on", errors.ErrUnsupported)
	}
	if err != nil {
		return nil, errors.Join(err, verbs.Close())
	}
	return &completionQueue{
		CQ: verbs, first: ring.First, mask: ring.Entries - 1, toPhase: phaseBit / ring.Entries,
		doorbell: ring.Doorbell, spare: int(ring.Entries), lastNum: noQP,
	}, nil
}

func (cq *completionQueue) at(counter uint32) *cqe {
	return (*cqe)(unsafe.Add(cq.first, uintptr(counter&cq.mask)*cqeSize))
}

// written reports whether the adapter has written that entry. The phase is 1 on the first lap.
func (cq *completionQueue) written(counter uint32) bool {
	return (mmio.Load32((*uint32)(unsafe.Pointer(cq.at(counter))))^counter*cq.toPhase)&phaseBit != 0
}

// The bits of a CQ's doorbell above the count.
const (
	doorbellArm                = 1 << 31
	sequenceShift, sequenceEnd = 29, 4
)

// ring gives the entries before that counter back to the adapter.
func (cq *completionQueue) ring(counter, arm uint32) {
	datapath.InlinedVoid(func() {
		if cq.told = counter; cq.doorbell != nil {
			mmio.Doorbell32(cq.doorbell, arm|cq.events.Load()%sequenceEnd<<sequenceShift|uint32(uint16(counter)))
		}
	})
}

func (cq *completionQueue) Arm(solicitedOnly bool) error {
	if solicitedOnly {
		return fmt.Errorf("%w: EFA has no events for solicited messages alone", errors.ErrUnsupported)
	}
	cq.ring(cq.consumed, doorbellArm)
	return nil
}

func (cq *completionQueue) Notified() { cq.events.Add(1) }

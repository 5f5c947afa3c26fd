// Package efadv has what is particular to the Elastic Fabric Adapter of AWS: its reliable
// transport, [SRD], its capabilities, and its data path in pure Go. Offer that when you open a device:
//
//	dev, err := ibv.Open("", ibv.Direct(efadv.Driver))
//
// Posting, polling and arming then make no cgo call. [View] reads completions in
// place, and [DumpCQE], [DumpWQE] and [DumpRecvWQE] explain the adapter's formats.
//
// EFA has no RC, so packages rdmacm, rdmanet and rdmamsg do not run on it. UD needs only
// package ibv. On both transports requests complete in any order, every one is signalled,
// and a QP cannot be reset.
//
// # The rings
//
// libefa creates each queue and, from rdma-core 59 on, reveals its memory. From then on
// only Go touches it. A request travels like this:
//
//  1. The poster writes a receive to its ring. It builds sends aside and copies them over
//     whole, for their ring is the adapter's own memory.
//  2. It writes the new count to the queue's doorbell register.
//  3. The adapter does the work and writes a CQE, whose phase bit marks it new.
//  4. The poller finds the QP by its number and the request by the ID that the CQE repeats.
//     If the CQ has a doorbell, it writes the count of CQEs consumed there.
package efadv

import (
	"errors"
	"fmt"
	"sync"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/libefa"
)

const name = "efadv"

// Driver serves the devices whose provider is libefa, from rdma-core 59 on. Give it to
// [ibv.Direct] or [ibv.RequireDirect].
var Driver ibv.Driver = ringdriver.Export(family{})

type family struct{}

func (family) Name() string { return name }

func (family) Attach(ctx datapath.Context) (ringdriver.Device, error) {
	const amazon, firstGeneration = 0x1d0f, 0xefa0
	switch {
	case ctx.VendorID != amazon:
		return nil, datapath.ErrForeign
	case ctx.VendorPart == firstGeneration:
		return nil, errors.New("an EFA of the first generation splits a CQ into several rings, which libefa does not reveal")
	case !libefa.RevealsRings():
		return nil, errors.New("libefa reveals its rings only from rdma-core 59 on")
	}
	verbs := (*cgo.Context)(ctx.Verbs)
	attr, err := libefa.QueryDevice(verbs)
	if err != nil {
		return nil, err
	}
	return &device{verbs: verbs, caps: attr.Caps, generations: map[uint32]uint16{}}, nil
}

type device struct {
	verbs *cgo.Context
	caps  libefa.Caps

	mu sync.Mutex
	// generations counts the QPs that have had each number. The adapter may flush
	// a QP as it destroys it, and the next one must not take those CQEs for its own.
	generations map[uint32]uint16
}

func (d *device) nextGeneration(num uint32) uint16 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.generations[num]++
	return d.generations[num]
}

func (d *device) CreateChannel() (datapath.Source[datapath.Tag], error) {
	return providerqueue.NewChannel(d.verbs)
}

func (*device) Events() datapath.Source[datapath.Event] { return nil }
func (*device) Close() error                            { return nil }

func (*device) CreateSRQ(datapath.SRQConfig) (datapath.SRQ, error) {
	return nil, fmt.Errorf("%w: EFA has no SRQs", errors.ErrUnsupported)
}

func (*device) Resolve(addr *datapath.Address) (err error) {
	addr.Number, err = libefa.AHNumber((*cgo.AH)(addr.Verbs))
	return err
}

func unknownFormat(what string, size uint32) error {
	return fmt.Errorf("%w: the queue's %s have %d bytes, which efadv does not know; set ForceCgo", errors.ErrUnsupported, what, size)
}

// Package mlx5dv is the data path of NVIDIA (Mellanox) ConnectX-4 and later
// adapters in pure Go. Offer it when you open a device, and use package ibv as ever:
//
//	dev, err := ibv.Open("", ibv.Direct(mlx5dv.Driver))
//
// Posting, polling and arming then make no cgo call. [View] reads completions in
// place, and [DumpCQE], [DumpWQE] and [DumpRecvWQE] explain the adapter's formats.
//
// What only these adapters have works on both paths: indirect and signature keys
// ([Key]), dynamically connected QPs ([DCI]), the choice of a QP's path ([SetLAGPort],
// [SetSourcePort]), and [QueryCapabilities].
//
// # The rings
//
// libmlx5 creates each queue and reveals its memory (mlx5dv_init_obj). From then
// on only Go touches it. A request travels like this:
//
//  1. The poster writes a WQE to the send or receive ring, and stores the new
//     count in the queue's doorbell record.
//  2. For a send it then writes the WQE's first eight bytes to a register of the
//     adapter, or the whole WQE (BlueFlame) if no other QP uses that register.
//  3. The adapter does the work and writes a CQE, whose owner bit marks it new.
//  4. The poller finds the QP by its number and the request by the WQE's counter,
//     and stores the count of CQEs consumed in the CQ's record.
//
// The poster writes the work rings and their records, the adapter the CQEs, and
// the poller the CQ's records.
package mlx5dv

import (
	"errors"
	"sync"
	"syscall"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/libmlx5"
	"github.com/goibv/goibv/internal/sys/uverbs"
)

const name = "mlx5dv"

// Driver serves the devices whose provider is libmlx5. Give it to [ibv.Direct]
// or [ibv.RequireDirect].
var Driver ibv.Driver = ringdriver.Export(family{})

type family struct{}

func (family) Name() string { return name }

func (family) Attach(ctx datapath.Context) (ringdriver.Device, error) {
	verbs := (*cgo.Context)(ctx.Verbs)
	if !libmlx5.Serves(verbs) {
		return nil, datapath.ErrForeign
	}
	return &device{verbs: verbs, commands: uverbs.Context{FD: verbs.CmdFD(), Driver: uverbs.DriverMLX5}}, nil
}

type device struct {
	verbs     *cgo.Context
	commands  uverbs.Context
	registers registers
	keys      sync.Map // see signatureLog
}

func (d *device) CreateChannel() (datapath.Source[datapath.Tag], error) {
	return providerqueue.NewChannel(d.verbs)
}

func (*device) Events() datapath.Source[datapath.Event] { return nil }
func (d *device) Close() error                          { return d.registers.close() }

func (*device) Resolve(addr *datapath.Address) (err error) {
	vector := unsafe.Pointer(&addr.Data)
	*(*libmlx5.AV)(vector), err = libmlx5.DescribeAH((*cgo.AH)(addr.Verbs))
	(*addressVector)(vector).qkey, (*addressVector)(vector).qp = 0, be.Of32(fullVector)
	return err
}

// destroyed reports whether the adapter has let go of a queue, given the result
// of destroying it. On a device that was removed it has, and the result is EIO.
func destroyed(err error) bool { return err == nil || errors.Is(err, syscall.EIO) }

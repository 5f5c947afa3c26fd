//go:build linux && cgo && (amd64 || arm64)

package efa

import (
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/trap"
)

const (
	sendDepth, recvDepth = 4096, 32768
	sendSGEs, recvSGEs   = 2, 3
	maxInline            = 32
	minSendDepth         = 16
	maxBatch             = 16
	maxMessage           = 8928
	// noAH is a completion's word for a sender that has no address handle.
	noAH = 0xffff
)

// Model is an EFA that has reads and writes. Its PCI id is one that libefa 33 knows.
var Model = &sim.Model{
	Name: "efa", DriverID: 17, ABIVersion: 1, PCIVendor: 0x1d0f, PCIDevice: 0xefa1,
	LinkLayers: []sim.LinkLayer{sim.Unspecified},
	Limits: sim.Limits{
		QPs: 1 << 15, CQs: 1 << 15, PDs: 1 << 15, MRs: 1 << 16, AHs: noAH,
		QPDepth: recvDepth, CQDepth: 1 << 15, SGEs: recvSGEs, CompVectors: 4, Message: maxMessage,
	},
	Features: sim.FeatureSRD | sim.FeatureSRDAccess | sim.FeatureDMABuf,
	Open:     open,
}

type context struct {
	sim.BaseCodec
	ctx  *sim.Context
	dev  *sim.Device
	dice *rand.Rand
	qps  []*qp
	// handles has the address handles that were made for each destination.
	handles map[sim.GID][]*sim.AH
}

func open(ctx *sim.Context, call *sim.Call) (sim.Codec, error) {
	const driverDataInQueryAndAH = 3
	call.Respond(&struct {
		_, Commands     uint32
		SubCQs, Inline  uint16
		SendRing        uint32
		Batch, MinDepth uint16
	}{Commands: driverDataInQueryAndAH, SubCQs: 1, Inline: maxInline, SendRing: sendDepth * wqeSize, Batch: maxBatch, MinDepth: minSendDepth})
	d := ctx.Device
	return &context{ctx: ctx, dev: d, dice: rand.New(rand.NewPCG(d.Config.Seed, 0)), handles: map[sim.GID][]*sim.AH{}}, nil
}

func (x *context) notifies() bool { return trap.Supported && !x.dev.Restrictions.NoChannels }

func (x *context) QueryDevice(call *sim.Call) error {
	const reads, rnrRetry, notifications, sourceGIDs, writes = 1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 5
	response := struct {
		_, SendDepth, RecvDepth uint32
		SendSGEs, RecvSGEs      uint16
		MaxRDMA, Caps           uint32
	}{SendDepth: sendDepth, RecvDepth: recvDepth, SendSGEs: sendSGEs, RecvSGEs: recvSGEs, Caps: sourceGIDs}
	if x.dev.Has(sim.FeatureSRDAccess) {
		response.MaxRDMA, response.Caps = sim.MaxMessage, response.Caps|reads|rnrRetry|writes
	}
	if x.notifies() {
		response.Caps |= notifications
	}
	call.Respond(&response)
	return nil
}

type numberResponse struct {
	_         uint32
	Number, _ uint16
}

func (x *context) AllocPD(pd *sim.PD, call *sim.Call) error {
	call.Respond(&numberResponse{Number: uint16(pd.Num)})
	return nil
}

func (x *context) RegMR(mr *sim.MR, _ *sim.Call) error {
	allowed := sim.AccessLocalWrite | sim.AccessOptional
	if x.dev.Has(sim.FeatureSRDAccess) {
		allowed |= sim.AccessRemoteRead | sim.AccessRemoteWrite
	}
	if mr.Access&^allowed != 0 {
		return unix.EOPNOTSUPP
	}
	return nil
}

func (x *context) CreateAH(ah *sim.AH, call *sim.Call) error {
	to := ah.Path.DGID
	if to == (sim.GID{}) {
		return unix.EINVAL
	}
	x.handles[to] = append(slices.DeleteFunc(x.handles[to], func(old *sim.AH) bool { return x.dev.AH(old.Num) != old }), ah)
	call.Respond(&numberResponse{Number: uint16(ah.Num)})
	return nil
}

// handleFor gives the number of a PD's address handle for a sender, or noAH.
func (x *context) handleFor(pd *sim.PD, sender *sim.Device) uint16 {
	source, _ := sender.GID(1, 0)
	for _, ah := range x.handles[source.GID] {
		if ah.PD == pd && x.dev.AH(ah.Num) == ah {
			return uint16(ah.Num)
		}
	}
	return noAH
}

func (*context) CreateSRQ(*sim.SRQ, *sim.Call) (sim.SRQCodec, error) { return nil, unix.EOPNOTSUPP }

// newPages makes device memory of each size, or none.
func (x *context) newPages(sizes ...int) (pages []*sim.Page, _ error) {
	for _, size := range sizes {
		page, err := x.ctx.NewPage(x.ctx.FreeOffset(size), size)
		if err != nil {
			x.free(pages)
			return nil, err
		}
		pages = append(pages, page)
	}
	return pages, nil
}

// free leaves the pages of a device that is being removed to their context, for a driver still stores to them.
func (x *context) free(pages []*sim.Page) {
	if x.ctx.Lost() {
		return
	}
	for _, page := range pages {
		page.Free()
	}
}

func (x *context) Poll(bool) {
	for _, q := range x.qps {
		if q.releaseHeld(); q.announced() != q.taken {
			q.takeSends()
			q.Kick()
		}
	}
}

// Package providerqueue is the control side of the queues that libibverbs creates.
// The cgo path embeds its types, and so do the drivers that take over only the
// data path. A driver that creates an object by other means wraps it in a literal.
package providerqueue

import (
	"errors"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// CQ has the seam's Entries, Resize, Moderate, Handle and Close.
type CQ struct{ Verbs *cgo.CQ }

// Stamp is libibverbs' name for a clock.
func Stamp(clock datapath.Clock) cgo.Timestamp {
	return [...]cgo.Timestamp{datapath.DeviceClock: cgo.TimestampRaw, datapath.WallClock: cgo.TimestampWallclock}[clock]
}

// CQInitAttr translates cfg, whose channel is nil or from [NewChannel].
func CQInitAttr(cfg datapath.CQConfig) cgo.CQInitAttr {
	attr := cgo.CQInitAttr{
		Context:   uint64(cfg.Tag),
		Entries:   int32(cfg.Entries),
		Vector:    int32(cfg.Vector),
		Timestamp: Stamp(cfg.Clock),
	}
	if cfg.Clock == datapath.WallClock {
		// Asked for wall time alone, libmlx5 has an adapter with a real-time clock stamp in
		// seconds and nanoseconds, which it does not convert. No plain CQ could then share a QP.
		attr.Timestamp |= cgo.TimestampRaw
	}
	if ch, ok := cfg.Channel.(*Channel); ok {
		attr.Channel = ch.verbs
	}
	if cfg.IgnoreOverrun {
		attr.Flags = cgo.CQIgnoreOverrun
	}
	return attr
}

// CreateCQ is ibv_create_cq.
func CreateCQ(ctx *cgo.Context, cfg datapath.CQConfig) (CQ, error) {
	attr := CQInitAttr(cfg)
	cq, err := ctx.CreateCQ(attr)
	if attr.Timestamp != 0 && errors.Is(err, errors.ErrUnsupported) {
		attr.NoSourceLID = true // mlx4 has room in a CQE for one or the other
		cq, err = ctx.CreateCQ(attr)
	}
	return CQ{cq}, err
}

// Entries is the number of completions that the ring holds.
func (cq CQ) Entries() int { return cq.Verbs.Entries() }

// Resize is ibv_resize_cq, which moves pending entries by the provider's indices.
func (cq CQ) Resize(entries int, _ func()) error { return cq.Verbs.Resize(int32(entries)) }

// Moderate is ibv_modify_cq.
func (cq CQ) Moderate(count, periodMicros uint16) error {
	return cq.Verbs.Moderate(count, periodMicros)
}

// Handle is the struct ibv_cq.
func (cq CQ) Handle() unsafe.Pointer { return unsafe.Pointer(cq.Verbs) }

// Close is ibv_destroy_cq.
func (cq CQ) Close() error { return cq.Verbs.Destroy() }

// QP has the seam's Num, Modify, Query, multicast methods, Handle and Close.
type QP struct {
	Verbs      *cgo.QP
	iwarp      bool
	openedMLX5 bool
	lacks      cgo.QPAttrMask // what a query must not ask for
}

// QPInitAttr translates cfg, whose CQs and SRQ are libibverbs'.
func QPInitAttr[W any](cfg datapath.QPConfig[W]) cgo.QPInitAttr {
	attr := cgo.QPInitAttr{
		Context: uint64(cfg.Tag),
		Type:    cfg.Transport.Verbs(),
		SendCQ:  (*cgo.CQ)(cfg.SendCQ.Handle()),
		RecvCQ:  (*cgo.CQ)(cfg.RecvCQ.Handle()),
		Cap: cgo.QPCap{
			MaxSendWR:     uint32(cfg.SendDepth),
			MaxRecvWR:     uint32(cfg.RecvDepth),
			MaxSendSGE:    uint32(cfg.MaxSendSGE),
			MaxRecvSGE:    uint32(cfg.MaxRecvSGE),
			MaxInlineData: uint32(cfg.MaxInline),
		},
	}
	if cfg.NoMulticastLoopback {
		attr.Flags = cgo.QPBlockSelfMulticast
	}
	if cfg.SRQ != nil {
		attr.SRQ = (*cgo.SRQ)(cfg.SRQ.Handle())
	}
	return attr
}

// CreateQP is ibv_create_qp, or what takes its place.
func CreateQP[W any](ctx *cgo.Context, cfg datapath.QPConfig[W]) (qp QP, err error) {
	switch {
	case cfg.Existing != 0:
		qp.Verbs, err = cfg.XRCD.OpenQP(uint64(cfg.Tag), cfg.Existing)
		qp.openedMLX5 = libmlx5.Serves(ctx)
	case cfg.XRCD != nil:
		qp.Verbs, err = cfg.XRCD.CreateQP(uint64(cfg.Tag))
	case libmlx5.Serves(ctx):
		return CreateMLX5QP((*cgo.PD)(cfg.PD), cfg)
	default:
		attr := QPInitAttr(cfg)
		qp.Verbs, err = (*cgo.PD)(cfg.PD).CreateQP(&attr)
	}
	qp.iwarp = ctx.Device().IWARP()
	return qp, err
}

// CreateMLX5QP is mlx5dv_create_qp. Left to itself, libmlx5 copies small messages out
// of CQEs to whatever address the request gave, though it need not be a pointer.
func CreateMLX5QP[W any](pd *cgo.PD, cfg datapath.QPConfig[W]) (qp QP, err error) {
	attr, o := QPInitAttr(cfg), cfg.Options
	if o.KeyEntries != 0 {
		// libmlx5 counts a layout as inline data, in whole blocks. A signature adds one, and two more WQEs.
		const entrySize, blockSize, inlineHeader = 16, 64, 4
		room := (uint32(o.KeyEntries)*entrySize + blockSize - 1) &^ (blockSize - 1)
		if o.Signatures {
			room, attr.Cap.MaxSendWR = room+blockSize, 3*attr.Cap.MaxSendWR
		}
		attr.Cap.MaxInlineData = max(attr.Cap.MaxInlineData, room-inlineHeader)
	}
	qp.Verbs, err = libmlx5.CreateQP(pd, &attr, libmlx5.QPConfig{
		ScatterToCQE: cfg.InlineRecv, Keys: o.KeyEntries != 0,
		DC:        map[datapath.Transport]libmlx5.DCType{datapath.DCI: libmlx5.DCInitiator, datapath.DCT: libmlx5.DCTarget}[cfg.Transport],
		AccessKey: o.AccessKey, Streams: o.Streams, LogStreams: o.LogStreams, LogFailedStreams: o.LogFailedStreams,
	})
	if cfg.Transport == datapath.DCT {
		qp.lacks = ^(cgo.QPAttrState | cgo.QPAttrAccessFlags | cgo.QPAttrPort | cgo.QPAttrMinRNRTimer | cgo.QPAttrAV | cgo.QPAttrPathMTU | cgo.QPAttrPKeyIndex)
	}
	return qp, err
}

// Num is the QP number.
func (qp QP) Num() uint32 { return qp.Verbs.Num() }

// Modify is ibv_modify_qp.
func (qp QP) Modify(attr *cgo.QPAttr, mask uint32) error {
	// On iWARP the kernel's handshake has made that move, and irdma would make it again.
	if qp.iwarp && cgo.QPAttrMask(mask) == cgo.QPAttrState && attr.State == cgo.QPStateRTS {
		return nil
	}
	return qp.Verbs.Modify(attr, cgo.QPAttrMask(mask))
}

// Query is ibv_query_qp.
func (qp QP) Query() (cgo.QPAttr, error) {
	return qp.Verbs.Query((cgo.QPAttrDestQPN<<1 - 1) &^ qp.lacks)
}

// AttachMulticast is ibv_attach_mcast.
func (qp QP) AttachMulticast(gid [16]byte, lid uint16) error { return qp.Verbs.AttachMcast(gid, lid) }

// DetachMulticast is ibv_detach_mcast.
func (qp QP) DetachMulticast(gid [16]byte, lid uint16) error { return qp.Verbs.DetachMcast(gid, lid) }

// Handle is the struct ibv_qp.
func (qp QP) Handle() unsafe.Pointer { return unsafe.Pointer(qp.Verbs) }

// Close is ibv_destroy_qp.
func (qp QP) Close() error {
	const lastRead = 65 // a later release keeps a few hundred bytes
	if qp.openedMLX5 {
		return libmlx5.DestroyOpened(qp.Verbs, Before(lastRead+1))
	}
	return qp.Verbs.Destroy()
}

// SRQ has the seam's SetLimit, Limit, Handle and Close.
type SRQ struct {
	Verbs *cgo.SRQ
	Num   uint32 // of an XRC SRQ
}

// CreateSRQ is ibv_create_srq.
func CreateSRQ(cfg datapath.SRQConfig) (SRQ, error) {
	attr := cgo.SRQAttr{MaxWR: uint32(cfg.Depth), MaxSGE: uint32(cfg.MaxSGE), Limit: cfg.FirstLimit}
	if cfg.XRCD == nil {
		srq, err := (*cgo.PD)(cfg.PD).CreateSRQ(uint64(cfg.Tag), &attr)
		return SRQ{Verbs: srq}, err
	}
	srq, err := cfg.XRCD.CreateSRQ((*cgo.PD)(cfg.PD), cfg.CQ, uint64(cfg.Tag), &attr)
	if err != nil {
		return SRQ{}, err
	}
	num, err := srq.Num()
	if err != nil {
		return SRQ{}, errors.Join(err, srq.Destroy())
	}
	return SRQ{srq, num}, nil
}

// SetLimit is ibv_modify_srq.
func (srq SRQ) SetLimit(limit int) error {
	return srq.Verbs.Modify(cgo.SRQAttr{Limit: uint32(limit)}, cgo.SRQAttrLimit)
}

// Limit is ibv_query_srq.
func (srq SRQ) Limit() (int, error) {
	attr, err := srq.Verbs.Query()
	return int(attr.Limit), err
}

// Handle is the struct ibv_srq.
func (srq SRQ) Handle() unsafe.Pointer { return unsafe.Pointer(srq.Verbs) }

// Close is ibv_destroy_srq.
func (srq SRQ) Close() error { return srq.Verbs.Destroy() }

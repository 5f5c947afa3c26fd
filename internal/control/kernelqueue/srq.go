package kernelqueue

import (
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/uverbs"
)

// SRQ has the SetLimit, Limit, Handle and Close of a [datapath.SRQ].
type SRQ struct{ Object }

// NewSRQ creates an SRQ. It asks for depth in place of cfg.Depth, and gives the
// sizes that the kernel reports.
func (d *Device) NewSRQ(cfg datapath.SRQConfig, depth uint32, data uverbs.DriverData) (SRQ, uverbs.SRQAttr, error) {
	id, granted, err := d.Commands.CreateSRQ(uverbs.SRQConfig{
		PD:         pdHandle(cfg.PD),
		Attr:       uverbs.SRQAttr{MaxWR: depth, MaxSGE: uint32(cfg.MaxSGE), Limit: cfg.FirstLimit},
		UserHandle: uint64(cfg.Tag),
		Events:     d.events,
	}, data)
	return SRQ{Object{d.Commands, id}}, granted, err
}

// SetLimit sets srq_limit.
func (srq *SRQ) SetLimit(limit int) error { return srq.SetLimitWith(limit, uverbs.DriverData{}) }

// SetLimitWith is SetLimit for a kernel driver that wants data of its own.
func (srq *SRQ) SetLimitWith(limit int, data uverbs.DriverData) error {
	return srq.Commands.ModifySRQ(srq.ID, uverbs.SRQAttr{Limit: uint32(limit)}, uverbs.SRQLimit, data)
}

// Limit reads srq_limit.
func (srq *SRQ) Limit() (int, error) {
	attr, err := srq.Commands.QuerySRQ(srq.ID)
	return int(attr.Limit), err
}

// Close destroys the SRQ.
func (srq *SRQ) Close() error { return srq.Commands.DestroySRQ(srq.ID) }

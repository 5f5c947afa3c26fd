//go:build linux && cgo && amd64

package bench

// #include "loops.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// makeMLX5 ends makeProvider for XRC, DC and keys.
func (r *rig) makeMLX5(c *C.struct_work, inC *C.struct_ibv_pd, sizes C.struct_ibv_qp_cap, attr cgo.QPAttr, model *ibv.QP, extended bool) error {
	pd, cq := (*cgo.PD)(unsafe.Pointer(inC)), (*cgo.CQ)(unsafe.Pointer(c.cq))
	create := func(init cgo.QPInitAttr, cfg libmlx5.QPConfig, masks ...cgo.QPAttrMask) (*cgo.QP, error) {
		init.SendCQ, init.RecvCQ = cq, cq
		qp, err := libmlx5.CreateQP(pd, &init, cfg)
		if err != nil {
			return nil, fmt.Errorf("create QP: %w", err)
		}
		r.onClose(qp.Destroy)
		attr.DestQPN = qp.Num()
		return qp, move(qp, attr, masks)
	}
	const vendors, place = cgo.QPType(0xff), cgo.QPAttrPKeyIndex | cgo.QPAttrPort
	init := cgo.QPInitAttr{Type: vendors, Cap: cgo.QPCap{MaxSendWR: uint32(r.depth()), MaxSendSGE: 1}}
	var (
		qp  *cgo.QP
		err error
	)
	switch r.request {
	case reqXRC:
		return r.makeXRC(c, inC, sizes, attr, extended)
	case reqDC:
		qp, err = create(cgo.QPInitAttr{Type: vendors, SRQ: (*cgo.SRQ)(unsafe.Pointer(c.srq))}, libmlx5.QPConfig{DC: libmlx5.DCTarget, AccessKey: C.ACCESS_KEY},
			place|cgo.QPAttrAccessFlags, cgo.QPAttrAV|cgo.QPAttrPathMTU|cgo.QPAttrMinRNRTimer)
		if err != nil {
			return err
		}
		if err := r.address(model, qp.Num()); err != nil {
			return err
		}
		c.ah, c.qpn = (*C.struct_ibv_ah)(r.dest.AH.Handle()), C.uint32_t(qp.Num())
		qp, err = create(init, libmlx5.QPConfig{DC: libmlx5.DCInitiator}, place, cgo.QPAttrAV|cgo.QPAttrPathMTU, connectedMasks[2])
	default:
		flags := libmlx5.KeyIndirect
		if r.request == reqSignedKey {
			flags |= libmlx5.KeySignature
			init.Cap.MaxSendWR *= 2 // it takes two WQEs
		}
		key, keyErr := libmlx5.CreateKey((*cgo.PD)(r.pd.Handle()), flags, maxPieces)
		if keyErr != nil {
			return keyErr
		}
		r.onClose(key.Destroy)
		c.key, init.Type, init.Cap.MaxInlineData = unsafe.Pointer(key), cgo.QPTypeRC, 128
		qp, err = create(init, libmlx5.QPConfig{Keys: true}, connectedMasks...)
	}
	if err == nil {
		c.qps[0], c.vendor = (*C.struct_ibv_qp)(unsafe.Pointer(qp)), libmlx5.DCSetter(qp).Arg
		c.qps_ex[0] = C.ibv_qp_to_qp_ex(c.qps[0])
	}
	return err
}

func (r *rig) makeXRC(c *C.struct_work, pd *C.struct_ibv_pd, sizes C.struct_ibv_qp_cap, attr cgo.QPAttr, extended bool) error {
	domain, err := (*cgo.Context)(r.pd.Device().Handle()).OpenXRCD(-1, int32(os.O_CREATE))
	if err != nil {
		return err
	}
	r.onClose(domain.Close)
	srq, err := domain.CreateSRQ((*cgo.PD)(r.pd.Handle()), (*cgo.CQ)(unsafe.Pointer(c.cq)), 0, &cgo.SRQAttr{MaxWR: uint32(r.depth()), MaxSGE: 1})
	if err != nil {
		return err
	}
	r.onClose(srq.Destroy)
	target, err := domain.CreateQP(0)
	if err != nil {
		return err
	}
	r.onClose(target.Destroy)
	if c.qps[0], err = C.make_qp(pd, c, sizes, C.bool(extended)); c.qps[0] == nil {
		return fmt.Errorf("create QP: %w", err)
	}
	qp := (*cgo.QP)(unsafe.Pointer(c.qps[0]))
	if r.onClose(qp.Destroy); extended {
		c.qps_ex[0] = C.ibv_qp_to_qp_ex(c.qps[0])
	}
	num, err := srq.Num()
	c.srq, c.qpn = (*C.struct_ibv_srq)(unsafe.Pointer(srq)), C.uint32_t(num)
	toTarget, toSender := attr, attr
	toTarget.DestQPN, toSender.DestQPN = target.Num(), qp.Num()
	return errors.Join(err, move(qp, toTarget, connectedMasks), move(target, toSender, connectedMasks))
}

// pollKeys is not timed. The opcode of these completions has the bit of a receive.
func (p *provider) pollKeys(n int) (sum uint64) {
	wc := &p.wc
	for range n {
		if C.ibv_poll_cq(p.work.cq, 1, wc) != 1 || wc.status != C.IBV_WC_SUCCESS {
			return failed
		}
		sum += uint64(wc.wr_id)
	}
	return sum
}

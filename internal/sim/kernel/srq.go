//go:build linux && cgo && (amd64 || arm64)

package kernel

// #include "abi.h"
import "C"

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
)

// createXSRQ only notes the limit, which MODIFY_SRQ arms.
func createXSRQ(f file, in *C.struct_ib_uverbs_create_xsrq, out *C.struct_ib_uverbs_create_srq_resp, call *sim.Call) error {
	srq := &sim.SRQ{MaxWR: uint32(in.max_wr), MaxSGE: uint32(in.max_sge), FirstLimit: uint32(in.srq_limit)}
	var errs [4]error
	srq.PD, errs[0] = sim.Lookup[*sim.PD](f.Context, uint32(in.pd_handle))
	srq.Source, errs[1] = f.source(in.user_handle, call, C.UVERBS_ATTR_CREATE_SRQ_EVENT_FD)
	switch in.srq_type {
	case C.IB_UVERBS_SRQT_BASIC:
	case C.IB_UVERBS_SRQT_XRC:
		srq.XRCD, errs[2] = sim.Lookup[*sim.XRCD](f.Context, uint32(in.xrcd_handle))
		srq.CQ, errs[3] = sim.Lookup[*sim.CQ](f.Context, uint32(in.cq_handle))
	default:
		return unix.EOPNOTSUPP
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	err := f.CreateSRQ(srq, call)
	if out.srq_handle, out.max_wr, out.max_sge = C.__u32(srq.Handle), C.__u32(srq.MaxWR), C.__u32(srq.MaxSGE); srq.XRCD != nil {
		out.srqn = C.__u32(srq.Num)
	}
	return err
}

func createSRQ(f file, in *C.struct_ib_uverbs_create_srq, out *C.struct_ib_uverbs_create_srq_resp, call *sim.Call) error {
	return createXSRQ(f, &C.struct_ib_uverbs_create_xsrq{user_handle: in.user_handle, pd_handle: in.pd_handle, max_wr: in.max_wr, max_sge: in.max_sge, srq_limit: in.srq_limit}, out, call)
}

func createSRQMethod(f file, a attributes, call *sim.Call) error {
	var out C.struct_ib_uverbs_create_srq_resp
	if err := createXSRQ(f, &C.struct_ib_uverbs_create_xsrq{
		user_handle: C.__u64(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_USER_HANDLE)), pd_handle: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_PD_HANDLE)),
		max_wr: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_MAX_WR)), max_sge: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_MAX_SGE)),
		srq_type: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_TYPE)), srq_limit: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_LIMIT)),
		xrcd_handle: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_XRCD_HANDLE)), cq_handle: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_CQ_HANDLE)),
	}, &out, call); err != nil {
		return err
	}
	a.PutHandle(C.UVERBS_ATTR_CREATE_SRQ_HANDLE, uint32(out.srq_handle))
	a.Put(C.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, out.max_wr)
	a.Put(C.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, out.max_sge)
	a.Put(C.UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM, out.srqn)
	return nil
}

func modifySRQ(f file, in *C.struct_ib_uverbs_modify_srq, _ *none, _ *sim.Call) error {
	const limit = 2 // IB_SRQ_LIMIT. No model can resize an SRQ.
	return with(f, in.srq_handle, func(srq *sim.SRQ) error {
		switch in.attr_mask {
		case 0:
			return nil
		case limit:
			return srq.SetLimit(uint32(in.srq_limit))
		}
		return unix.EINVAL
	})
}

func querySRQ(f file, in *C.struct_ib_uverbs_query_srq, out *C.struct_ib_uverbs_query_srq_resp, _ *sim.Call) error {
	return with(f, in.srq_handle, func(srq *sim.SRQ) error {
		out.max_wr, out.max_sge, out.srq_limit = C.__u32(srq.MaxWR), C.__u32(srq.MaxSGE), C.__u32(srq.Limit)
		return nil
	})
}

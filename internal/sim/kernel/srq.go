//go:build linux && cgo && (amd64 || arm64)

package kernel

// #include "abi.h"
import "C"

import (
	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
)

// createSRQ ignores the limit, which only MODIFY_SRQ arms.
func createSRQ(f file, in *C.struct_ib_uverbs_create_srq, out *C.struct_ib_uverbs_create_srq_resp, call *sim.Call) error {
	return with(f, in.pd_handle, func(pd *sim.PD) (err error) {
		srq := &sim.SRQ{PD: pd, MaxWR: uint32(in.max_wr), MaxSGE: uint32(in.max_sge)}
		if srq.Source, err = f.source(in.user_handle, call, C.UVERBS_ATTR_CREATE_SRQ_EVENT_FD); err != nil {
			return err
		}
		err = f.CreateSRQ(srq, call)
		out.srq_handle, out.max_wr, out.max_sge = C.__u32(srq.Handle), C.__u32(srq.MaxWR), C.__u32(srq.MaxSGE)
		return err
	})
}

func createSRQMethod(f file, a attributes, call *sim.Call) error {
	if a.Uint(C.UVERBS_ATTR_CREATE_SRQ_TYPE) != C.IB_UVERBS_SRQT_BASIC {
		return unix.EOPNOTSUPP
	}
	var out C.struct_ib_uverbs_create_srq_resp
	if err := createSRQ(f, &C.struct_ib_uverbs_create_srq{
		user_handle: C.__u64(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_USER_HANDLE)), pd_handle: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_PD_HANDLE)),
		max_wr: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_MAX_WR)), max_sge: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_SRQ_MAX_SGE)),
	}, &out, call); err != nil {
		return err
	}
	a.PutHandle(C.UVERBS_ATTR_CREATE_SRQ_HANDLE, uint32(out.srq_handle))
	a.Put(C.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, out.max_wr)
	a.Put(C.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, out.max_sge)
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

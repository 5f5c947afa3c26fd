//go:build linux && cgo && (amd64 || arm64)

package kernel

// #include "abi.h"
import "C"

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/dma"
)

// with calls use with the object that has the handle.
func with[T any, H ~uint32](f file, handle H, use func(T) error) error {
	object, err := sim.Lookup[T](f.Context, uint32(handle))
	if err != nil {
		return err
	}
	return use(object)
}

// plain is an object that raises no events.
type plain interface{ Destroy() error }

func destroyPlain[T plain](f file, handle *uint32, _ *none, _ *sim.Call) error {
	return with(f, *handle, T.Destroy)
}

func destroyPlainMethod[T plain](f file, a attributes, _ *sim.Call) error {
	return with(f, a.uint32(attrDestroyHandle), T.Destroy)
}

func allocPD(f file, _ *C.struct_ib_uverbs_alloc_pd, out *C.struct_ib_uverbs_alloc_pd_resp, call *sim.Call) error {
	pd, err := f.AllocPD(call)
	if err == nil {
		out.pd_handle = C.__u32(pd.Handle)
		f.MayMap()
	}
	return err
}

func createAH(f file, in *C.struct_ib_uverbs_create_ah, out *C.struct_ib_uverbs_create_ah_resp, call *sim.Call) error {
	a, grh := &in.attr, &in.attr.grh
	path := pathOf(&C.struct_ib_uverbs_qp_dest{
		dgid: grh.dgid, flow_label: grh.flow_label, sgid_index: grh.sgid_index, hop_limit: grh.hop_limit, traffic_class: grh.traffic_class,
		dlid: a.dlid, sl: a.sl, src_path_bits: a.src_path_bits, static_rate: a.static_rate, is_global: a.is_global, port_num: a.port_num,
	})
	return with(f, in.pd_handle, func(pd *sim.PD) error {
		ah, err := pd.CreateAH(path, call)
		if err == nil {
			out.ah_handle = C.__u32(ah.Handle)
		}
		return err
	})
}

func regMR(f file, in *C.struct_ib_uverbs_reg_mr, out *C.struct_ib_uverbs_reg_mr_resp, call *sim.Call) error {
	return with(f, in.pd_handle, func(pd *sim.PD) error {
		mr, err := pd.RegMR(sim.Span{
			Start: dma.Addr(in.start), IOVA: uint64(in.hca_va), Length: uint64(in.length), Access: sim.Access(in.access_flags),
		}, call)
		if err == nil {
			out.mr_handle, out.lkey, out.rkey = C.__u32(mr.Handle), C.__u32(mr.Key), C.__u32(mr.Key)
		}
		return err
	})
}

func reregMR(f file, in *C.struct_ib_uverbs_rereg_mr, out *C.struct_ib_uverbs_rereg_mr_resp, _ *sim.Call) error {
	const changeTranslation, changePD, changeAccess = 1, 2, 4 // enum ib_mr_rereg_flags
	if in.flags == 0 || in.flags >= changeAccess<<1 {
		return unix.EINVAL
	}
	return with(f, in.mr_handle, func(mr *sim.MR) error {
		span, pd := mr.Span, mr.PD.Handle
		if in.flags&changeTranslation != 0 {
			span.Start, span.IOVA, span.Length = dma.Addr(in.start), uint64(in.hca_va), uint64(in.length)
		}
		if in.flags&changeAccess != 0 {
			span.Access = sim.Access(in.access_flags)
		}
		if in.flags&changePD != 0 {
			pd = uint32(in.pd_handle)
		}
		err := with(f, pd, func(pd *sim.PD) error { return mr.Rereg(pd, span) })
		out.lkey, out.rkey = C.__u32(mr.Key), C.__u32(mr.Key)
		return err
	})
}

func regDMABuf(f file, a attributes, call *sim.Call) error {
	return with(f, a.uint32(C.UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE), func(pd *sim.PD) error {
		mr, err := pd.RegDMABuf(int(int32(a.Uint(C.UVERBS_ATTR_REG_DMABUF_MR_FD))), a.Uint(C.UVERBS_ATTR_REG_DMABUF_MR_OFFSET), sim.Span{
			IOVA: a.Uint(C.UVERBS_ATTR_REG_DMABUF_MR_IOVA), Length: a.Uint(C.UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
			Access: sim.Access(a.Uint(C.UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS)),
		}, call)
		if err == nil {
			a.PutHandle(C.UVERBS_ATTR_REG_DMABUF_MR_HANDLE, mr.Handle)
			a.Put(C.UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, mr.Key)
			a.Put(C.UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, mr.Key)
		}
		return err
	})
}

func adviseMR(f file, a attributes, _ *sim.Call) error {
	advice, list := a.Uint(C.UVERBS_ATTR_ADVISE_MR_ADVICE), a.payload(C.UVERBS_ATTR_ADVISE_MR_SGE_LIST)
	switch {
	case advice > C.IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT:
		return unix.EOPNOTSUPP
	case len(list) == 0 || len(list)%C.sizeof_struct_ib_uverbs_sge != 0,
		a.Uint(C.UVERBS_ATTR_ADVISE_MR_FLAGS)&^C.IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0:
		return unix.EINVAL
	}
	return with(f, a.uint32(C.UVERBS_ATTR_ADVISE_MR_PD_HANDLE), func(pd *sim.PD) error {
		for raw := range slices.Chunk(list, C.sizeof_struct_ib_uverbs_sge) {
			in, _ := decode[C.struct_ib_uverbs_sge](raw)
			sge := sim.SGE{Addr: uint64(in.addr), Length: uint32(in.length), Key: uint32(in.lkey)}
			if err := pd.Advise(sge, advice == C.IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE); err != nil {
				return err
			}
		}
		return nil
	})
}

func allocMW(f file, in *C.struct_ib_uverbs_alloc_mw, out *C.struct_ib_uverbs_alloc_mw_resp, call *sim.Call) error {
	return with(f, in.pd_handle, func(pd *sim.PD) error {
		mw, err := pd.AllocMW(uint8(in.mw_type), call)
		if err == nil {
			out.mw_handle, out.rkey = C.__u32(mw.Handle), C.__u32(mw.Key)
		}
		return err
	})
}

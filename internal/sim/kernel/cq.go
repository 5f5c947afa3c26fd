//go:build linux && cgo && (amd64 || arm64)

package kernel

// #include "abi.h"
import "C"

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim"
)

// maxModerationPeriod is in microseconds.
const maxModerationPeriod = 1<<12 - 1

func createChannel(f file, _ *C.struct_ib_uverbs_create_comp_channel, out *C.struct_ib_uverbs_create_comp_channel_resp, _ *sim.Call) error {
	_, fd, err := f.NewEventFile(false)
	out.fd = C.__u32(fd)
	return err
}

// source says where a new queue's events go: to the descriptor in the attribute
// with that id, or else to the context's own.
func (f file) source(userHandle C.__u64, call *sim.Call, id uint16) (s sim.Source, err error) {
	s = sim.Source{UserHandle: uint64(userHandle), Events: f.Events}
	if call.Attrs.Has(id) {
		s.Events, err = f.EventFile(int(call.Attrs.Uint(id)), true)
	}
	return s, err
}

func createCQEx(f file, in *C.struct_ib_uverbs_ex_create_cq, out *C.struct_ib_uverbs_ex_create_cq_resp, call *sim.Call) (err error) {
	const timestamps, ignoreOverrun = C.IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION, C.IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN
	if in.flags&^(timestamps|ignoreOverrun) != 0 {
		return unix.EINVAL
	}
	cq := &sim.CQ{
		Entries: int(in.cqe), Vector: int(in.comp_vector), Timestamps: in.flags&timestamps != 0, IgnoreOverrun: in.flags&ignoreOverrun != 0,
	}
	if cq.Source, err = f.source(in.user_handle, call, C.UVERBS_ATTR_CREATE_CQ_EVENT_FD); err != nil {
		return err
	}
	if in.comp_channel >= 0 {
		if cq.Channel, err = f.EventFile(int(in.comp_channel), false); err != nil {
			return err
		}
	}
	err = f.CreateCQ(cq, call)
	out.base.cq_handle, out.base.cqe, out.response_length = C.__u32(cq.Handle), C.__u32(cq.Entries), C.sizeof_struct_ib_uverbs_ex_create_cq_resp
	return err
}

func createCQ(f file, in *C.struct_ib_uverbs_create_cq, out *C.struct_ib_uverbs_create_cq_resp, call *sim.Call) error {
	var ex C.struct_ib_uverbs_ex_create_cq_resp
	err := createCQEx(f, &C.struct_ib_uverbs_ex_create_cq{
		user_handle: in.user_handle, cqe: in.cqe, comp_vector: in.comp_vector, comp_channel: in.comp_channel,
	}, &ex, call)
	*out = ex.base
	return err
}

func createCQMethod(f file, a attributes, call *sim.Call) error {
	in := C.struct_ib_uverbs_ex_create_cq{
		user_handle: C.__u64(a.Uint(C.UVERBS_ATTR_CREATE_CQ_USER_HANDLE)), cqe: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_CQ_CQE)),
		comp_vector: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_CQ_COMP_VECTOR)), flags: C.__u32(a.Uint(C.UVERBS_ATTR_CREATE_CQ_FLAGS)),
		comp_channel: -1,
	}
	if a.Has(C.UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL) {
		in.comp_channel = C.__s32(a.Uint(C.UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL))
	}
	var out C.struct_ib_uverbs_ex_create_cq_resp
	if err := createCQEx(f, &in, &out, call); err != nil {
		return err
	}
	a.PutHandle(C.UVERBS_ATTR_CREATE_CQ_HANDLE, uint32(out.base.cq_handle))
	a.Put(C.UVERBS_ATTR_CREATE_CQ_RESP_CQE, out.base.cqe)
	return nil
}

func resizeCQ(f file, in *C.struct_ib_uverbs_resize_cq, out *C.struct_ib_uverbs_resize_cq_resp, call *sim.Call) error {
	return with(f, in.cq_handle, func(cq *sim.CQ) error {
		err := cq.Resize(int(in.cqe), call)
		out.cqe = C.__u32(cq.Entries)
		return err
	})
}

func moderateCQ(f file, in *C.struct_ib_uverbs_ex_modify_cq, _ *none, _ *sim.Call) error {
	if in.attr_mask != 1 || in.attr.cq_period > maxModerationPeriod {
		return unix.EINVAL
	}
	return with(f, in.cq_handle, func(cq *sim.CQ) error {
		return cq.Moderate(int(in.attr.cq_count), time.Duration(in.attr.cq_period)*time.Microsecond)
	})
}

func pollCQ(f file, in *C.struct_ib_uverbs_poll_cq, _ *C.struct_ib_uverbs_poll_cq_resp, _ *sim.Call) error {
	return with(f, in.cq_handle, func(cq *sim.CQ) error {
		if poller, ok := cq.Codec.(sim.CQPoller); ok {
			return poller.PollCommand()
		}
		return unix.EOPNOTSUPP
	})
}

func destroyCQ(f file, in *C.struct_ib_uverbs_destroy_cq, out *C.struct_ib_uverbs_destroy_cq_resp, _ *sim.Call) error {
	return with(f, in.cq_handle, func(cq *sim.CQ) error {
		completion, async, err := cq.Destroy()
		out.comp_events_reported, out.async_events_reported = C.__u32(completion), C.__u32(async)
		return err
	})
}

func destroyCQMethod(f file, a attributes, call *sim.Call) error {
	var out C.struct_ib_uverbs_destroy_cq_resp
	err := destroyCQ(f, &C.struct_ib_uverbs_destroy_cq{cq_handle: C.__u32(a.Uint(attrDestroyHandle))}, &out, call)
	a.putBytes(attrDestroyResponse, bytesOf(&out))
	return err
}

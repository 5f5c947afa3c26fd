package conformance

import (
	"fmt"
	"os"
	"strings"

	"github.com/goibv/goibv/internal/test/rdmacore"
)

// SoftRoCE is a Soft-RoCE device under libibverbs. For a driver, set Options and Path.
func SoftRoCE(device string) Target {
	return Target{
		Device: device, Path: "cgo",
		Lacks: map[Feature]string{
			Moderation:    "the kernel's rxe has no modify_cq",
			Timestamps:    "the kernel's rxe reports no completion_timestamp_mask",
			WallClock:     "the kernel's rxe reports no completion_timestamp_mask",
			IgnoreOverrun: "the kernel's rxe_create_cq refuses every flag",
			Reregister:    "the provider has no rereg_mr",
			OnDemand:      "the kernel's rxe reports no on-demand paging",
			DMABuf:        "the provider has no reg_dmabuf_mr",
		},
		Faults: append([]Fault{
			{Case: "status/bad_lkey_RC", Symptom: "got send: local QP operation error, id 2", Why: rxeOldKeyStatus, Sometimes: true},
			{Case: "status/bad_lkey_UC", Symptom: "got send: local QP operation error, id 2", Why: rxeOldKeyStatus, Sometimes: true},
			{Case: "status/bad_lkey_UD", Symptom: "got send: local QP operation error, id 2", Why: rxeOldKeyStatus, Sometimes: true},
			{Case: "status/bad_lkey_RC", Symptom: "got send: flushed, id 2", Why: rxeHidesLocalErrors, Sometimes: true},
			{Case: "status/bad_lkey_UC", Symptom: "got send: flushed, id 2", Why: rxeHidesLocalErrors, Sometimes: true},
			{Case: "status/bad_lkey_UD", Symptom: "got send: flushed, id 2", Why: rxeHidesLocalErrors, Sometimes: true},
			{Case: "status/bad_receive_lkey", Symptom: "got receive: local QP operation error", Why: rxeMalformed},
			{Case: "status/short_receive", Symptom: "got send: remote operation error", Why: rxeMalformed, Sometimes: true},
			{Case: "status/flush_later_receives", Symptom: timedOut, Why: "a receive has no doorbell, so the kernel never sees one posted in error"},
			{Case: "memory/window_UC", Symptom: "got local invalidate:", Why: "the kernel's rxe_wr_opcode_info has local invalidation for RC only"},
			{Case: "memory/window_bounds", Symptom: "got read: success", Why: "the kernel's check_rkey checks the region's range, not the window's"},
			{Case: "memory/window_needs_right", Symptom: "got bind: flushed", Why: rxeHidesLocalErrors, Sometimes: true},
			{Case: "state/SQE", Symptom: `"ERR"`, Why: "the kernel's rxe has no SQE state"},
			{Case: "datagram/multicast", Symptom: timedOut, Why: "the kernel's rxe delivers no multicast within a host, to the stock mckey either"},
			{Case: "cq/notify_failure", Symptom: timedOut, Why: "the kernel's rxe_cq_post does not count a failure as solicited"},
			{Case: "event/established", Symptom: timedOut, Why: "the kernel's rxe never raises IB_EVENT_COMM_EST"},
			{Case: "event/access_error", Symptom: timedOut, Why: "the kernel's rxe never raises IB_EVENT_QP_ACCESS_ERR"},
		}, oldKernelFaults()...),
	}
}

// SoftIWARP is a Soft-iWARP device.
func SoftIWARP(device string) Target {
	return Target{
		Device: device, Path: "cgo", IWARP: true,
		Lacks: map[Feature]string{
			UC:            "iWARP has only RC",
			UD:            "iWARP has only RC",
			Multicast:     "iWARP has only RC",
			Connect:       "a TCP connection comes only from the connection manager",
			Reset:         "a QP serves one connection",
			SQD:           "the kernel's siw takes that state for the end of the connection",
			Immediate:     "the provider has no opcode for it",
			ScatterRead:   "the kernel's siw_read_to_orq takes one segment",
			Atomics:       "the kernel's siw reports none",
			Windows:       "the provider has no alloc_mw",
			Resize:        "the provider has no resize_cq",
			Moderation:    "the provider has no modify_cq",
			Timestamps:    "the provider has no create_cq_ex",
			WallClock:     "the provider has no create_cq_ex",
			IgnoreOverrun: "the provider has no create_cq_ex",
			Reregister:    "the provider has no rereg_mr",
			IOVA:          "the kernel's siw_reg_user_mr ignores it",
			OnDemand:      "the kernel's siw reports no on-demand paging",
			DMABuf:        "the provider has no reg_dmabuf_mr",
		},
		Faults: []Fault{
			{Case: "status/bad_lkey_RC", Symptom: "got send: local QP operation error, id 2", Why: "the kernel's siw_qp_sq_process has one status for all that it cannot send"},
			{Case: "status/flush_later_sends", Symptom: timedOut, Why: siwFlushesOnce},
			{Case: "status/flush_later_receives", Symptom: timedOut, Why: siwFlushesOnce},
			{Case: "cq/notify_solicited", Symptom: timedOut, Why: "the kernel's siw_rqe_complete counts no receive as solicited"},
			{Case: "iwarp/bad_remote_read", Symptom: "the read succeeds", Why: "the siw of Linux 6.12.117 checks no right to read; that of 6.12.122 does", Sometimes: true},
			{Case: "srq/limit", Symptom: "query: SRQ", Why: "the provider has no query_srq"},
			{Case: "event/burst", Symptom: timedOut, Why: "the kernel's siw never raises IB_EVENT_QP_LAST_WQE_REACHED"},
		},
	}
}

// impliedLacks gives what follows from the make, the link and the installed rdma-core.
func (target Target) impliedLacks() map[Feature]string {
	lacks := map[Feature]string{}
	lack := func(why string, features ...Feature) {
		for _, f := range features {
			lacks[f] = why
		}
	}
	if !target.InfiniBand && !strings.HasPrefix(target.Model, "mthca") {
		lack("the kernel allows alternate paths only on InfiniBand", Migration)
	}
	if target.WriteABI {
		lack("DEVX needs ioctls", Keys, Signatures, Streams)
	}
	if target.Model != "mlx5" || target.Like != "" {
		lack("of the adapters here only mlx5 has it", XRC, BlockLoopback, DC, Streams, Keys, Signatures)
	}
	if target.EFA {
		lack("EFA has only UD and SRD", UC, Connect, Atomics, Windows, SRQ, Multicast)
		lack("libefa cannot use a QP again", Reset)
		lack("libefa has no such verb or flag", Resize, Moderation, Timestamps, WallClock, IgnoreOverrun, Reregister, OnDemand)
		lack("a read has one buffer", ScatterRead)
		lack("there are no events for solicited messages alone", Notify)
	}
	if target.Device != "" && !target.IWARP && rdmacore.Before(36) {
		lack("librxe has no alloc_mw", Windows)
	}
	if rdmacore.Before(34) && target.Model == "mlx5" || rdmacore.Before(38) && target.EFA {
		lacks[DMABuf] = "the provider has no reg_dmabuf_mr"
	}
	if target.Model != "mlx5" {
		return lacks
	}
	lack("the kernel's mlx5 has no command for the move from RTS", SQD)
	if rdmacore.Before(36) {
		lack("libmlx5 has no mlx5dv_wr_mkey_configure", Keys, Signatures)
	}
	if rdmacore.Before(37) {
		lack("libmlx5 has no streams", Streams)
	}
	if rdmacore.Before(41) && target.Path == "cgo" {
		lacks[Windows] = "the provider's set_bind_wr does not wrap"
	}
	return lacks
}

// oldKernelFaults gives what Linux 6.1 gets wrong and 6.12 does not.
func oldKernelFaults() []Fault {
	var major, minor int
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease") // an unknown kernel is excused nothing
	if _, err := fmt.Sscanf(string(release), "%d.%d", &major, &minor); err != nil || major > 6 || major == 6 && minor >= 12 {
		return nil
	}
	untested := major != 6 || minor != 1
	return []Fault{
		{Case: "state/SQD", Symptom: timedOut, Why: "the old rxe_qp_from_attr does not wake the requester at RTS", Sometimes: untested},
		{Case: "event/burst", Symptom: timedOut, Why: "the old rxe never raises IB_EVENT_QP_LAST_WQE_REACHED", Sometimes: untested},
	}
}

const (
	siwFlushesOnce      = "the kernel's siw flushes a user's rings only as the QP stops; Drain completes the rest"
	rxeOldKeyStatus     = "the rxe of Linux 6.1 reports a bad local key as a QP operation error"
	rxeHidesLocalErrors = "rxe_requester stops the QP before rxe_completer runs, which then flushes the failed request too"
	rxeMalformed        = "the kernel's send_data_in calls every receive that it cannot fill a malformed WQE"
)

//go:build linux && cgo && (amd64 || arm64)

package mthca

// The driver's parts of the commands, from rdma/mthca-abi.h.
type (
	contextResponse struct {
		QPTableSize uint32 `c:"qp_tab_size"`
		RecordsSize uint32 `c:"uarc_size"`
	}
	cqRequest struct {
		Key           uint32 `c:"lkey"`
		PD            uint32 `c:"pdn"`
		ArmPage       uint64 `c:"arm_db_page"`
		ConsumerPage  uint64 `c:"set_db_page"`
		ArmIndex      uint32 `c:"arm_db_index"`
		ConsumerIndex uint32 `c:"set_db_index"`
	}
	resizeRequest struct {
		Key uint32 `c:"lkey"`
		_   uint32
	}
	srqRequest struct {
		Key   uint32 `c:"lkey"`
		Index uint32 `c:"db_index"`
		Page  uint64 `c:"db_page"`
	}
	qpRequest struct {
		Key       uint32 `c:"lkey"`
		_         uint32
		SendPage  uint64 `c:"sq_db_page"`
		RecvPage  uint64 `c:"rq_db_page"`
		SendIndex uint32 `c:"sq_db_index"`
		RecvIndex uint32 `c:"rq_db_index"`
	}
)

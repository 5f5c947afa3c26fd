package mthcadv

import (
	"runtime"
	"unsafe"
)

// libmthca has no direct-verbs interface, so this file declares what it keeps
// behind each public struct. No installed header has these layouts; check.go
// proves them at run time. C pointers are addresses until they have been proved.

// address is a C pointer that may be garbage.
type address uint64

func addressOf(p unsafe.Pointer) address { return address(uintptr(p)) }

// pointer is for addresses that the self-check has passed.
func (a address) pointer() unsafe.Pointer { return unsafe.Add(nil, a) }

// layout holds the size of each public struct, which is where the private part begins.
type layout struct{ context, pd, cq, qp, srq, ah address }

// nativeLayout is the layout under glibc, where only pthread_mutex_t differs
// between the architectures.
func nativeLayout() layout {
	const cond = 48
	mutex := address(40)
	if runtime.GOARCH == "arm64" {
		mutex = 48
	}
	return layout{context: 288 + mutex, pd: 24 + mutex, cq: 40 + mutex + cond, qp: 72 + mutex + cond, srq: 40 + mutex + cond, ah: 24}
}

// The leading fields of struct ibv_mr and struct ibv_ah.
type (
	publicMR struct {
		_    [4]address
		_    uint32
		lkey uint32 `c:"lkey"`
		_    [2]uint32
	}
	publicAH struct {
		_  address
		pd address `c:"pd"`
		_  [2]uint32
	}
)

// mapping is struct mthca_buf.
type mapping struct {
	start  address
	length uint64
}

// privateContext begins struct mthca_context.
type privateContext struct {
	uar     address
	_       [2]uint32
	records address // the table of doorbell records, which only Arbel has
	pd      address // the provider's own protection domain
}

// privatePD ends struct mthca_pd. Its offset in a layout takes in the fields before it.
type privatePD struct{ num uint32 }

// record is a doorbell record's place in the table, and its address.
type record struct {
	_  [2]uint32
	at address
}

// privateCQ is struct mthca_cq.
type privateCQ struct {
	ring      mapping
	_         [2]uint32
	mr        address
	num       uint32
	consIndex uint32
	ci, arm   record
	armSeq    uint32
}

// privateWQ is struct mthca_wq.
type privateWQ struct {
	_             uint32
	slots         uint32
	next          uint32
	lastCompleted uint32
	head, tail    uint32
	last          address
	maxSGE, shift uint32
	counter       record
}

// privateQP is struct mthca_qp.
type privateQP struct {
	ring       mapping
	_          address
	sendOffset uint32
	maxInline  uint32
	size       uint32
	_          uint32
	sq, rq     privateWQ
	mr         address
}

// privateSRQ is struct mthca_srq.
type privateSRQ struct {
	ring                mapping
	last                address
	_                   [2]uint32
	mr                  address
	_                   address
	num, slots          uint32
	maxSGE, shift       uint32
	firstFree, lastFree uint32
	size                uint32
	_                   uint32
	counter             address
}

// privateAH is struct mthca_ah. Only Tavor sets page and lkey.
type privateAH struct {
	vector address
	page   address
	lkey   uint32
}

// vectorPage begins struct mthca_ah_page, a registered page of address vectors.
type vectorPage struct {
	_      [2]address
	memory mapping
	mr     address
}

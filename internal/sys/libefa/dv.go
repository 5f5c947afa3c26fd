//go:build linux && cgo && (amd64 || arm64) && !nordma

package libefa

// #cgo LDFLAGS: -ldl
// #include <stdint.h>
// int go_efa_query(const char *name, uintptr_t object, void *attr, uint32_t size);
// int go_efa_query_wqs(uintptr_t qp, char *attrs, uint32_t size);
// int go_efa_reveals_rings(void);
// int go_efa_create_srd(uintptr_t pd, uintptr_t send_cq, uintptr_t recv_cq, uint64_t context, void *cap, int reads, int writes, void **out);
import "C"

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/sys/threads"
)

func handle[T any](object *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(object))) }

func status(errno C.int) error {
	if errno == 0 {
		return nil
	}
	return syscall.Errno(max(errno, -errno))
}

// query calls a function that describes an object. Its name ends with a zero byte.
func query[Attr any](name string, object C.uintptr_t) (attr Attr, _ error) {
	err := status(C.go_efa_query((*C.char)(unsafe.Pointer(unsafe.StringData(name))), object, unsafe.Pointer(&attr), C.uint32_t(unsafe.Sizeof(attr))))
	return attr, err
}

// QueryDevice is efadv_query_device. Another make gives EOPNOTSUPP.
func QueryDevice(ctx *cgo.Context) (DeviceAttr, error) {
	return query[DeviceAttr]("efadv_query_device\x00", handle(ctx))
}

// AHNumber is the number by which completions name the handle's destination (efadv_query_ah).
func AHNumber(ah *cgo.AH) (uint16, error) {
	attr, err := query[struct {
		_      uint64
		number uint16
		_      [6]byte
	}]("efadv_query_ah\x00", handle(ah))
	return attr.number, err
}

// RevealsRings reports whether the library has what DescribeCQ and DescribeQP call.
func RevealsRings() bool { return C.go_efa_reveals_rings() != 0 }

// DescribeCQ is efadv_query_cq.
func DescribeCQ(cq *cgo.CQ) (Ring, error) { return query[Ring]("efadv_query_cq\x00", handle(cq)) }

// DescribeQP is efadv_query_qp_wqs.
func DescribeQP(qp *cgo.QP) (send, recv Ring, _ error) {
	var rings [2]Ring
	err := status(C.go_efa_query_wqs(handle(qp), (*C.char)(unsafe.Pointer(&rings)), C.uint32_t(unsafe.Sizeof(rings[0]))))
	return rings[0], rings[1], err
}

// CreateSRD is efadv_create_qp_ex, with the operations that caps has. Post to it by package qpex.
func CreateSRD(pd *cgo.PD, attr cgo.QPInitAttr, caps Caps) (*cgo.QP, error) {
	defer threads.Commands.Enter().Leave()
	for capacity := attr.Cap; ; {
		var qp unsafe.Pointer
		err := status(C.go_efa_create_srd(handle(pd), handle(attr.SendCQ), handle(attr.RecvCQ), C.uint64_t(attr.Context),
			unsafe.Pointer(&capacity), C.int(caps&CapRead), C.int(caps&CapWrite), &qp))
		if !errors.Is(err, syscall.EINTR) {
			return (*cgo.QP)(qp), err
		}
	}
}

//go:build linux && cgo && (amd64 || arm64)

package cgo

// #cgo CFLAGS: -O2
// #cgo LDFLAGS: -ldl
// #include <stdlib.h>
// #include "verbs.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"unsafe"
)

var load = sync.OnceValue(func() error {
	why := C.go_load()
	if why == nil {
		return nil
	}
	defer C.free(unsafe.Pointer(why))
	return fmt.Errorf("%w: %s", ErrNoLibrary, C.GoString(why))
})

// status runs a call that returns 0, an errno, its negation, or -1 with errno set.
func status(call func() (C.int, error)) error {
	for {
		rc, err := call()
		switch {
		case rc == 0:
			return nil
		case rc != -1:
			err = syscall.Errno(max(rc, -rc))
		case err == nil:
			err = syscall.EOPNOTSUPP
		}
		if !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// create runs a call that returns a C object or NULL, and gives the object as handle H.
func create[H, O any](call func() (*O, error)) (*H, error) {
	var object *O
	err := status(func() (rc C.int, err error) {
		if object, err = call(); object == nil {
			rc = -1
		}
		return rc, err
	})
	return (*H)(unsafe.Pointer(object)), err
}

func (d *Device) c() *C.struct_ibv_device   { return (*C.struct_ibv_device)(unsafe.Pointer(d)) }
func (c *Context) c() *C.struct_ibv_context { return (*C.struct_ibv_context)(unsafe.Pointer(c)) }
func (pd *PD) c() *C.struct_ibv_pd          { return (*C.struct_ibv_pd)(unsafe.Pointer(pd)) }
func (mr *MR) c() *C.struct_ibv_mr          { return (*C.struct_ibv_mr)(unsafe.Pointer(mr)) }
func (mw *MW) c() *C.struct_ibv_mw          { return (*C.struct_ibv_mw)(unsafe.Pointer(mw)) }
func (ah *AH) c() *C.struct_ibv_ah          { return (*C.struct_ibv_ah)(unsafe.Pointer(ah)) }
func (cq *CQ) c() *C.struct_ibv_cq          { return (*C.struct_ibv_cq)(unsafe.Pointer(cq)) }
func (srq *SRQ) c() *C.struct_ibv_srq       { return (*C.struct_ibv_srq)(unsafe.Pointer(srq)) }
func (qp *QP) c() *C.struct_ibv_qp          { return (*C.struct_ibv_qp)(unsafe.Pointer(qp)) }

func (ch *CompChannel) c() *C.struct_ibv_comp_channel {
	return (*C.struct_ibv_comp_channel)(unsafe.Pointer(ch))
}

// roomy holds a struct that a newer verbs.h may declare longer than Go does.
type roomy[T any] struct {
	value T
	_     [256]byte
}

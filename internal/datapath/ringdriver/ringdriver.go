// Package ringdriver names the instances of the driver seam, and holds what the
// vendor packages share.
//
// Unlike its parent it sits above package ibv, which it imports. Only the vendor
// packages and tests may import it.
package ringdriver

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
)

// The seam's types for ibv's completions.
type (
	Driver   = datapath.Driver[ibv.WC]
	Device   = datapath.Device[ibv.WC]
	CQ       = datapath.CQ[ibv.WC]
	QPConfig = datapath.QPConfig[ibv.WC]
)

// Export makes the opaque value that a vendor package offers as its Driver.
func Export(d Driver) ibv.Driver { return ibv.Driver(datapath.Wrap(d)) }

// Op is the operation of a request.
func Op(r datapath.Request) ibv.Op { return ibv.Op(r.Op()) }

// AddressOf is the inside of a handle that is not nil.
func AddressOf(ah *ibv.AH) *datapath.Address { return (*datapath.Address)(unsafe.Pointer(ah)) }

// PosterOf is [datapath.InsideOf] with no call, for a QP that is not nil.
func PosterOf(qp *ibv.QP) *datapath.Poster {
	return (*datapath.Poster)(unsafe.Add(unsafe.Pointer(qp), posterOffset))
}

var posterOffset = func(qp *ibv.QP) uintptr {
	return uintptr(unsafe.Pointer(datapath.InsideOf(qp))) - uintptr(unsafe.Pointer(qp))
}(new(ibv.QP))

// Invalidf is the error of a verb that was given a bad argument.
func Invalidf(verb, format string, args ...any) error {
	return &ibv.Error{Verb: verb, Err: fmt.Errorf("%w: %s", os.ErrInvalid, fmt.Sprintf(format, args...))}
}

// Unsupportedf is the error of a verb that the adapter lacks.
func Unsupportedf(verb, format string, args ...any) error {
	return &ibv.Error{Verb: verb, Err: fmt.Errorf("%w: %s", errors.ErrUnsupported, fmt.Sprintf(format, args...))}
}

// CopyInline copies an inline payload. The race detector learns that it comes
// before the request's completion.
func CopyInline(to unsafe.Pointer, payload []byte) {
	copy(unsafe.Slice((*byte)(to), len(payload)), payload)
	datapath.Posting()
}

// BadCompletion is Poll's error for a CQE that makes no sense.
func BadCompletion(format string, args ...any) error {
	return &ibv.Error{Verb: "poll", Err: fmt.Errorf("%w: %w", ibv.ErrBadCompletion, fmt.Errorf(format, args...))}
}

// CountFailure enters a failed completion of a QP in its queue's statistics.
func CountFailure(wc *ibv.WC) {
	if wc.QP == nil { // a driver's own tests have none
		return
	}
	if qp := datapath.InsideOf(wc.QP); wc.Op.IsRecv() {
		qp.Recvs.CountFailure()
	} else {
		qp.Queue.CountFailure()
	}
}

// Succeed is [datapath.WC.Succeed] for ibv's types.
func Succeed(wc *ibv.WC, qp *ibv.QP, id uint64, op ibv.Op, length uint32) {
	(*datapath.WC)(unsafe.Pointer(wc)).Succeed(unsafe.Pointer(qp), id, datapath.Op(op), length)
}

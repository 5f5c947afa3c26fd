// Package direct names the instances of the driver seam, and holds what the
// vendor packages share.
package direct

import (
	"fmt"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/driver"
)

// The seam's types for ibv's completions and requests.
type (
	Driver   = driver.Driver[ibv.WC, ibv.SendWR, ibv.RecvWR, cgo.QPAttr]
	Device   = driver.Device[ibv.WC, ibv.SendWR, ibv.RecvWR, cgo.QPAttr]
	CQ       = driver.CQ[ibv.WC]
	QP       = driver.QP[ibv.SendWR, ibv.RecvWR, cgo.QPAttr]
	QPConfig = driver.QPConfig[ibv.WC, ibv.RecvWR]
	SRQ      = driver.SRQ[ibv.RecvWR]
	Lessor   = driver.Lessor[ibv.WC]
)

// Export makes the opaque value that a vendor package offers as its Driver.
func Export(d Driver) ibv.Driver { return ibv.Driver(driver.Wrap(d)) }

// Inside shows a buffer's region, address and key.
func Inside(b ibv.Buffer) driver.Buffer { return driver.Buffer(b) }

// CopyInline is copy for an inline payload. The race detector learns that it
// comes before the request's completion.
func CopyInline(to, payload []byte) int {
	n := copy(to, payload)
	driver.Posting()
	return n
}

// BadCompletion is Poll's error for a CQE that makes no sense.
func BadCompletion(format string, args ...any) error {
	return &ibv.Error{Verb: "poll", Err: fmt.Errorf("%w: %w", ibv.ErrBadCompletion, fmt.Errorf(format, args...))}
}

// Succeed is [driver.Succeed] for ibv's types.
func Succeed(wc *ibv.WC, qp *ibv.QP, id uint64, op ibv.Op, length uint32) {
	driver.Succeed(unsafe.Pointer(wc), unsafe.Pointer(qp), id, uint8(op), length)
}

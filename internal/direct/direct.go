// Package direct names the instances of the driver seam, and holds what the
// vendor packages share.
package direct

import (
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

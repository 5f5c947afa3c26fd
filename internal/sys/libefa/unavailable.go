//go:build !linux || !cgo || !(amd64 || arm64) || nordma

package libefa

import (
	"errors"

	"github.com/goibv/goibv/ibv/cgo"
)

// QueryDevice is unavailable in this build.
func QueryDevice(*cgo.Context) (DeviceAttr, error) { return DeviceAttr{}, errors.ErrUnsupported }

// CreateSRD is unavailable in this build.
func CreateSRD(*cgo.PD, cgo.QPInitAttr, Caps) (*cgo.QP, error) { return nil, errors.ErrUnsupported }

// AHNumber is unavailable in this build.
func AHNumber(*cgo.AH) (uint16, error) { return 0, errors.ErrUnsupported }

// RevealsRings is false in this build.
func RevealsRings() bool { return false }

// DescribeCQ is unavailable in this build.
func DescribeCQ(*cgo.CQ) (Ring, error) { return Ring{}, errors.ErrUnsupported }

// DescribeQP is unavailable in this build.
func DescribeQP(*cgo.QP) (send, recv Ring, _ error) { return send, recv, errors.ErrUnsupported }

//go:build linux && cgo && (amd64 || arm64)

package models

import (
	"slices"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/bnxt"
)

// All holds every model, the default first.
var All = slices.Concat[[]*sim.Model](
	bnxt.Models,
)

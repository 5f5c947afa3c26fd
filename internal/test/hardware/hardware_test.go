package hardware

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/bnxtdv"
	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/conformance"
	"github.com/goibv/goibv/internal/test/testenv"
	"github.com/goibv/goibv/mlx5dv"
	"github.com/goibv/goibv/mthcadv"
	"github.com/goibv/goibv/rxedv"
)

var drivers = []ibv.Driver{mlx5dv.Driver, bnxtdv.Driver, mthcadv.Driver, rxedv.Driver, efadv.Driver}

// report prints a line of the summary that ci/test-hardware makes.
func report(name, format string, args ...any) {
	fmt.Printf("=== REPORT %s: %s\n", name, fmt.Sprintf(format, args...))
}

func TestHardware(t *testing.T) {
	name := testenv.Device(t)
	dev, err := ibv.Open(name, ibv.Direct(drivers...))
	require.NoError(t, err)
	attr, path := dev.Attr(), dev.DataPath()
	report("device", "%s, vendor %#x, part %#x, firmware %s", name, attr.VendorID, attr.PartID, attr.Firmware)
	for num := 1; num <= attr.Ports; num++ {
		port, err := dev.Port(num)
		require.NoError(t, err)
		report(fmt.Sprint("port ", num), "%v, %v, MTU %v, %g Gbit/s", port.State, port.LinkLayer, port.MTU, float64(port.Rate)/1e9)
	}
	_, notEFA := efadv.QueryCapabilities(dev)
	require.NoError(t, dev.Close())

	target := conformance.Target{Device: name, Path: "cgo", Probe: true, IWARP: dev.Info().IWARP, EFA: notEFA == nil}
	if path.Name == rxedv.Driver.String() {
		target.Faults = conformance.SoftRoCE(name).Faults
	}
	t.Run("cgo", func(t *testing.T) { conformance.Run(t, target) })
	if !path.Direct {
		report("direct path", "not run: %s", path.Reason)
		return
	}
	target.Options, target.Path = []ibv.Option{ibv.RequireDirect(drivers...)}, path.Name
	t.Run(path.Name, func(t *testing.T) { conformance.Run(t, target) })
	target.SingleOwner = true
	t.Run(path.Name+"-owner", func(t *testing.T) { conformance.Run(t, target) })
}

package ibv

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/cgodriver"
	"github.com/goibv/goibv/internal/sys/mmio"
)

// Driver is a pure-Go data path for one adapter family, such as mlx5dv.Driver.
type Driver datapath.Handle[WC]

func (d Driver) inside() datapath.Driver[WC] { return datapath.Unwrap(datapath.Handle[WC](d)) }

// String is the driver's package name.
func (d Driver) String() string {
	if d.inside() == nil {
		return "none"
	}
	return d.inside().Name()
}

// An Option changes how [Open] opens a device.
type Option func(*options)

type options struct {
	drivers  []Driver
	required bool
}

// Direct offers drivers to [Open]. The first that fits the adapter serves its
// queues. If none does, libibverbs serves them, and [Device.DataPath] says why.
func Direct(drivers ...Driver) Option {
	return func(o *options) { o.drivers = append(o.drivers, drivers...) }
}

// RequireDirect is [Direct], but Open fails with [ErrNoDirectPath] if no driver fits.
func RequireDirect(drivers ...Driver) Option {
	return func(o *options) { o.drivers, o.required = append(o.drivers, drivers...), true }
}

// DataPath says who posts and polls.
type DataPath struct {
	// Name is "cgo" for libibverbs, or else the driver's package name.
	Name   string
	Direct bool
	// Reason says why the path is not direct.
	Reason string
}

type seamDevice = datapath.Device[WC]

// queueMaker is one of a device's data paths.
type queueMaker struct {
	DataPath
	seamDevice
	noReset error // why its QPs cannot be reset, or nil

	mu      sync.Mutex
	channel *Channel // of the CQs that name none; made on first use
}

// DataPath is the path of the device's queues, unless they ask for ForceCgo.
func (d *Device) DataPath() DataPath { return orZero(orZero(d).preferred).DataPath }

func (d *Device) maker(forceCgo bool) *queueMaker {
	if forceCgo {
		return d.fallback
	}
	return d.preferred
}

// choosePath attaches the first driver that fits.
func (d *Device) choosePath(ctx datapath.Context, o options) error {
	faults := providerqueue.FaultsAt(ctx.VendorID, sysfsText(ctx.NodeSysfs+"/abi_version"))
	d.flushesOnce, d.ignoresIOVA = faults.SoftIWARP || faults.EFA, faults.SoftIWARP
	d.numbersSenders = faults.EFA
	if d.info.IWARP { // siw ignores the move, and leaves the connection up
		faults.Reset = providerqueue.ErrOneUse
	}
	d.fallback = &queueMaker{DataPath: DataPath{Name: "cgo"}, seamDevice: cgodriver.Attach[WC](d.verbs, faults), noReset: faults.Reset}
	d.preferred = d.fallback
	direct, why := attach(ctx, o.drivers)
	switch {
	case direct != nil:
		d.preferred, d.fallback.Reason = direct, "ForceCgo was set"
		if faults.EFA {
			direct.noReset = faults.Reset
		}
	case o.required:
		return fmt.Errorf("%w: %w", ErrNoDirectPath, why)
	default:
		d.fallback.Reason = why.Error()
	}
	return nil
}

func attach(ctx datapath.Context, drivers []Driver) (*queueMaker, error) {
	switch {
	case len(drivers) == 0:
		return nil, errors.New("no driver was offered")
	case !mmio.Supported:
		return nil, errors.New("the drivers do not run on " + runtime.GOARCH)
	}
	var (
		names   []string
		refusal error
	)
	for _, d := range drivers {
		names = append(names, d.String())
		if d.inside() == nil {
			continue
		}
		dev, err := d.inside().Attach(ctx)
		if err == nil {
			return &queueMaker{DataPath: DataPath{Name: d.String(), Direct: true}, seamDevice: dev}, nil
		}
		if !errors.Is(err, datapath.ErrForeign) {
			refusal = fmt.Errorf("%v: %w", d, err)
		}
	}
	return nil, firstError(refusal, fmt.Errorf("the adapter is not one for %s", strings.Join(names, " or ")))
}

// samePath checks that a queue can work with one of the path m.
func (m *queueMaker) samePath(other *queueMaker, what string) error {
	if other == m {
		return nil
	}
	return &Error{
		Err:  invalidf("%s is on the %s path, not on %s", what, other.Name, m.Name),
		Hint: "set ForceCgo on all of them or on none",
	}
}

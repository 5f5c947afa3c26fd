package ibv

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/devfile"
)

// Device is an open adapter (struct ibv_context).
type Device struct {
	node
	vendorDevice //nolint:unused // reached by datapath.InsideOf
	verbs        *cgo.Context
	info         DeviceInfo
	attr         DeviceAttr
	rates        rateLimits
	sysfs        location

	preferred, fallback *queueMaker

	tree   sync.Mutex // guards the links between all of the device's nodes
	unused sync.Cond  // a closing node's last user has left
	tags   atomic.Uint64
	lost   atomic.Bool
	// noLastWQE reports that the latest wait for EventLastWQE was in vain.
	noLastWQE atomic.Bool
	// flushesOnce says that the device never completes what is posted to a stopped QP.
	flushesOnce bool
	// ignoresIOVA says that the device knows a region only by its own address.
	ignoresIOVA bool
	// numbersSenders says that a completion names its sender by the number of an address handle.
	numbersSenders bool
	events         dispatcher
}

// openDevices keeps every open device, and so all its objects, from the collector.
// The adapter may use their memory until Close, and a collected pin is a panic.
var openDevices sync.Map

// Open opens the named device (ibv_open_device). An empty name means the first
// device with an active port, or else the first that can be opened.
func Open(name string, opts ...Option) (*Device, error) {
	var o options
	for _, opt := range opts {
		if opt == nil {
			return nil, &Error{Verb: "open", Object: name, Err: invalidf("an option is nil")}
		}
		opt(&o)
	}
	var dev *Device
	err := withDevices("open", func(devices []*cgo.Device) (err error) {
		if name == "" {
			dev, err = openAny(devices, o)
			return err
		}
		var names []string
		for _, d := range devices {
			now := locate(d).name()
			if now == name {
				dev, err = open(d, o)
				return err
			}
			names = append(names, now)
		}
		return &Error{Verb: "open", Object: name, Err: ErrNoDevice, Hint: "this host has " + strings.Join(names, ", ")}
	})
	return dev, err
}

func openAny(devices []*cgo.Device, o options) (*Device, error) {
	var (
		inactive *cgo.Device
		failure  error
	)
	for _, d := range devices {
		dev, err := open(d, o)
		if err != nil {
			failure = firstError(failure, err)
			continue
		}
		if _, active := dev.firstActivePort(); active {
			return dev, nil
		}
		if err := dev.Close(); err != nil {
			return nil, err
		}
		if inactive == nil {
			inactive = d
		}
	}
	if inactive == nil {
		return nil, failure
	}
	return open(inactive, o)
}

func open(from *cgo.Device, o options) (*Device, error) {
	d := &Device{info: describe(from), sysfs: locate(from)}
	if err := devfile.Usable(); err != nil && d.info.Simulated {
		return nil, &Error{Verb: "open", Object: d.info.Name, Err: err}
	}
	d.dev, d.kind, d.name, d.destroy = d, kindDevice, d.info.Name, d.release
	d.unused.L, *datapath.InsideOf(d) = &d.tree, vendorObject{&d.node}
	d.events.alive, d.events.lose = context.WithCancel(context.Background())
	var err error
	if d.verbs, err = from.Open(); err != nil {
		return nil, refusedOpen(d.info, err)
	}
	if err := d.start(o); err != nil {
		return nil, errors.Join(d.fail("open", err), d.release())
	}
	openDevices.Store(d, struct{}{})
	return d, nil
}

func (d *Device) start(o options) error {
	attr, err := d.verbs.QueryDevice()
	if err != nil {
		return fmt.Errorf("query device: %w", err)
	}
	d.attr = deviceAttr(&attr, d.verbs.NumCompVectors())
	d.rates = rateLimits{attr.MinRateLimit, attr.MaxRateLimit, attr.RateLimitQPTypes}
	dir, _ := d.sysfs.dir()
	err = d.choosePath(datapath.Context{
		Verbs: unsafe.Pointer(d.verbs), Name: d.name, Node: d.info.Node, NodeSysfs: d.sysfs.nodeDir, Sysfs: dir,
		VendorID: attr.VendorID, VendorPart: attr.VendorPartID,
	}, o)
	if err != nil {
		return err
	}
	return d.startEvents()
}

// abandon lets a lost device's objects be freed. No event may name one after that,
// so it first waits for the readers, which the loss has stopped.
func (d *Device) abandon() {
	d.events.reading.Lock()
	defer d.events.reading.Unlock()
	d.verbs.Abandon()
}

// release undoes as much of open as was done.
func (d *Device) release() error {
	defer openDevices.Delete(d)
	err := d.events.stop()
	if d.preferred != nil {
		err = errors.Join(err, gone(d.preferred.Close()))
	}
	return errors.Join(err, gone(d.verbs.Close()))
}

// Close closes everything that was made from the device, and then the device
// (ibv_close_device). Calls that wait on any of it return [os.ErrClosed].
func (d *Device) Close() error { return orZero(d).close() }

// String names the object as errors do.
func (d *Device) String() string { return orZero(d).name }

// Name is the device's present name, such as mlx5_0 (ibv_get_device_name). Errors,
// and a device that is closed or lost, keep the name that it was opened under.
func (d *Device) Name() string { return d.Info().Name }

// Info is the device's entry in [Devices].
func (d *Device) Info() DeviceInfo {
	d = orZero(d)
	info := d.info
	if d.use() == nil {
		defer d.done()
		info.Name = d.sysfs.name()
	}
	return info
}

// Attr gives the device's limits and abilities (ibv_query_device_ex).
func (d *Device) Attr() DeviceAttr { return orZero(d).attr }

// Handle is the struct ibv_context, for C code. It is valid until Close.
// Leave its asynchronous events to this package.
func (d *Device) Handle() unsafe.Pointer { return unsafe.Pointer(orZero(d).verbs) }

// ReadClock gives the time in the ticks of [DeviceClock] (ibv_query_rt_values_ex).
func (d *Device) ReadClock() (ticks uint64, err error) {
	d = orZero(d)
	err = d.do("read clock", func() error {
		ticks, err = d.verbs.QueryClock()
		return err
	})
	return ticks, err
}

func (d *Device) newTag() datapath.Tag { return datapath.Tag(d.tags.Add(1)) }

// probeLoss reports whether the device is lost. A removed device answers every
// command with EIO, and may do so before its event has been read.
func (d *Device) probeLoss() bool {
	if d.lost.Load() {
		return true
	}
	if _, err := d.verbs.QueryPort(1); errors.Is(err, syscall.EIO) {
		d.markLost()
	}
	return d.lost.Load()
}

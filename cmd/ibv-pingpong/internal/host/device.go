// Package host finds and opens this host's devices, and asks the operating system
// what a run depends on. Of the tool it imports only config.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"

	"github.com/goibv/goibv/bnxtdv"
	"github.com/goibv/goibv/cmd/ibv-pingpong/internal/config"
	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/mlx5dv"
	"github.com/goibv/goibv/mthcadv"
	"github.com/goibv/goibv/rxedv"
)

var drivers = []ibv.Driver{mlx5dv.Driver, bnxtdv.Driver, mthcadv.Driver, rxedv.Driver, efadv.Driver}

// Open opens a device on a data path.
func Open(name string, path config.DataPath) (*ibv.Device, error) {
	switch path {
	case config.CgoPath:
		return ibv.Open(name)
	case config.DirectPath:
		return ibv.Open(name, ibv.RequireDirect(drivers...))
	}
	return ibv.Open(name, ibv.Direct(drivers...))
}

// Choose opens the device that the settings name. If an interface, an address or --ipv6
// narrows the choice of a port or a GID, it puts that choice in them.
func Choose(root fs.FS, o *config.Settings) (*ibv.Device, error) {
	name, path, err := Find(root, o.Device)
	if err != nil {
		return nil, err
	}
	dev, err := Open(name, o.Path)
	if err != nil {
		return nil, err
	}
	o.IBPort = cmp.Or(o.IBPort, path.Port)
	if o.GIDIndex < 0 && !o.QueueCM && (path.GID != ibv.GIDChoice{} || o.IPv6GID) {
		if o.GIDIndex, err = narrowGID(dev, o, path.GID); err != nil {
			return nil, errors.Join(err, dev.Close())
		}
	}
	return dev, nil
}

func narrowGID(dev *ibv.Device, o *config.Settings, named ibv.GIDChoice) (index int, err error) {
	port, err := dev.Port(o.IBPort)
	if err != nil || port.LinkLayer != ibv.Ethernet {
		return -1, err
	}
	var netDev string
	if named != (ibv.GIDChoice{}) {
		source, err := dev.SourceGID(ibv.PathConfig{Port: port.Num, GID: named})
		if netDev = source.NetDev; err != nil || !o.IPv6GID {
			return source.Index, err
		}
	}
	entries, err := dev.GIDs(port.Num)
	if err != nil {
		return -1, err
	}
	entry, found := chooseIPv6(entries, netDev)
	if !found {
		return -1, fmt.Errorf("%s has no such GID: give %s an address (see --list)", dev.Name(), cmp.Or(netDev, port.NetDev))
	}
	return entry.Index, nil
}

// Address is an IP address of a port, by which the connection manager can reach it.
func Address(dev *ibv.Device, port ibv.PortAttr) (netip.Addr, error) {
	var ips []netip.Addr
	if !dev.Info().IWARP && port.LinkLayer == ibv.Ethernet {
		if entry, err := dev.SourceGID(ibv.PathConfig{Port: port.Num}); err == nil {
			ips = append(ips, entry.GID.Addr())
		}
	} else if netDev, err := net.InterfaceByName(port.NetDev); err == nil {
		addrs, _ := netDev.Addrs() // a failure leaves none
		for _, addr := range addrs {
			prefix, _ := netip.ParsePrefix(addr.String())
			ips = append(ips, prefix.Addr())
		}
	}
	for _, ip := range ips {
		if ip.Unmap().IsGlobalUnicast() {
			return ip.Unmap(), nil
		}
	}
	return netip.Addr{}, fmt.Errorf("%s port %d has no IP address that is known here: give it one, or name one with --bind_source_ip", dev.Name(), port.Num)
}

// Label names a device for people.
func Label(info ibv.DeviceInfo) string {
	if info.Simulated {
		return info.Name + " (simulated)"
	}
	return info.Name
}

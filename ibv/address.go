package ibv

import (
	"cmp"
	"unsafe"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
)

// PathConfig says how packets leave this host. The zero value suits most networks.
type PathConfig struct {
	// Port is the local port. 0 means the first active one.
	Port int
	// GID is the source address. On InfiniBand, naming one makes packets carry a GRH.
	GID GIDChoice
	// TrafficClass is the IP header's DSCP and ECN byte on RoCE v2.
	TrafficClass uint8
	// ServiceLevel is from 0 to 15.
	ServiceLevel uint8
	// HopLimit defaults to 64. On RoCE v2 the kernel takes the route's instead.
	HopLimit uint8
	// FlowLabel has 20 bits. RoCE v2 derives the UDP source port from it.
	FlowLabel uint32
}

func (p PathConfig) check() error {
	return firstError(fits("ServiceLevel", p.ServiceLevel, 4), fits("FlowLabel", p.FlowLabel, 20))
}

// Address is a remote port and the way to it (struct ibv_ah_attr). RoCE needs
// the GID and InfiniBand the LID. There a GRH is sent only where it is needed:
// for another subnet, for multicast, or if the port or Path asks for one.
type Address struct {
	GID  GID
	LID  uint16
	Path PathConfig
	// PathBits are the low bits of the source LID.
	PathBits uint8
	// StaticRate limits the rate of sending (enum ibv_rate). 0 is no limit.
	StaticRate uint8
}

// resolve translates a, and gives the source that it chose if there is a GRH.
// A source that is not nil has the address to send from, at whatever index it is now.
func (d *Device) resolve(a Address, source *GIDEntry) (attr cgo.AHAttr, from GIDEntry, err error) {
	if err := firstError(a.Path.check(), fits("PathBits", a.PathBits, 7)); err != nil {
		return attr, from, err
	}
	port, err := d.port(a.Path.Port)
	switch {
	case err != nil:
		return attr, from, err
	case port.NeedsGRH && a.GID == GID{}:
		return attr, from, invalidf("the peer has no GID, and %v port %d needs one", port.LinkLayer, port.Num)
	case port.LinkLayer == InfiniBand && a.LID == 0:
		return attr, from, &Error{Err: invalidf("the peer has no LID, and port %d is InfiniBand", port.Num), Hint: "is a subnet manager running?"}
	}
	attr = cgo.AHAttr{DLID: a.LID, SL: a.Path.ServiceLevel, SrcPathBits: a.PathBits, StaticRate: a.StaticRate, Port: uint8(port.Num)}
	if a.GID == (GID{}) {
		return attr, from, nil
	}
	if source != nil {
		from, err = d.findGID(*source)
	} else {
		from, err = d.sourceGID(port.Num, a.Path.GID, a.GID)
	}
	if err != nil {
		return attr, from, err
	}
	if !port.NeedsGRH && a.Path.GID == (GIDChoice{}) && [8]byte(from.GID[:]) == [8]byte(a.GID[:]) {
		return attr, GIDEntry{}, nil
	}
	if from.Type == GIDRoCEv2 && from.GID.Addr().Is4() != a.GID.Addr().Is4() {
		return attr, from, &Error{
			Err:  invalidf("GID %v (index %d) cannot reach %v: one is IPv4 and the other is not", from.GID, from.Index, a.GID),
			Hint: "choose GIDs of one family on both sides",
		}
	}
	attr.IsGlobal, attr.DGID, attr.SGIDIndex = true, a.GID, uint8(from.Index)
	attr.FlowLabel, attr.TrafficClass, attr.HopLimit = a.Path.FlowLabel, a.Path.TrafficClass, cmp.Or(a.Path.HopLimit, 64)
	return attr, from, nil
}

func addressOf(attr cgo.AHAttr) Address {
	a := Address{
		LID: attr.DLID, PathBits: attr.SrcPathBits, StaticRate: attr.StaticRate,
		Path: PathConfig{Port: int(attr.Port), ServiceLevel: attr.SL},
	}
	if attr.IsGlobal {
		a.GID, a.Path.GID = attr.DGID, GIDIndex(int(attr.SGIDIndex))
		a.Path.TrafficClass, a.Path.HopLimit, a.Path.FlowLabel = attr.TrafficClass, attr.HopLimit, attr.FlowLabel
	}
	return a
}

// AH is an address handle, which a UD QP sends to (struct ibv_ah).
type AH struct {
	inside datapath.Address
	node
	gid GID
}

// CreateAH makes an address handle (ibv_create_ah). [WC.ReplyAddress] gives the
// address of a datagram's sender, and [Endpoint.Address] that of a peer's QP.
func (pd *PD) CreateAH(addr Address) (*AH, error) {
	pd = orZero(pd)
	ah := new(AH)
	return made(ah, ah.create(kindAH, func() error { return pd.buildAH(ah, addr) }, func() error { return pd.destroyAH(ah) }, &pd.node))
}

func (pd *PD) buildAH(ah *AH, addr Address) error {
	attr, from, err := pd.dev.resolve(addr, nil)
	if err != nil {
		return err
	}
	verbs, err := pd.verbs.CreateAH(attr)
	if err != nil {
		return unreachable(err, from, addr.GID)
	}
	ah.inside.Verbs = unsafe.Pointer(verbs)
	if err := pd.dev.preferred.Resolve(&ah.inside); err != nil {
		return firstError(err, verbs.Destroy())
	}
	ah.inside.Domain.Store(pd.tag)
	if ah.gid = addr.GID; pd.dev.numbersSenders {
		pd.senders.add(ah)
	}
	return nil
}

func (pd *PD) destroyAH(ah *AH) error {
	pd.senders.remove(ah)
	return pd.retire(&ah.inside.Domain, ah.verbs().Destroy)
}

func (ah *AH) verbs() *cgo.AH { return (*cgo.AH)(ah.Handle()) }

// Handle is the struct ibv_ah, for C code. It is valid until Close.
func (ah *AH) Handle() unsafe.Pointer { return orZero(ah).inside.Verbs }

// Close is ibv_destroy_ah. The sends that use the handle must have completed.
func (ah *AH) Close() error { return orZero(ah).close() }

// String names the object as errors do.
func (ah *AH) String() string { return orZero(ah).name }

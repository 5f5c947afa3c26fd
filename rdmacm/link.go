package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/sys/librdmacm"
)

// The most private data that each step of the handshake carries, in bytes. The
// other side always gets that many, padded with zeros.
const (
	MaxDialData   = 56
	MaxAcceptData = 196
	MaxRejectData = 148
)

// ConnConfig describes one side of a connection (struct rdma_conn_param). The
// read depth comes from the QP, and both sides take the smaller.
type ConnConfig struct {
	// PrivateData goes to the peer: at most [MaxDialData] or [MaxAcceptData] bytes.
	PrivateData []byte
	// Retry governs the local QP, as in [ibv.QP.Connect]. Its counts are offered
	// to the peer too, and librdmacm's own QPs adopt them.
	Retry ibv.ConnectConfig
	// MTU caps the route's. The handshake cannot tell the peer, so both sides must
	// set the same. iWARP ignores it and Retry, for TCP sees to both.
	MTU ibv.MTU
}

// link is what a route, a request and a connection have in common.
type link struct {
	id      *id
	binding librdmacm.Binding
	path    ibv.PathConfig
}

func (l *link) fail(verb string, err error) error {
	if err == nil || l.id == nil {
		return failure(verb, "", err)
	}
	return failure(verb, addrPort(l.binding.Remote).String(), err)
}

// offer is the part of a route or a request that can be taken up once.
type offer struct {
	taken     atomic.Bool
	connected atomic.Bool
}

// take checks the arguments of a handshake, and then spends the offer.
func (o *offer) take(ctx context.Context, l *link, qp *ibv.QP, cfg ConnConfig, maxData int) (attr ibv.QPAttr, err error) {
	if err := usable(ctx, l.id); err != nil {
		return attr, err
	}
	attr, err = cfg.Retry.Attr()
	attr.MTU = cfg.MTU
	if err = cmp.Or(err, checkData(cfg.PrivateData, maxData), checkMTU(cfg.MTU)); err != nil {
		return attr, err
	}
	// If ctx has ended, the handshake's first step says so.
	if err = quickTurns.take(ctx, func() error { return l.checkQP(qp) }); err != nil && errors.Is(err, ctx.Err()) {
		err = l.checkPlace(qp)
	}
	if err == nil && o.taken.Swap(true) {
		err = errClosed
	}
	return attr, err
}

// close ends the offer or its handshake, but not the connection that came of it.
func (o *offer) close(l *link) error {
	if l.id == nil {
		return l.fail("close", errZero)
	}
	o.taken.Store(true)
	if o.connected.Swap(true) {
		return l.fail("close", errClosed)
	}
	return l.fail("close", l.id.close())
}

// settle ends a handshake whose outcome was err.
func (o *offer) settle(ctx context.Context, l *link, verb string, qp *ibv.QP, data []byte, err error) (*Conn, error) {
	if err == nil && o.connected.Swap(true) {
		err = errClosed
	}
	if err != nil {
		stop(qp)
		l.id.abandon(ctx)
		return nil, l.fail(verb, err)
	}
	return newConn(*l, qp, data), nil
}

// stop flushes a QP. That fails only if it is closed, reset or lost, and so stopped already.
func stop(qp *ibv.QP) { _ = qp.Modify(ibv.QPAttr{State: ibv.StateError}, ibv.AttrState) }

func checkData(data []byte, limit int) error {
	if len(data) > limit {
		return fmt.Errorf("%w: the private data has %d bytes, and the most is %d", ibv.ErrLimit, len(data), limit)
	}
	return nil
}

func checkMTU(mtu ibv.MTU) error {
	if mtu != 0 && (mtu < ibv.MTU256 || mtu > ibv.MTU4096 || mtu&(mtu-1) != 0) {
		return invalidf("MTU is %d, not 256, 512, 1024, 2048 or 4096", mtu)
	}
	return nil
}

func checkPath(path ibv.PathConfig) error {
	if path.Port < 0 || path.ServiceLevel >= 1<<4 || path.FlowLabel >= 1<<20 {
		return invalidf("the path has Port %d, ServiceLevel %d (at most 15) and FlowLabel %#x (at most 20 bits)",
			path.Port, path.ServiceLevel, path.FlowLabel)
	}
	return nil
}

func (l *link) checkPlace(qp *ibv.QP) error {
	switch {
	case qp == nil || qp.PD() == nil:
		return invalidf("the QP is nil or the zero value")
	case qp.Config().Transport != ibv.RC:
		return invalidf("the QP is %v, not RC", qp.Config().Transport)
	case qp.PD().Device().Info().Node != l.binding.Node:
		return invalidf("the QP is on %s, and the peer is reached through %s", qp.PD().Device().Name(), l.binding.DeviceName())
	}
	return nil
}

func (l *link) checkQP(qp *ibv.QP) error {
	if err := l.checkPlace(qp); err != nil {
		return err
	}
	switch attr, err := qp.Query(); {
	case errors.Is(err, errors.ErrUnsupported):
		// mana has no query_qp. There the first move refuses a QP in another state.
	case err != nil:
		return err
	case attr.State != ibv.StateInit:
		return hinted(fmt.Errorf("%w: it is %v, not INIT", ibv.ErrState, attr.State), "Reset it first, or on iWARP make a new one")
	}
	return nil
}

// param describes a QP, with attr's depths and counts, to the peer.
func param(qp *ibv.QP, attr ibv.QPAttr, data []byte) librdmacm.Param {
	return librdmacm.Param{
		PrivateData: data, QPN: qp.Num(), SRQ: qp.Config().SRQ != nil,
		ReadDepth: uint8(attr.ReadDepth), PeerReadDepth: uint8(attr.PeerReadDepth),
		Retries: attr.Retries, RNRRetries: attr.RNRRetries,
	}
}

// The attributes of each move. The kernel's masks are not used, for they may
// name an alternate path, and their access flags some that libibverbs lacks.
var moves = []struct {
	state ibv.QPState
	mask  ibv.QPMask
}{
	{ibv.StateInit, ibv.AttrAccess | ibv.AttrPKeyIndex | ibv.AttrPort},
	{ibv.StateRTR, ibv.AttrAddress | ibv.AttrMTU | ibv.AttrPeerQPN | ibv.AttrRecvPSN | ibv.AttrPeerReadDepth | ibv.AttrRNRTimer},
	{ibv.StateRTS, ibv.AttrSendPSN | ibv.AttrTimeout | ibv.AttrRetries | ibv.AttrRNRRetries | ibv.AttrReadDepth},
}

// ready takes the QP to RTS with what the handshake has settled (rdma_init_qp_attr).
// attr comes with the settings of ConnConfig, and leaves complete.
func (l *link) ready(raw librdmacm.ID, qp *ibv.QP, attr *ibv.QPAttr) error {
	var settled [ibv.StateRTS + 1]cgo.QPAttr
	for _, move := range moves {
		var err error
		if settled[move.state], _, err = raw.QPAttr(cgo.QPState(move.state)); err != nil {
			return withdrawn(err)
		}
	}
	init, rtr, rts := &settled[ibv.StateInit], &settled[ibv.StateRTR], &settled[ibv.StateRTS]
	cfg := qp.Config()
	attr.Access, attr.PKeyIndex, attr.Port = ibv.Access(init.AccessFlags)&ibv.AccessRemote, int(init.PKeyIndex), int(init.Port)
	attr.MTU, attr.PeerQPN, attr.RecvPSN, attr.SendPSN = pathMTU(rtr.PathMTU, attr.MTU), rtr.DestQPN, rtr.RQPSN&psnMask, rts.SQPSN&psnMask
	attr.ReadDepth, attr.PeerReadDepth = min(cfg.ReadDepth, int(rts.MaxRdAtomic)), min(cfg.ReadDepth, int(rtr.MaxDestRdAtomic))
	port, err := qp.PD().Device().Port(attr.Port)
	switch {
	case err != nil:
		return err
	case cfg.MTU != 0 && cfg.MTU < attr.MTU:
		return hinted(invalidf("the QP's MTU is %d, and the route's is %d", cfg.MTU, attr.MTU), hintMTU)
	case port.LinkLayer == ibv.Ethernet && port.MTU < attr.MTU:
		// On RoCE the dialler takes its own interface's MTU, and no kernel compares the two.
		return hinted(fmt.Errorf("%w: the dialler's MTU is %d, and this port's is %d", syscall.EMSGSIZE, attr.MTU, port.MTU), hintMTU)
	}
	if attr.Address, err = address(qp.PD().Device(), rtr.AH, l.path); err != nil {
		return err
	}
	if err := adoptECE(raw, qp); err != nil {
		return err
	}
	for _, move := range moves {
		attr.State = move.state
		if err := qp.Modify(*attr, ibv.AttrState|move.mask); err != nil {
			return err
		}
	}
	return nil
}

const (
	psnMask = 1<<24 - 1
	hintMTU = "set ConnConfig.MTU on both sides, or give both interfaces the same MTU"
)

// pathMTU is a route's MTU, capped by most unless that is 0. Omni-Path's routes have
// codes for 8 and 10 KiB too, and hfi1 takes both for 8, as the peer's QP will.
func pathMTU(code uint32, most ibv.MTU) ibv.MTU {
	const omniPath = 6
	mtu := ibv.MTU256 / 2 << min(code, omniPath)
	return min(mtu, cmp.Or(most, mtu))
}

// established tells a QP that the iWARP handshake has taken it to RTS.
func established(qp *ibv.QP) error { return qp.Modify(ibv.QPAttr{State: ibv.StateRTS}, ibv.AttrState) }

// allows reports whether a choice has room for the connection's own GID.
func allows(dev *ibv.Device, choice ibv.GIDChoice, ah cgo.AHAttr) bool {
	own := ibv.GIDIndex(int(ah.SGIDIndex))
	prefix, err := netip.ParsePrefix(choice.String())
	if err != nil {
		return choice == ibv.GIDChoice{} || choice == own
	}
	source, err := dev.SourceGID(ibv.PathConfig{Port: int(ah.Port), GID: own})
	return err == nil && prefix.Contains(source.GID.Addr())
}

// address lays the caller's path over the kernel's.
func address(dev *ibv.Device, ah cgo.AHAttr, path ibv.PathConfig) (ibv.Address, error) {
	if path.Port != 0 && path.Port != int(ah.Port) || !allows(dev, path.GID, ah) {
		return ibv.Address{}, &ibv.Error{
			Err:  invalidf("the connection uses port %d and GID index %d, which are not the path's", ah.Port, ah.SGIDIndex),
			Hint: "the local IP address decides both, so leave them unset",
		}
	}
	path.Port, path.ServiceLevel = int(ah.Port), cmp.Or(path.ServiceLevel, ah.SL)
	addr := ibv.Address{LID: ah.DLID, PathBits: ah.SrcPathBits, StaticRate: ah.StaticRate}
	if ah.IsGlobal {
		addr.GID, path.GID = ah.DGID, ibv.GIDIndex(int(ah.SGIDIndex))
		path.TrafficClass = cmp.Or(path.TrafficClass, ah.TrafficClass)
		path.HopLimit, path.FlowLabel = cmp.Or(path.HopLimit, ah.HopLimit), cmp.Or(path.FlowLabel, ah.FlowLabel)
	}
	addr.Path = path
	return addr, nil
}

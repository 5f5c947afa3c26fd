package ibv

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/qpstate"
)

// NoRetries is the value of a count in [ConnectConfig] that asks for none.
const NoRetries = -1

// ConnectConfig says how an RC QP deals with a peer that is slow or silent.
type ConnectConfig struct {
	// Timeout is the wait for an acknowledgement before a packet is sent again. It
	// is rounded up to 4.096 µs times a power of two. The default is 67 ms.
	Timeout time.Duration
	// Retries is how often that happens before [StatusRetryExceeded]: at most 7,
	// and 6 by default. Soft-RoCE takes 7 to mean for ever.
	Retries int
	// RNRDelay is how long the peer waits when it finds no receive posted here. It
	// is rounded up, to at most 655 ms. The default is 0.64 ms.
	RNRDelay time.Duration
	// RNRRetries is how often a send waits like that before
	// [StatusRNRRetryExceeded]. The default, 7, means for ever.
	RNRRetries int
}

// timeoutCode is InfiniBand's code for the first acknowledgement timeout of at least d.
func timeoutCode(d time.Duration) (uint8, error) {
	const unit = 4096 * time.Nanosecond
	for code := uint8(1); d >= 0 && code < 32; code++ {
		if unit<<code >= d {
			return code, nil
		}
	}
	return 0, invalidf("Timeout is %v, not from 0 to %v", d, unit<<31)
}

// rnrCode is InfiniBand's code for the first RNR delay of at least d. The delays
// are 1, 2, 3, 4, 6, 8, 12 and so on times 10 µs, and code 0 comes after 31.
func rnrCode(d time.Duration) (uint8, error) {
	const unit = 10 * time.Microsecond
	for code := uint8(1); d >= 0 && code <= 32; code++ {
		delay := unit
		if code > 1 {
			delay = unit * time.Duration(2+code%2) << (code/2 - 1)
		}
		if delay >= d {
			return code % 32, nil
		}
	}
	return 0, invalidf("RNRDelay is %v, not from 0 to %v", d, unit<<16)
}

func retryCount(field string, count, byDefault int) (uint8, error) {
	if count == NoRetries {
		return 0, nil
	}
	return uint8(cmp.Or(count, byDefault)), within(field, count, 7, "the most")
}

// Attr gives the four settings, defaults included, as [QP.Modify] takes them.
func (c ConnectConfig) Attr() (a QPAttr, err error) {
	var errs [4]error
	a.Timeout, errs[0] = timeoutCode(cmp.Or(c.Timeout, 67*time.Millisecond))
	a.RNRTimer, errs[1] = rnrCode(cmp.Or(c.RNRDelay, 640*time.Microsecond))
	a.Retries, errs[2] = retryCount("Retries", c.Retries, 6)
	a.RNRRetries, errs[3] = retryCount("RNRRetries", c.RNRRetries, 7)
	return a, firstError(errs[:]...)
}

// Endpoint describes the QP to a peer. Send it there by any means. Its GID stays
// the same until [QP.Reset], unless the port loses that address before [QP.Connect].
func (qp *QP) Endpoint() (e Endpoint, err error) {
	qp = orZero(qp)
	err = qp.change("describe", func() error {
		if qp.source != nil && (qp.state < StateRTR || qp.cfg.Transport.rule().Peer == 0) {
			if _, err := qp.dev.findGID(*qp.source); errors.Is(err, syscall.EADDRNOTAVAIL) {
				qp.source = nil
			}
		}
		e, _, err = qp.endpoint()
		return err
	})
	return e, err
}

func (qp *QP) endpoint() (Endpoint, PortAttr, error) {
	cfg := &qp.cfg
	port, err := qp.dev.port(qp.currentPort())
	if err != nil {
		return Endpoint{}, port, err
	}
	// The peer accepts packets only from the GID that it was told.
	if qp.source == nil {
		source, err := qp.dev.sourceGID(port.Num, cfg.Path.GID, GID{})
		if err != nil {
			return Endpoint{}, port, err
		}
		qp.source = &source
	}
	return Endpoint{
		Transport: cfg.Transport, QPN: qp.num, PSN: qp.psn, QKey: qp.qkey.Load(), LID: port.LID, GID: qp.source.GID,
		MTU: min(cmp.Or(cfg.MTU, port.MTU), port.MTU), ReadDepth: uint8(cfg.ReadDepth),
	}, port, nil
}

// Connect takes an RC, UC or XRC QP from [StateInit] to [StateRTS], with the peer
// that gave that Endpoint. Both sides take the smaller MTU and read depth. No
// packet is exchanged, so the peer must have connected too before you send. On a
// port that is not active the error matches [syscall.ENETDOWN].
func (qp *QP) Connect(peer Endpoint, cfg ConnectConfig) error {
	qp = orZero(qp)
	return qp.change("connect", func() error {
		attr, err := cfg.Attr()
		if err := firstError(err, peer.check(), qp.checkConnect(peer)); err != nil {
			return err
		}
		local, port, err := qp.endpoint()
		if err != nil {
			return err
		}
		if port.State != PortActive {
			return &Error{
				Err:  fmt.Errorf("port %d is %v: %w", port.Num, port.State, syscall.ENETDOWN),
				Hint: "check the link, and on InfiniBand the subnet manager",
			}
		}
		attr.Address, attr.MTU = peer.Address(qp.cfg.Path), min(local.MTU, cmp.Or(peer.MTU, local.MTU))
		attr.Address.Path.Port = port.Num
		attr.PeerQPN, attr.RecvPSN, attr.SendPSN = peer.QPN, peer.PSN, local.PSN
		attr.ReadDepth = int(min(local.ReadDepth, max(peer.ReadDepth, 1)))
		attr.PeerReadDepth = attr.ReadDepth

		for attr.State = StateRTR; attr.State <= StateRTS && err == nil; attr.State++ {
			move, _ := qpstate.Lookup(qp.cfg.Transport.rule().Type, cgo.QPState(attr.State-1), cgo.QPState(attr.State))
			err = qp.modifyFrom(attr, AttrState|QPMask(move.Required), qp.source)
		}
		return err
	})
}

func (qp *QP) checkConnect(peer Endpoint) error {
	switch {
	case qp.dev.info.IWARP:
		return &Error{Err: fmt.Errorf("%w: an iWARP QP connects only by IP address", errors.ErrUnsupported), Hint: "use package rdmacm"}
	case qp.cfg.Transport.rule().Peer == 0:
		return &Error{Err: invalidf("a %v QP does not connect", qp.cfg.Transport), Hint: "give Endpoint.Address to CreateAH"}
	case !peer.Transport.known() || peer.Transport.rule().Type != qp.cfg.Transport.rule().Peer:
		return invalidf("the peer is %v", peer.Transport)
	case qp.state != StateInit:
		return &Error{Err: fmt.Errorf("%w: it is %v, not INIT", ErrState, qp.state), Hint: "Reset it first"}
	}
	return nil
}

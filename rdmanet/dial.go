package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/goibv/goibv/rdmacm"
)

// named is an address as the caller spelt it.
type named string

func (named) Network() string  { return network }
func (n named) String() string { return string(n) }

// Dial connects to a listener at host:port, as [rdmacm.Resolve] reads it. ctx
// bounds the handshake only; so do 30 seconds, with [syscall.ETIMEDOUT].
func Dial(ctx context.Context, address string, cfg Config) (*Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, syscall.ETIMEDOUT)
	defer cancel()
	c, err := dial(ctx, address, cfg)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: named(address), Err: handshakeErr(ctx, err)}
	}
	return c, nil
}

// handshakeErr tells the handshake's own time limit from the caller's.
func handshakeErr(ctx context.Context, err error) error {
	if errors.Is(err, context.DeadlineExceeded) && errors.Is(context.Cause(ctx), syscall.ETIMEDOUT) {
		return syscall.ETIMEDOUT
	}
	if errors.Is(err, syscall.ETIMEDOUT) {
		return timeoutError{err}
	}
	return err
}

// timeoutError gives the kernel's ETIMEDOUT, which comes wrapped, the method that
// [net.OpError] looks for.
type timeoutError struct{ error }

func (timeoutError) Timeout() bool   { return true }
func (e timeoutError) Unwrap() error { return e.error }

func dial(ctx context.Context, address string, cfg Config) (*Conn, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	route, err := rdmacm.Resolve(ctx, address, rdmacm.ResolveConfig{LocalAddr: cfg.LocalAddr, Path: cfg.Path})
	if err != nil {
		return nil, err
	}
	defer route.Close()
	q, err := newQueues(route.DeviceName(), route.Port(), &cfg)
	if err != nil {
		return nil, err
	}
	cm, err := route.Dial(ctx, q.qp, rdmacm.ConnConfig{PrivateData: newHello(q.recv.Remote()).bytes(), Retry: cfg.Retry})
	if err != nil {
		if rejected := (*rdmacm.RejectError)(nil); errors.As(err, &rejected) {
			err = cmp.Or(parseRefusal(rejected.PrivateData), error(rejected))
		}
		return nil, also(err, q.close())
	}
	peer, err := parseReply(cm.PrivateData())
	if err != nil {
		return nil, also(err, errors.Join(cm.Close(), q.close()))
	}
	return newConn(cm, q, peer, &cfg), nil
}

// also adds a failure of the clean-up to err. Without one, err keeps the Timeout
// method that [net.OpError] looks for.
func also(err, cleanup error) error {
	if cleanup == nil {
		return err
	}
	return errors.Join(err, cleanup)
}

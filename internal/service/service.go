// Package service is what rdmamsg and rdmanet share: running a listener's handshakes,
// opening devices, and the ways in which a connection ends. Like them it may import
// only ibv and rdmacm.
package service

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/rdmacm"
)

// Open opens a device with the drivers of a Config.
func Open(name string, drivers []ibv.Driver, requireDirect bool) (*ibv.Device, error) {
	if requireDirect {
		return ibv.Open(name, ibv.RequireDirect(drivers...))
	}
	return ibv.Open(name, ibv.Direct(drivers...))
}

// Turns bounds the connections whose queues are being made, so that the rest of a
// burst waits where a context can end the wait.
var Turns = make(chan struct{}, 4)

// InTurn runs setUp once it has one of the Turns.
func InTurn(ctx context.Context, setUp func() error) error {
	select {
	case Turns <- struct{}{}:
		defer func() { <-Turns }()
		return setUp()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// The ends of a connection that are the peer's doing.
var (
	ErrReset        = fmt.Errorf("%w: it went away without closing", syscall.ECONNRESET)
	ErrSilent error = silentError{}
)

// silentError is ETIMEDOUT that is no net.Error's Timeout, for a retry cannot help.
type silentError struct{}

func (silentError) Error() string { return "connection timed out: the peer has stopped answering" }
func (silentError) Unwrap() error { return syscall.ETIMEDOUT }

// Translate gives one of those two for what stands for it, and otherwise err.
func Translate(err error, iwarp bool) error {
	switch {
	case errors.Is(err, rdmacm.ErrDisconnected), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOTCONN):
		return ErrReset
	case iwarp && (Stopped(err) || errors.Is(err, ibv.StatusLocalQPOperation)):
		// The end of the TCP connection stops the QP, or fails a send, before the news of it comes.
		return ErrReset
	case errors.Is(err, ibv.StatusRetryExceeded):
		return ErrSilent
	}
	return err
}

// Stopped reports whether err says that a QP has stopped, but not why.
func Stopped(err error) bool {
	return errors.Is(err, ibv.StatusFlushed) || errors.Is(err, ibv.ErrState)
}

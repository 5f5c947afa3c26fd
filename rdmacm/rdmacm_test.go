package rdmacm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/testenv"
	"github.com/goibv/goibv/internal/test/testnet"
	"github.com/goibv/goibv/rdmacm"
)

const patience, poll = time.Minute, 10 * time.Millisecond

// fixture is a listener, and a PD for the QPs of both sides.
type fixture struct {
	*testing.T
	ctx context.Context
	pd  *ibv.PD
	l   *rdmacm.Listener
}

func setUp(t *testing.T, address string, cfg rdmacm.ListenConfig) *fixture {
	target := testnet.Current(t)
	running := goleak.IgnoreCurrent()
	dev, err := ibv.Open(target.Device, target.Options()...)
	require.NoError(t, err)
	f := &fixture{T: t}
	f.pd, err = dev.AllocPD()
	require.NoError(t, err)
	f.l, err = rdmacm.Listen(address, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	f.ctx = ctx
	t.Cleanup(func() {
		cancel()
		_ = f.l.Close() // some tests have
		require.NoError(t, dev.Close())
		goleak.VerifyNone(t, running)
	})
	return f
}

func (f *fixture) qp(cfg ibv.QPConfig) *ibv.QP {
	qp, err := f.pd.CreateQP(cfg)
	require.NoError(f, err)
	return qp
}

func (f *fixture) route(address string, cfg rdmacm.ResolveConfig) *rdmacm.Route {
	route, err := rdmacm.Resolve(f.ctx, address, cfg)
	require.NoError(f, err)
	f.Cleanup(func() { _ = route.Close() })
	return route
}

// start dials in the background, and gives a function that waits for the outcome.
func (f *fixture) start(ctx context.Context, route *rdmacm.Route, qp *ibv.QP, cfg rdmacm.ConnConfig) func() (*rdmacm.Conn, error) {
	var (
		conn *rdmacm.Conn
		err  error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		conn, err = route.Dial(ctx, qp, cfg)
	}()
	return func() (*rdmacm.Conn, error) {
		<-done
		if err == nil {
			f.Cleanup(func() { _ = conn.Close() })
		}
		return conn, err
	}
}

func (f *fixture) dial(ctx context.Context) func() (*rdmacm.Conn, error) {
	return f.start(ctx, f.route(f.l.Addr().String(), rdmacm.ResolveConfig{}), f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
}

func (f *fixture) next() *rdmacm.Request {
	request, err := f.l.Next(f.ctx)
	require.NoError(f, err)
	f.Cleanup(func() { _ = request.Close() })
	return request
}

func (f *fixture) accept(request *rdmacm.Request, qp *ibv.QP, cfg rdmacm.ConnConfig) *rdmacm.Conn {
	conn, err := request.Accept(f.ctx, qp, cfg)
	require.NoError(f, err)
	f.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (f *fixture) completion(qp *ibv.QP) ibv.WC {
	var wc [1]ibv.WC
	_, err := qp.RecvCQ().Wait(f.ctx, wc[:])
	require.NoError(f, err)
	return wc[0]
}

func TestNetworkConnection(t *testing.T) {
	for version, address := range map[string]string{"IPv4": "192.0.2.1:0", "IPv6": "[2001:db8::1]:0"} {
		t.Run(version, func(t *testing.T) {
			testnet.Each(t, func(t *testing.T, target testnet.Target) { connection(t, target, address) })
		})
	}
}

func connection(t *testing.T, target testnet.Target, address string) {
	f := setUp(t, address, rdmacm.ListenConfig{})
	srq, srqErr := f.pd.CreateSRQ(ibv.SRQConfig{})
	client, server := f.qp(ibv.QPConfig{ReadDepth: 4}), f.qp(ibv.QPConfig{ReadDepth: 8, SRQ: srq})
	if srqErr == nil {
		require.NoError(t, srq.Recv(7, ibv.Buffer{}))
	} else {
		require.ErrorContains(t, srqErr, "libbnxt_re", "only its old releases have no SRQ")
		require.NoError(t, server.Recv(7, ibv.Buffer{}))
	}
	ask, answer := bytes.Repeat([]byte("?"), rdmacm.MaxDialData), bytes.Repeat([]byte("!"), rdmacm.MaxAcceptData)

	local := netip.AddrPortFrom(f.l.Addr().Addr(), 4321)
	route := f.route(f.l.Addr().String(), rdmacm.ResolveConfig{LocalAddr: local, Path: ibv.PathConfig{TrafficClass: 0x68}})
	dialled := f.start(f.ctx, route, client, rdmacm.ConnConfig{PrivateData: ask, Retry: ibv.ConnectConfig{Retries: 5}})
	request := f.next()
	require.Equal(t, []any{target.Device, 1, local, f.l.Addr()}, []any{route.DeviceName(), route.Port(), route.LocalAddr(), route.RemoteAddr()})
	require.Equal(t, []any{target.Device, 1, f.l.Addr(), local}, []any{request.DeviceName(), request.Port(), request.LocalAddr(), request.RemoteAddr()})
	require.Equal(t, ask, request.PrivateData())
	accepted := f.accept(request, server, rdmacm.ConnConfig{PrivateData: answer})
	conn, err := dialled()
	require.NoError(t, err)
	require.Equal(t, answer, conn.PrivateData())
	// None of these touches the connection.
	require.ErrorIs(t, route.Close(), os.ErrClosed)
	require.ErrorIs(t, request.Close(), os.ErrClosed)
	require.NoError(t, f.l.Close())

	mr, err := f.pd.Alloc(16, ibv.MRConfig{Access: ibv.AccessRemoteRead})
	require.NoError(t, err)
	for _, qp := range []*ibv.QP{client, server} {
		attr, err := qp.Query()
		require.NoError(t, err)
		path := attr.Address.Path
		require.Equal(t, ibv.StateRTS, attr.State)
		require.Equal(t, []int{4, 4}, []int{attr.ReadDepth, attr.PeerReadDepth})
		if !testenv.OnIWARP() {
			require.Equal(t, []uint8{12, 0x68}, []uint8{attr.RNRTimer, path.TrafficClass})
			require.Equal(t, qp == client, attr.Retries == 5)
			require.Equal(t, qp == server, attr.Retries == 6)
		}
		_, err = qp.PostSend([]ibv.SendWR{{Op: ibv.OpRead, Buf: mr.Slice(0, 8), Remote: mr.Slice(8, 16).Remote()}})
		require.NoError(t, err)
		require.NoError(t, f.completion(qp).Err())
	}
	require.NoError(t, client.Send(1, ibv.Buffer{}))
	require.Equal(t, uint64(7), f.completion(server).ID)
	require.NoError(t, f.completion(client).Err())

	require.NoError(t, client.Recv(2, ibv.Buffer{}))
	require.NoError(t, accepted.Disconnect(f.ctx))
	require.Equal(t, ibv.StatusFlushed, f.completion(client).Status)
	if testenv.OnIWARP() { // where the flush comes first
		<-conn.Context().Done()
	}
	require.ErrorIs(t, context.Cause(conn.Context()), rdmacm.ErrDisconnected)
	require.NoError(t, conn.Disconnect(f.ctx))
	require.NoError(t, conn.Close())
	require.ErrorIs(t, conn.Close(), os.ErrClosed)
	require.ErrorIs(t, conn.Disconnect(f.ctx), os.ErrClosed)
}

func TestNetworkAddressSpellings(t *testing.T) {
	testnet.Each(t, func(t *testing.T, _ testnet.Target) {
		f := setUp(t, ":0", rdmacm.ListenConfig{})
		hosts := []string{"", "::", "0.0.0.0", "localhost", "127.0.0.1", "::1", "192.0.2.1", "::ffff:192.0.2.1", "2001:DB8:0::1"}
		for _, host := range hosts {
			route := f.route(net.JoinHostPort(host, fmt.Sprint(f.l.Addr().Port())), rdmacm.ResolveConfig{})
			dialled := f.start(f.ctx, route, f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
			accepted := f.accept(f.next(), f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
			conn, err := dialled()
			require.NoError(t, err, host)
			require.Equal(t, conn.LocalAddr(), accepted.RemoteAddr())
			require.NoError(t, conn.Close())
			<-accepted.Context().Done()
		}
		for _, host := range []string{"", "192.0.2.1"} {
			_, err := rdmacm.Listen(fmt.Sprint(host, ":", f.l.Addr().Port()), rdmacm.ListenConfig{})
			require.ErrorIs(t, err, syscall.EADDRINUSE)
		}
		_, err := rdmacm.Listen("192.0.2.77:7", rdmacm.ListenConfig{})
		require.ErrorContains(t, err, "an interface that has an RDMA device")
	})
}

func refusal(t *testing.T, dialled func() (*rdmacm.Conn, error)) (rejected *rdmacm.RejectError) {
	t.Helper()
	_, err := dialled()
	require.ErrorAs(t, err, &rejected)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	return rejected
}

func TestNetworkSharedPorts(t *testing.T) {
	const v4, v6, anyV4, anyHost = "192.0.2.1", "2001:db8::1", "0.0.0.0", "::"
	testnet.Each(t, func(t *testing.T, _ testnet.Target) {
		f := setUp(t, ":0", rdmacm.ListenConfig{})
		hosts := []string{v4, v6, anyV4, anyHost}
		for _, first := range hosts {
			held, err := rdmacm.Listen(net.JoinHostPort(first, "0"), rdmacm.ListenConfig{})
			require.NoError(t, err)
			port := fmt.Sprint(held.Addr().Port())
			for _, second := range hosts {
				l, err := rdmacm.Listen(net.JoinHostPort(second, port), rdmacm.ListenConfig{})
				if first != second && first != anyHost && second != anyHost && (first == v6 || second == v6) {
					require.NoError(t, err)
					require.NoError(t, l.Close())
				} else {
					require.ErrorIs(t, err, syscall.EADDRINUSE, "%s after %s", second, first)
				}
			}
			// A RoCE device serves that port, so it takes the request in before it refuses it.
			if other, ok := map[string]string{v4: v6, anyV4: v6, v6: v4}[first]; ok {
				dialled := f.start(f.ctx, f.route(net.JoinHostPort(other, port), rdmacm.ResolveConfig{}), f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
				want := map[bool]rdmacm.RejectReason{false: rdmacm.RejectByPeer, true: rdmacm.RejectNoListener}[testenv.OnIWARP()]
				require.Equal(t, want, refusal(t, dialled).Reason, "%s is dialled, and %s listens", other, first)
			}
			require.NoError(t, held.Close())
		}
	})
}

func TestNetworkRefusals(t *testing.T) {
	testnet.Each(t, func(t *testing.T, _ testnet.Target) {
		f := setUp(t, "192.0.2.1:0", rdmacm.ListenConfig{Backlog: 1})
		why := bytes.Repeat([]byte("n"), rdmacm.MaxRejectData)
		dialled := f.dial(f.ctx)
		request := f.next()
		require.ErrorIs(t, request.Reject(make([]byte, len(why)+1)), ibv.ErrLimit)
		require.NoError(t, request.Reject(why))
		require.ErrorIs(t, request.Reject(nil), os.ErrClosed)
		require.Equal(t, &rdmacm.RejectError{Reason: rdmacm.RejectByPeer, PrivateData: why}, refusal(t, dialled))

		// Of two requests the backlog holds one, until the listener closes.
		results := make(chan error)
		for _, dialled := range []func() (*rdmacm.Conn, error){f.dial(f.ctx), f.dial(f.ctx)} {
			go func() {
				_, err := dialled()
				results <- err
			}()
		}
		require.ErrorIs(t, <-results, syscall.ECONNREFUSED)
		require.NoError(t, f.l.Close())
		require.ErrorIs(t, <-results, syscall.ECONNREFUSED)
		_, err := f.l.Next(f.ctx)
		require.ErrorIs(t, err, os.ErrClosed)
		require.Equal(t, rdmacm.RejectNoListener, refusal(t, f.dial(f.ctx)).Reason)
	})
}

func TestNetworkHandshakesAreIndependent(t *testing.T) {
	testnet.Each(t, func(t *testing.T, _ testnet.Target) {
		f := setUp(t, "192.0.2.1:0", rdmacm.ListenConfig{})
		ctx, cancel := context.WithCancel(f.ctx)
		cancelled, abandoned := f.dial(ctx), f.next()
		route := f.route(f.l.Addr().String(), rdmacm.ResolveConfig{})
		closed := f.start(f.ctx, route, f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
		f.next()

		third := f.dial(f.ctx)
		f.accept(f.next(), f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
		_, err := third()
		require.NoError(t, err)

		cancel()
		_, err = cancelled()
		require.Equal(t, context.Canceled, err)
		require.NoError(t, route.Close())
		_, err = closed()
		require.ErrorIs(t, err, os.ErrClosed)
		_, err = f.l.Next(ctx)
		require.Equal(t, context.Canceled, err)
		// The news comes either before the reply goes out, or after it.
		_, err = abandoned.Accept(f.ctx, f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
		require.Regexp(t, "the peer (has given|gave) up", err)
	})
}

func TestNetworkUnfitArguments(t *testing.T) {
	testnet.Each(t, func(t *testing.T, _ testnet.Target) {
		f := setUp(t, "192.0.2.1:0", rdmacm.ListenConfig{})
		route, good, stopped := f.route(f.l.Addr().String(), rdmacm.ResolveConfig{}), f.qp(ibv.QPConfig{}), f.qp(ibv.QPConfig{})
		require.NoError(t, stopped.Modify(ibv.QPAttr{State: ibv.StateError}, ibv.AttrState))
		for _, c := range []struct {
			qp   *ibv.QP
			cfg  rdmacm.ConnConfig
			want error
		}{
			{nil, rdmacm.ConnConfig{}, os.ErrInvalid},
			{stopped, rdmacm.ConnConfig{}, ibv.ErrState},
			{good, rdmacm.ConnConfig{PrivateData: make([]byte, rdmacm.MaxDialData+1)}, ibv.ErrLimit},
			{new(ibv.QP), rdmacm.ConnConfig{}, os.ErrInvalid},
			{good, rdmacm.ConnConfig{MTU: 1500}, os.ErrInvalid},
			{good, rdmacm.ConnConfig{Retry: ibv.ConnectConfig{Retries: 8}}, ibv.ErrLimit},
		} {
			_, err := route.Dial(f.ctx, c.qp, c.cfg)
			require.ErrorIs(t, err, c.want)
		}
		if testenv.OnIWARP() { // which has no UD, path MTU or GIDs
			dialled := f.start(f.ctx, route, good, rdmacm.ConnConfig{})
			f.accept(f.next(), f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
			_, err := dialled()
			require.NoError(t, err)
			return
		}
		_, err := route.Dial(f.ctx, f.qp(ibv.QPConfig{Transport: ibv.UD}), rdmacm.ConnConfig{})
		require.ErrorIs(t, err, os.ErrInvalid)

		// The route is still good. An MTU that the peer cannot learn would stall the connection.
		dialled := f.start(f.ctx, route, good, rdmacm.ConnConfig{})
		_, err = f.next().Accept(f.ctx, f.qp(ibv.QPConfig{MTU: ibv.MTU256}), rdmacm.ConnConfig{})
		require.ErrorContains(t, err, "the QP's MTU is 256, and the route's is 4096")
		_, err = dialled()
		require.ErrorIs(t, err, syscall.ECONNREFUSED)

		if err := good.Reset(); errors.Is(err, errors.ErrUnsupported) { // an old libbnxt_re
			good = f.qp(ibv.QPConfig{})
		}
		route = f.route(f.l.Addr().String(), rdmacm.ResolveConfig{Path: ibv.PathConfig{GID: ibv.GIDIndex(0)}})
		source, err := f.pd.Device().SourceGID(ibv.PathConfig{})
		require.NoError(t, err)
		dialled = f.start(f.ctx, route, good, rdmacm.ConnConfig{})
		_, err = f.next().Accept(f.ctx, f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		_, err = dialled()
		require.ErrorContains(t, err, fmt.Sprintf("GID index %d, which are not the path's", source.Index))

		for addr, fits := range map[netip.Addr]bool{source.GID.Addr(): true, netip.MustParseAddr("203.0.113.1"): false} {
			route = f.route(f.l.Addr().String(), rdmacm.ResolveConfig{Path: ibv.PathConfig{GID: ibv.GIDPrefix(netip.PrefixFrom(addr, 24))}})
			dialled = f.start(f.ctx, route, f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{})
			if conn, err := f.next().Accept(f.ctx, f.qp(ibv.QPConfig{}), rdmacm.ConnConfig{}); err == nil { // or the dialler has the cause
				defer conn.Close()
			}
			_, err = dialled()
			require.Equal(t, fits, err == nil, "%v: %v", addr, err)
		}
	})
}

func TestZeroValues(t *testing.T) {
	require.ErrorIs(t, new(rdmacm.RejectError), syscall.ECONNREFUSED)
	require.ErrorIs(t, context.Cause(new(rdmacm.Conn).Context()), os.ErrInvalid)
	_, err := rdmacm.Resolve(nil, "", rdmacm.ResolveConfig{}) //nolint:staticcheck // that is the test
	require.ErrorIs(t, err, os.ErrInvalid)
}

// These are refused before any device is looked for.
func TestBadAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1": "missing port", "192.0.2.1:65536": "invalid port", "2001:db8::1:7": "too many colons",
		"[fe80::1%no-such-zone]:7": "names no interface", "[fe80::1]:7": "needs its interface",
		"224.0.0.1:7": "multicast", "[ff02::1%1]:7": "multicast", "255.255.255.255:7": "broadcast",
	} {
		_, resolveErr := rdmacm.Resolve(t.Context(), address, rdmacm.ResolveConfig{})
		_, listenErr := rdmacm.Listen(address, rdmacm.ListenConfig{})
		for _, err := range []error{resolveErr, listenErr} {
			assert.ErrorIs(t, err, os.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
	}
	_, err := rdmacm.Listen("127.0.0.1:0", rdmacm.ListenConfig{})
	require.ErrorContains(t, err, "no loopback")
	_, err = rdmacm.Resolve(t.Context(), "192.0.2.1:7", rdmacm.ResolveConfig{LocalAddr: netip.MustParseAddrPort("[2001:db8::1]:0")})
	require.ErrorContains(t, err, "one is IPv4")
}

//go:build linux

package rdmanet

import (
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/bnxtdv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/testnet"
	"github.com/goibv/goibv/mlx5dv"
	"github.com/goibv/goibv/rxedv"
)

const benchWrite = 64 << 10

// BenchmarkThroughput sends writes of 64 KiB between two ends on one RoCE device,
// and has ib_send_bw send as many messages of that size.
func BenchmarkThroughput(b *testing.B) {
	_, source := testnet.Source(b)
	host := source.GID.Addr().String()
	for _, ring := range []int{0, largestRing} {
		for path, drivers := range [][]ibv.Driver{nil, {mlx5dv.Driver, bnxtdv.Driver, rxedv.Driver}} {
			b.Run(fmt.Sprintf("ring=%dK/path=%s", ring>>10, []string{"cgo", "direct"}[path]), func(b *testing.B) {
				cfg := Config{ReadBuffer: ring, WriteBuffer: ring, Drivers: drivers, RequireDirect: drivers != nil}
				l, err := Listen(net.JoinHostPort(host, "0"), cfg)
				require.NoError(b, err)
				defer l.Close()
				from, to := connect(b, l, cfg)
				stream(b, from, to)
			})
		}
	}
	b.Run("ib_send_bw", func(b *testing.B) { testnet.StockBandwidth(b, "ib_send_bw", benchWrite) })
}

func stream(b *testing.B, from, to *Conn) {
	out, in, read := make([]byte, benchWrite), make([]byte, benchWrite), make(chan error, 1)
	b.SetBytes(benchWrite)
	b.ReportAllocs()
	// The first writes grow the rings. perftest, too, registers its memory before it starts the clock.
	const early = 256
	for _, count := range []int{early, b.N} {
		b.ResetTimer()
		go func() {
			var err error
			for i := 0; i < count && err == nil; i++ {
				_, err = io.ReadFull(to, in)
			}
			read <- err
		}()
		for range count {
			if _, err := from.Write(out); err != nil {
				b.Fatal(err)
			}
		}
		require.NoError(b, <-read)
	}
	b.StopTimer()
	b.ReportMetric(float64(from.Stats().FramesSent+to.Stats().FramesSent)/float64(early+b.N), "frames/op")
	b.ReportMetric(float64(to.Stats().ReadBuffer>>10), "ring-KiB")
}

// BenchmarkRoundTrip reports the CPU time of the whole process for an echo of 64 bytes.
func BenchmarkRoundTrip(b *testing.B) {
	_, source := testnet.Source(b)
	cfg := Config{Drivers: []ibv.Driver{mlx5dv.Driver, bnxtdv.Driver, rxedv.Driver}}
	b.Run("rdmanet", func(b *testing.B) {
		client, server := connect(b, listen(b, net.JoinHostPort(source.GID.Addr().String(), "0"), cfg), cfg)
		echo(b, client, server)
	})
	b.Run("tcp", func(b *testing.B) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		defer l.Close()
		client, err := net.Dial("tcp", l.Addr().String())
		require.NoError(b, err)
		server, err := l.Accept()
		require.NoError(b, err)
		echo(b, client, server)
	})
}

func echo(b *testing.B, client, server net.Conn) {
	defer client.Close()
	go func() {
		defer server.Close()
		_, _ = io.Copy(struct{ io.Writer }{server}, struct{ io.Reader }{server}) // the client sees a failure
	}()
	used := func() float64 {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return float64(usage.Utime.Nano() + usage.Stime.Nano())
	}
	message, before := make([]byte, 64), used()
	for b.Loop() {
		_, err := client.Write(message)
		if _, readErr := io.ReadFull(client, message); err != nil || readErr != nil {
			b.Fatal(err, readErr)
		}
	}
	b.ReportMetric((used()-before)/float64(b.N), "cpu-ns/op")
}

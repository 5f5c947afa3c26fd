//go:build linux && cgo && amd64

package ibvsim_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibvsim"
)

// store is the code under test: it writes a buffer to a peer, and waits.
func store(ctx context.Context, qp *ibv.QP, from ibv.Buffer, to ibv.RemoteBuffer) error {
	if _, err := qp.PostSend([]ibv.SendWR{{Op: ibv.OpWrite, Buf: from, Remote: to}}); err != nil {
		return err
	}
	var wcs [1]ibv.WC
	if _, err := qp.SendCQ().Wait(ctx, wcs[:]); err != nil {
		return err
	}
	return wcs[0].Err()
}

// A unit test of a function that uses RDMA: once when all is well, and once
// with a fault that hardware would not produce on demand.
func Example() {
	adapter := must(ibvsim.New(ibvsim.Config{Model: ibvsim.MLX5}))
	defer func() { check(adapter.Close()) }()
	dev := must(ibv.Open(adapter.Name()))
	defer dev.Close()

	// A QP that is connected to itself is its own peer.
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(ibv.CQConfig{}))
	qp := must(pd.CreateQP(ibv.QPConfig{SendCQ: cq, RecvCQ: cq}))
	check(qp.Connect(must(qp.Endpoint()), ibv.ConnectConfig{}))
	source := must(pd.Register([]byte("hello"), ibv.MRConfig{}))
	target := must(pd.Alloc(5, ibv.MRConfig{Access: ibv.AccessRemoteWrite}))

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err := store(ctx, qp, source.Buffer(), target.Remote())
	fmt.Printf("stored %q, error %v\n", target.Bytes(), err)

	adapter.FailNext(ibv.StatusRetryExceeded)
	err = store(ctx, qp, source.Buffer(), target.Remote())
	fmt.Println("the peer's silence is reported:", errors.Is(err, ibv.StatusRetryExceeded))
	// Output:
	// stored "hello", error <nil>
	// the peer's silence is reported: true
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

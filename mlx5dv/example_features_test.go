//go:build linux && cgo && amd64

package mlx5dv_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibvsim"
	"github.com/goibv/goibv/mlx5dv"
)

func simulated(cfg ibvsim.Config) (pd *ibv.PD, done func()) {
	adapter := must(ibvsim.New(cfg))
	dev := must(ibv.Open(adapter.Name(), ibv.RequireDirect(mlx5dv.Driver)))
	return must(dev.AllocPD()), func() { check(errors.Join(dev.Close(), adapter.Close())) }
}

// looped connects a QP to itself.
func looped(qp *ibv.QP) *ibv.QP {
	check(qp.Connect(must(qp.Endpoint()), ibv.ConnectConfig{}))
	return qp
}

func next(cq *ibv.CQ) ibv.WC {
	var wcs [1]ibv.WC
	must(cq.Wait(context.Background(), wcs[:]))
	return wcs[0]
}

// An initiator writes to a target, is refused for a wrong key, and goes on.
func ExampleDCAddress() {
	pd, done := simulated(ibvsim.Config{})
	defer done()
	object, text := must(pd.Alloc(5, ibv.MRConfig{Access: ibv.AccessRemoteWrite})), must(pd.Register([]byte("hello"), ibv.MRConfig{}))

	srq := must(pd.CreateSRQ(ibv.SRQConfig{}))
	target := must(mlx5dv.CreateQP(pd, ibv.QPConfig{Transport: mlx5dv.DCT, SRQ: srq}, mlx5dv.QPOptions{AccessKey: 42}))
	address := must(mlx5dv.DCAddressOf(target)) // it marshals

	initiator := must(mlx5dv.CreateQP(pd, ibv.QPConfig{Transport: mlx5dv.DCI}, mlx5dv.QPOptions{}))
	dest := must(address.Dest(pd, mlx5dv.DestConfig{}))
	check(initiator.To(dest).Write(1, text.Buffer(), object.Remote(), 0))
	check(next(initiator.SendCQ()).Err())
	fmt.Printf("%s\n", object.Bytes())

	address.AccessKey++
	wrong := must(address.Dest(pd, mlx5dv.DestConfig{}))
	must(initiator.PostSend([]ibv.SendWR{{ID: 2, Op: ibv.OpWrite, Dest: wrong}, {ID: 3, Op: ibv.OpWrite, Dest: dest}}))
	fmt.Println(next(initiator.SendCQ()).Status)
	for _, lost := range must(initiator.Recover()) {
		fmt.Println(lost.ID, lost.Status)
	}
	// Output:
	// hello
	// remote access error
	// 3 flushed
}

// A peer reads scattered pages as one range.
func ExampleKey() {
	pd, done := simulated(ibvsim.Config{})
	defer done()
	pages, got := must(pd.Register([]byte("world....hello, "), ibv.MRConfig{})), must(pd.Alloc(12, ibv.MRConfig{}))

	qp := looped(must(mlx5dv.CreateQP(pd, ibv.QPConfig{}, mlx5dv.QPOptions{KeyEntries: 4})))
	key := must(mlx5dv.CreateKey(pd, mlx5dv.KeyConfig{MaxEntries: 4}))
	layout := mlx5dv.Layout{Buffers: []ibv.Buffer{pages.Slice(9, 16), pages.Slice(0, 5)}, Access: ibv.AccessRemoteRead}
	whole := must(key.Configure(qp, 1, &layout, 0))
	check(next(qp.SendCQ()).Err())

	check(qp.Read(2, got.Buffer(), whole.Remote(), 0)) // as the peer would
	check(next(qp.SendCQ()).Err())
	fmt.Printf("%s\n", got.Bytes())
	// Output: hello, world
}

// The adapter adds T10-DIF to blocks as it stores them, and finds one that has changed since.
func ExampleKey_Check() {
	pd, done := simulated(ibvsim.Config{})
	defer done()
	data, disk := must(pd.Alloc(2*512, ibv.MRConfig{Access: ibv.AccessRemote})), must(pd.Alloc(2*520, ibv.MRConfig{}))
	qp := looped(must(mlx5dv.CreateQP(pd, ibv.QPConfig{}, mlx5dv.QPOptions{Signatures: true})))

	key := must(mlx5dv.CreateKey(pd, mlx5dv.KeyConfig{Signature: true}))
	layout := mlx5dv.Layout{Buffers: []ibv.Buffer{disk.Buffer()}, Memory: mlx5dv.Protection{Guard: mlx5dv.GuardT10CRC, RefTag: 100}}
	blocks := must(key.Configure(qp, 1, &layout, ibv.SendUnsignalled))
	check(qp.Read(2, blocks, data.Remote(), 0))
	check(next(qp.SendCQ()).Err())

	disk.Bytes()[520+7] ^= 1
	blocks = must(key.Configure(qp, 3, &layout, ibv.SendUnsignalled))
	check(qp.Write(4, blocks, data.Remote(), 0))
	check(next(qp.SendCQ()).Err())
	if bad := (mlx5dv.SignatureError{}); errors.As(key.Check(), &bad) {
		fmt.Println(bad.Field, bad.Offset)
	}
	// Output: guard 520
}

// The QPs of a bonded device are dealt over its links, and over the network's equal paths.
func ExampleSetLAGPort() {
	pd, done := simulated(ibvsim.Config{Ports: 2})
	defer done()
	caps := must(mlx5dv.QueryCapabilities(pd.Device()))
	for i := range 3 {
		qp := looped(must(pd.CreateQP(ibv.QPConfig{})))
		check(mlx5dv.SetLAGPort(qp, 1+i%caps.LAGPorts))
		check(mlx5dv.SetSourcePort(qp, 0xc000+uint16(i)))
		port, _, err := mlx5dv.LAGPort(qp)
		fmt.Println(port, must(mlx5dv.SourcePort(qp)), err)
	}
	// Output:
	// 1 49152 <nil>
	// 2 49153 <nil>
	// 1 49154 <nil>
}

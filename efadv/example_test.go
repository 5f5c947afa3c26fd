//go:build linux && cgo && (amd64 || arm64) && !nordma

package efadv_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibvsim"
)

// An SRD QP sends to itself. On an instance, leave out the simulated adapter.
func Example() {
	adapter := must(ibvsim.New(ibvsim.Config{Model: ibvsim.EFA}))
	defer adapter.Close()
	dev := must(ibv.Open(adapter.Name(), ibv.Direct(efadv.Driver)))
	defer dev.Close()
	pd := must(dev.AllocPD())
	qp := must(efadv.CreateQP(pd, ibv.QPConfig{Transport: efadv.SRD}, efadv.QPOptions{}))

	peer := must(qp.Endpoint()) // a real peer's comes by TCP, say
	dest := ibv.Dest{AH: must(pd.CreateAH(peer.Address(ibv.PathConfig{}))), QPN: peer.QPN, QKey: peer.QKey}
	mr := must(pd.Alloc(128, ibv.MRConfig{}))
	out, in := mr.Slice(0, copy(mr.Bytes(), "hello")), mr.Slice(64, 128)
	if err := errors.Join(qp.Recv(1, in), qp.SendTo(2, out, dest, 0)); err != nil {
		log.Panic(err)
	}
	var wcs [1]ibv.WC
	for range 2 {
		must(qp.RecvCQ().Wait(context.Background(), wcs[:]))
		if wc := wcs[0]; wc.Err() == nil && wc.Op == ibv.OpRecv {
			fmt.Printf("%s\n", in.Bytes()[:wc.Len])
		}
	}
	// Output: hello
}

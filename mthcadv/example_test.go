//go:build linux && cgo && amd64

package mthcadv_test

import (
	"fmt"
	"log"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibvsim"
	"github.com/goibv/goibv/mthcadv"
)

func ExampleView() {
	adapter, err := ibvsim.New(ibvsim.Config{Model: ibvsim.MthcaTavor})
	check(err)
	defer adapter.Close()
	dev, err := ibv.Open(adapter.Name(), ibv.RequireDirect(mthcadv.Driver))
	check(err)
	defer dev.Close()
	pd, err := dev.AllocPD()
	check(err)
	qp, err := pd.CreateQP(ibv.QPConfig{})
	check(err)

	// Tavor flushes both receives with one entry.
	_, err = qp.PostRecv([]ibv.RecvWR{{ID: 1}, {ID: 2}})
	check(err)
	check(qp.Modify(ibv.QPAttr{State: ibv.StateError}, ibv.AttrState))

	view, err := mthcadv.NewView(qp.RecvCQ())
	check(err)
	for cqe := range view.All() {
		fmt.Println(cqe.ID(), mthcadv.DumpCQE(cqe.Raw()))
	}
	check(view.Err())
	// Output:
	// 1 QP 0x48, WQE at 0x1: receive failed: flushed, syndrome 0x5, vendor code 0x45, 1 more doorbells
	// 2 QP 0x48, WQE at 0x41: receive failed: flushed, syndrome 0x5, vendor code 0x45, 0 more doorbells
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

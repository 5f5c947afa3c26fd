package bnxtdv_test

import (
	"fmt"
	"log"

	"github.com/goibv/goibv/bnxtdv"
	"github.com/goibv/goibv/ibv"
)

func ExampleView() {
	dev, err := ibv.Open("", ibv.RequireDirect(bnxtdv.Driver))
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	cq, err := dev.CreateCQ(ibv.CQConfig{})
	if err != nil {
		log.Fatal(err)
	}
	view, err := bnxtdv.NewView(cq)
	if err != nil {
		log.Fatal(err)
	}
	for c := range view.All() {
		fmt.Println(c.ID(), c.Len(), bnxtdv.DumpCQE(c.Raw()))
	}
	if err := view.Err(); err != nil {
		log.Fatal(err)
	}
}

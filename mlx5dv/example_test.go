package mlx5dv_test

import (
	"fmt"
	"log"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/mlx5dv"
)

func ExampleView() {
	dev, err := ibv.Open("", ibv.RequireDirect(mlx5dv.Driver))
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	cq, err := dev.CreateCQ(ibv.CQConfig{})
	if err != nil {
		log.Fatal(err)
	}
	view, err := mlx5dv.NewView(cq)
	if err != nil {
		log.Fatal(err)
	}
	for cqe := range view.All() {
		if err := cqe.Err(); err != nil {
			log.Print(err, ": ", mlx5dv.DumpCQE(cqe.Raw()))
			continue
		}
		fmt.Println(cqe.ID(), cqe.Len())
	}
	if err := view.Err(); err != nil {
		log.Fatal(err)
	}
}

package rdmacm_test

import (
	"context"
	"log"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/rdmacm"
)

// The directory examples/rping has a whole program for both roles.
func ExampleResolve() {
	ctx := context.Background()
	route, err := rdmacm.Resolve(ctx, "192.0.2.1:7174", rdmacm.ResolveConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer route.Close()
	dev, err := ibv.Open(route.DeviceName())
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	pd, err := dev.AllocPD()
	if err != nil {
		log.Fatal(err)
	}
	qp, err := pd.CreateQP(ibv.QPConfig{})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := route.Dial(ctx, qp, rdmacm.ConnConfig{PrivateData: []byte("hello")})
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	log.Printf("%v is connected to %v", qp, conn.RemoteAddr())
}

func ExampleListen() {
	ctx := context.Background()
	dev, err := ibv.Open("")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	pd, err := dev.AllocPD()
	if err != nil {
		log.Fatal(err)
	}
	l, err := rdmacm.Listen(":7174", rdmacm.ListenConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()

	serve := func(request *rdmacm.Request) error {
		defer request.Close()
		if request.DeviceName() != dev.Name() {
			return request.Reject([]byte("wrong interface"))
		}
		qp, err := pd.CreateQP(ibv.QPConfig{})
		if err != nil {
			return err
		}
		defer qp.Close()
		// Post the first receives here.
		conn, err := request.Accept(ctx, qp, rdmacm.ConnConfig{})
		if err != nil {
			return err
		}
		defer conn.Close()
		<-conn.Context().Done()
		return context.Cause(conn.Context())
	}
	for {
		request, err := l.Next(ctx)
		if err != nil {
			log.Fatal(err)
		}
		go func() { log.Print(request.RemoteAddr(), ": ", serve(request)) }()
	}
}

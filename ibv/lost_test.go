//go:build linux && cgo && amd64

package ibv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/simtest"
)

// A single owner holds no lock, so the device can be lost, and its queues
// flushed, after a post has found the gate open. The provider's ring is still full.
func TestPostOvertakenByLoss(t *testing.T) {
	posts := map[string]func(*QP, Buffer) error{
		"Send":     func(qp *QP, b Buffer) error { return qp.Send(1, b) },
		"Recv":     func(qp *QP, b Buffer) error { return qp.Recv(1, b) },
		"PostSend": func(qp *QP, b Buffer) error { return errorOf(qp.PostSend([]SendWR{{Buf: b}})) },
		"PostRecv": func(qp *QP, b Buffer) error { return errorOf(qp.PostRecv([]RecvWR{{Buf: b}})) },
	}
	for name, post := range posts {
		t.Run(name, func(t *testing.T) {
			adapter := simtest.New(t, "mlx5", sim.Config{})
			dev := must(Open(adapter.Name()))
			defer dev.Close()
			pd := must(dev.AllocPD())
			buf := must(pd.Alloc(64, MRConfig{})).Buffer()
			qp := must(pd.CreateQP(QPConfig{SendDepth: 16, RecvDepth: 16, SingleOwner: true}))
			require.NoError(t, qp.Connect(must(qp.Endpoint()), ConnectConfig{}))
			for post(qp, buf) == nil { // none completes, for it has no counterpart
			}
			adapter.Kill()
			require.Eventually(t, func() bool { return qp.SendCQ().flags.Load()&cqLost != 0 }, 10*time.Second, time.Millisecond)

			wcs := make([]WC, 64)
			require.Equal(t, 16, must(qp.SendCQ().Poll(wcs)))
			qp.sq.Gate.Store(0)
			qp.rq.Gate.Store(0)
			for range 64 {
				require.NoError(t, post(qp, buf))
				require.Equal(t, 1, must(qp.SendCQ().Poll(wcs)))
				require.Equal(t, StatusFlushed, wcs[0].Status)
			}
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

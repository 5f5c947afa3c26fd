//go:build linux && cgo && amd64

package rdmamsg

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The frames of one poll take a shorter way, which must check as much.
func TestBadFrameInARun(t *testing.T) {
	const size = 10
	for want, c := range map[string]struct {
		good   int
		header uint32
		size   int
	}{
		"kind 9":            {3, headerOf(9, 0), size},
		"kind 0":            {3, 0, size},
		"returns 1 credits": {3, headerOf(kindEager, 1), size},
		"MaxMessage is":     {3, headerOf(kindEager, 0), size + 1},
		"window of":         {burst, headerOf(kindEager, 0), size},
	} {
		t.Run(want, func(t *testing.T) {
			from, to, adapter, poll := stepped(t)
			to.host.cfg.MaxMessage = size
			var sent, received byte
			send := func(count int) {
				for range count {
					buf := must(from.Get(t.Context(), size))
					buf.Bytes()[0], sent = sent, sent+1
					require.NoError(t, from.Send(t.Context(), buf))
				}
			}
			receive := func(count int) {
				adapter.Step()
				poll()
				for range count {
					msg := must(to.Recv(t.Context()))
					require.Equal(t, []int{size, int(received)}, []int{msg.Len(), int(msg.Bytes()[0])})
					received++
					require.NoError(t, msg.Release())
				}
			}
			// The shorter way needs blocks that have been receives, and room in the inbox.
			var spares []*block
			for len(spares) < 2*burst {
				spares = append(spares, to.host.pool.get(to.host.cfg.EagerSize))
			}
			for _, b := range spares {
				require.NoError(t, b.locateIn(to.domain))
			}
			for putAll(spares); len(to.inbox.items) <= burst; {
				to.inbox.grow()
			}

			// The probe makes room in the send queue, and keeps a send's completion out of the last run.
			send(c.good - 1)
			from.mu.Lock()
			from.probe()
			from.mu.Unlock()
			adapter.Step()
			poll()
			send(1)
			from.mu.Lock()
			r := from.requests.push()
			r.header, r.buf = c.header, from.control.buf.Slice(0, c.size)
			from.post()
			from.mu.Unlock()
			receive(c.good)

			adapter.Resume()
			_, err := to.Recv(t.Context())
			require.ErrorIs(t, err, ErrProtocol)
			require.ErrorContains(t, err, want)
		})
	}
}

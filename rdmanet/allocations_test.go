// Under the race detector the buffer of each system call escapes.
//go:build !race

package rdmanet

import (
	"cmp"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNetworkNoAllocations(t *testing.T) {
	eachPath(t, func(t *testing.T, cfg Config) {
		a, b := pair(t, fixed(cfg))
		go func() { _, _ = io.Copy(b, b) }()
		buf := make([]byte, 20_000)
		var failed error
		// A run parks, wraps both rings, and sends grants of its own. The count is of the whole
		// process, so it takes many runs to round away what the runtime allocates once.
		allocs := testing.AllocsPerRun(25, func() {
			for _, size := range [...]int{1, 100, len(buf), len(buf), len(buf), len(buf)} {
				deadlineErr := a.SetDeadline(time.Now().Add(patience))
				_, writeErr := a.Write(buf[:size])
				_, readErr := io.ReadFull(a, buf[:size])
				failed = cmp.Or(failed, deadlineErr, writeErr, readErr)
			}
		})
		require.NoError(t, failed)
		require.Zero(t, allocs)
	})
}

//go:build linux && cgo && (amd64 || arm64)

package simtest

import (
	"errors"
	"os"
	"testing"

	"github.com/goibv/goibv/internal/sim"
	"github.com/goibv/goibv/internal/sim/models"
)

// New starts an adapter of the named model. When the test ends it is closed,
// and any violation that has not been taken fails the test.
func New(t testing.TB, model string, config sim.Config) *sim.Control {
	t.Helper()
	control, err := models.Start(model, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := control.Close(); err != nil && !errors.Is(err, os.ErrClosed) {
			t.Error(err)
		}
	})
	return control
}

//go:build linux && cgo && amd64 && !nordma

package efadv_test

import (
	"testing"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/conformance"
	"github.com/goibv/goibv/internal/test/forms"
)

func TestConformance(t *testing.T) {
	for _, path := range []string{"cgo", "efadv"} {
		for name, owner := range map[string]bool{"shared": false, "owner": true} {
			t.Run(path+"-"+name, func(t *testing.T) {
				target := conformance.Target{Model: "efa", EFA: true, Path: path, SingleOwner: owner, TrapDoorbells: owner, Short: true}
				target.Probe = owner // as make test-hardware does
				if path != "cgo" {
					needRelease(t, 59)
					target.Options, target.View = []ibv.Option{ibv.RequireDirect(efadv.Driver)}, forms.Viewer(efadv.NewView)
				}
				conformance.Run(t, target)
			})
		}
	}
}

package rdmacm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
)

// Soft-RoCE reports neither a flow label nor anything of InfiniBand's.
func TestPathOverlay(t *testing.T) {
	roce := cgo.AHAttr{IsGlobal: true, DGID: [16]byte{1}, SGIDIndex: 3, Port: 2, FlowLabel: 5, HopLimit: 6, TrafficClass: 7, SL: 1}
	own := ibv.PathConfig{Port: 2, GID: ibv.GIDIndex(3), FlowLabel: 50, HopLimit: 60, TrafficClass: 70, ServiceLevel: 10}
	for _, c := range []struct {
		ah   cgo.AHAttr
		path ibv.PathConfig
		want ibv.Address
	}{
		{roce, own, ibv.Address{GID: ibv.GID{1}, Path: own}},
		{roce, ibv.PathConfig{}, ibv.Address{GID: ibv.GID{1}, Path: ibv.PathConfig{
			Port: 2, GID: ibv.GIDIndex(3), FlowLabel: 5, HopLimit: 6, TrafficClass: 7, ServiceLevel: 1,
		}}},
		{
			cgo.AHAttr{DLID: 9, SrcPathBits: 1, StaticRate: 3, SL: 4, Port: 1}, ibv.PathConfig{},
			ibv.Address{LID: 9, PathBits: 1, StaticRate: 3, Path: ibv.PathConfig{Port: 1, ServiceLevel: 4}},
		},
	} {
		got, err := address(nil, c.ah, c.path)
		require.NoError(t, err)
		require.Equal(t, c.want, got)
	}
	_, err := address(nil, roce, ibv.PathConfig{Port: 1})
	require.ErrorContains(t, err, "uses port 2")
}

func TestPathMTU(t *testing.T) {
	for code, want := range map[uint32]ibv.MTU{1: 256, 3: 1024, 5: 4096, 6: 8192, 7: 8192} {
		require.Equal(t, want, pathMTU(code, 0))
		require.Equal(t, min(want, 512), pathMTU(code, 512))
	}
}

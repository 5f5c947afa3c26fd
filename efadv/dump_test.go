//go:build linux && cgo && (amd64 || arm64) && !nordma

package efadv_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/sim"
)

// The bytes are libefa's before release 59, and the driver's from then on.
func TestDumps(t *testing.T) {
	a, b := pair(t, sim.Config{Trace: true}, efadv.SRD)
	dest, out, in := a.to(b), a.slot(1).Slice(0, 2), b.slot(2)
	b.to(a)
	copy(out.Bytes(), "\xab\xcd")
	require.NoError(t, b.Recv(0, in))
	require.NoError(t, a.do(ibv.SendWR{Op: ibv.OpSendImm, Imm: 7, Flags: ibv.SendInline, Buf: out, Dest: dest}).Err())
	require.NoError(t, b.next(b.RecvCQ()).Err())
	require.Error(t, a.do(ibv.SendWR{Op: ibv.OpRead, Buf: out, Remote: ibv.RemoteBuffer{Addr: 0x10, Len: 2, Key: 5}, Dest: dest}).Err())

	dumps := map[sim.TraceKind]func([]byte) string{sim.TraceSend: efadv.DumpWQE, sim.TraceRecv: efadv.DumpRecvWQE, sim.TraceCQE: efadv.DumpCQE}
	var all string
	for _, e := range append(a.adapter.TakeTrace(), b.adapter.TakeTrace()...) {
		if dump := dumps[e.Kind]; dump != nil {
			all += dump(e.Data) + "\n"
			require.Contains(t, dump(e.Data[:7]), "truncated")
		}
	}
	for _, want := range []string{
		fmt.Sprintf(`send \w+, phase 0, to QP 0x0 qkey %#x AH \w+, imm 0x7, inline \[abcd\]`, dest.QKey),
		fmt.Sprintf(`read .*, remote 0x10\+2 key 0x5, local \[%#x\+2 key %#x\]`, out.Remote().Addr, a.mr.LKey()),
		fmt.Sprintf(`receive \w+: %#x\+256 key %#x\n`, in.Remote().Addr, b.mr.LKey()),
		`receive \w+ on QP 0x0: success, send of 2 bytes from QP 0x0 AH \w+, imm 0x7`,
		`read \w+ on QP 0x0: bad remote key or range \(7\)`,
	} {
		require.Regexp(t, want, all)
	}
}

func FuzzDumps(f *testing.F) {
	f.Add([]byte("\x00\x00\xff\xff\xff\xff\xff\xff" + string(make([]byte, 56))))
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, text := range []string{efadv.DumpCQE(raw), efadv.DumpWQE(raw), efadv.DumpRecvWQE(raw)} {
			require.NotContains(t, text, "%!")
		}
	})
}

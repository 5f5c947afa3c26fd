package bnxtdv

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
)

var (
	cqeDumps = map[string]string{
		"0500000001000000 0700 0000 00000000 0000000000000000 01 07 0000 00000000": "REQ phase=1 status=0x7 (remote access error) handle=0x100000005 send=7",
		"40000000 04030201 0500000001000000 0000000000000000 02 00 0b00 09000000":  "RES_RC phase=0 handle=0x100000005 index=9 length=64 srq write imm=0x1020304",
		"68c00000 00000000 0500000001000000 020000000001 efcd 05 00 2000 010000ab": "RES_UD phase=1 handle=0x100000005 index=1 length=104 source=0xabcdef mac=02:00:00:00:00:01 (RoCE v2 over IPv4)",
		"3e014001 00000000 0500000001000000 03010000 00000000 07 00 0000 02000000": "RES_RAWETH_QP1 phase=1 handle=0x100000005 index=2 length=318 (RoCE v2 over IPv6)",
		"0500000001000000 0300 ffff 00000000 0000000000000000 1d 00 0000 00000000": "TERMINAL phase=1 handle=0x100000005 send=3 receive=65535",
		"0000000000000000 0000000000000000 0000000000000000 5f 00 0000 00000000":   "CUT_OFF phase=1 toggle=2",
		"0000000000000000 0000000000000000 0000000000000000 10 00 0000 00000000":   "type(0x8) phase=0",
		"00": "not a CQE: 1 bytes",
	}
	wqeDumps = map[string]string{
		"05 0d 03 00 04030201 0800000000000000 0010000000000000 0900000000000000 0020000000000000 07000000 08000000": "RDMA_WRITE_IMM slots=3 signalled fence solicited imm=0x1020304 remote=0x1000 rkey=0x9 length=8 [0x2000+8 lkey=0x7]",
		"08 00 03 00 09000000 0010000000000000 0200000000000000 0100000000000000":                                    "ATOMIC_CS slots=3 remote=0x1000 rkey=0x9 operand=0x2 compare=0x1 truncated",
		"00 10 03 00 00000000 0200000000000000 0000000000000000 0000000000000000 abcdef00000000000000000000000000":   "SEND slots=3 length=2 inline=abcd",
		"ff": "not a WQE: 1 bytes",
	}
)

func TestDumps(t *testing.T) {
	for raw, want := range cqeDumps {
		require.Equal(t, want, DumpCQE(unhex(raw)))
	}
	for raw, want := range wqeDumps {
		require.Equal(t, want, DumpWQE(unhex(raw), ibv.RC))
	}
	require.Equal(t, "SEND slots=2 qp=0x12 qkey=0x11111111 ah=3 length=0",
		DumpWQE(unhex("00 00 02 00 00000000 00000000 11111111 12000000 03000000 0000000000000000"), ibv.UD))
	require.Equal(t, "RECV slots=3 index=4 [0x2000+8 lkey=0x7]",
		DumpRecvWQE(unhex("80 00 03 00 00000000 0400000000000000 0000000000000000 0000000000000000 0020000000000000 07000000 08000000")))
}

func FuzzDumps(f *testing.F) {
	for _, dumps := range []map[string]string{cqeDumps, wqeDumps} {
		for raw := range dumps {
			f.Add(unhex(raw))
		}
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, line := range []string{DumpCQE(raw), DumpWQE(raw, ibv.RC), DumpWQE(raw, ibv.UD), DumpRecvWQE(raw)} {
			require.Regexp(t, `^[ -~]+$`, line)
		}
		if frame, err := ParseFrame(rawCQE(5, 3), raw, nil); err == nil {
			require.LessOrEqual(t, frame.PayloadOffset, len(raw))
		}
	})
}

package bnxtdv

import (
	"encoding/hex"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func rawCQE(protocol, flags2 uint16) []byte {
	return []byte{2: byte(protocol << 6), 3: byte(protocol >> 2), 16: byte(flags2), 17: byte(flags2 >> 8), 24: 3 << 1, 31: 0}
}

func TestParseFrame(t *testing.T) {
	local, other := net.HardwareAddr{2, 0, 0, 0, 0, 1}, net.HardwareAddr{0x33, 0x33, 0, 0, 0, 9}
	for _, test := range []struct {
		flags2          uint16
		etherType       string
		portAt          int
		network         ibv.Network
		header, payload int
	}{
		{0x000, "8915", 0, ibv.NetworkRoCEv1, 40, 74},
		{0x101, "8915", 0, ibv.NetworkRoCEv1, 40, 74},
		{0x003, "0800", 36, ibv.NetworkIPv4, 20, 62},
		{0x103, "86dd", 56, ibv.NetworkIPv6, 40, 82},
	} {
		frame := make([]byte, 100)
		copy(frame[test.portAt:], unhex("12b7"))
		copy(frame[12:], unhex(test.etherType))
		cqe, want := rawCQE(5, test.flags2), Frame{test.network, false, 14, test.header, test.payload}
		for _, to := range []net.HardwareAddr{other, local} {
			copy(frame, to)
			got, err := ParseFrame(cqe, frame, local)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}

		looped := append([]byte{0xff, 0xff, 0xff, 0xff}, frame...)
		got, err := ParseFrame(cqe, looped, local)
		require.NoError(t, err)
		require.Equal(t, Frame{test.network, true, 18, test.header, test.payload + 4}, got)
		for size := range test.payload {
			_, err := ParseFrame(cqe, looped[:size], local)
			require.ErrorContains(t, err, "its headers need")
		}
		if test.portAt != 0 {
			looped[4+test.portAt]++
			got, _ = ParseFrame(cqe, looped, local)
			require.False(t, got.Loopback, "another UDP port")
		}
	}
}

func TestUnknownPacketsAreReported(t *testing.T) {
	for protocol := range uint16(16) {
		_, err := ParseFrame(rawCQE(protocol, 3), make([]byte, 100), nil)
		if protocol == 5 {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, ibv.ErrBadCompletion, "protocol %d", protocol)
		}
	}
	for _, cqe := range [][]byte{nil, make([]byte, 32), rawCQE(5, 0)[:31]} {
		_, err := ParseFrame(cqe, make([]byte, 100), nil)
		require.ErrorContains(t, err, "not a raw CQE")
	}
}

//go:build linux && cgo && amd64

package bnxtdv_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
)

const ok, flushed = ibv.StatusSuccess, ibv.StatusFlushed

func eachSize(t *testing.T, test func(r *rig, size int)) {
	eachModel(t, func(t *testing.T, model string) {
		for size := 1; size <= 6; size++ {
			t.Run(fmt.Sprint(size), func(t *testing.T) { test(newRig(t, model), size) })
		}
	})
}

func TestOneCQECompletesManySends(t *testing.T) {
	eachSize(t, func(r *rig, size int) {
		c := r.qp(ibv.QPConfig{})
		c.sends(100, 101, 102, 103, 105, 106, 108, 109, 110)
		r.inject(c.SendCQ(), c.request(0, 8))
		require.Equal(r, []ibv.WC{c.sent(100, ok, 0), c.sent(102, ok, 0), c.sent(106, ok, 0), c.sent(108, ok, 0)}, r.poll(c.SendCQ(), size))
		r.inject(c.SendCQ(), c.request(0, 9))
		require.Equal(r, []ibv.WC{c.sent(110, ok, 0)}, r.poll(c.SendCQ(), size))
	})
}

func TestFailureKeepsEarlierSuccesses(t *testing.T) {
	eachSize(t, func(r *rig, size int) {
		c := r.qp(ibv.QPConfig{})
		c.receives(1)
		c.sends(100, 101, 102, 103, 104, 105)
		r.inject(c.SendCQ(), c.failure(7, 3), c.terminal(4, 0))
		require.Equal(r, []ibv.WC{
			c.sent(100, ok, 0), c.sent(102, ok, 0), c.sent(103, ibv.StatusRemoteAccess, 7),
			c.sent(104, flushed, 0), c.sent(105, flushed, 0), c.received(1, flushed, 0),
		}, r.poll(c.SendCQ(), size))
	})
}

func TestTerminalKeepsEarlierSuccesses(t *testing.T) {
	eachSize(t, func(r *rig, size int) {
		c := r.qp(ibv.QPConfig{})
		c.receives(1, 2)
		c.sends(100, 101, 102, 104, 106)
		r.inject(c.SendCQ(), c.terminal(4, 1))
		require.Equal(r, []ibv.WC{
			c.sent(100, ok, 0), c.sent(102, ok, 0), c.sent(104, ok, 0),
			c.sent(106, flushed, 0), c.received(1, flushed, 0), c.received(2, flushed, 0),
		}, r.poll(c.SendCQ(), size))
	})
}

func TestErrorReceiveFlushesTheRest(t *testing.T) {
	eachSize(t, func(r *rig, size int) {
		for _, kind := range []byte{rc, ud, raw} {
			c := r.qp(ibv.QPConfig{})
			c.receives(1, 2, 3)
			c.sends(4)
			r.inject(c.SendCQ(), c.receive(kind, 2, 0, 0))
			failed := c.received(1, ibv.StatusLocalLength, 0)
			failed.VendorErr = 2
			require.Equal(r, []ibv.WC{failed, c.sent(4, flushed, 0), c.received(2, flushed, 0), c.received(3, flushed, 0)}, r.poll(c.SendCQ(), size))
		}
	})
}

func TestTerminalWithoutIndices(t *testing.T) {
	eachModel(t, func(t *testing.T, model string) {
		r := newRig(t, model)
		for status := range byte(2) {
			c := r.qp(ibv.QPConfig{})
			c.receives(1)
			c.sends(2)
			e := c.terminal(none, none)
			e[25] = status
			r.inject(c.SendCQ(), e)
			require.Equal(t, []ibv.WC{c.sent(2, flushed, 0), c.received(1, flushed, 0)}, r.poll(c.SendCQ(), 1))
		}
	})
}

// With variable WQEs a failure names a slot, which earlier laps have used too.
func TestFailureAfterTheRingHasWrapped(t *testing.T) {
	eachModel(t, func(t *testing.T, model string) {
		r := newRig(t, model)
		c := r.qp(ibv.QPConfig{SendDepth: 4})
		buf := r.mr.Slice(0, 8)
		write := ibv.SendWR{Op: ibv.OpWrite, Buf: buf, Remote: r.mr.Remote()}
		empty, bad := write, write
		empty.ID, empty.Buf, bad.ID = 1, ibv.Buffer{}, 2
		bad.Remote.Key++
		for range 250 {
			must(c.PostSend([]ibv.SendWR{write, empty, write}))
			r.adapter.Step()
			require.Len(t, r.poll(r.first, 4), 3)
		}
		must(c.PostSend([]ibv.SendWR{write, empty, bad, write}))
		r.adapter.Step()
		wrote := func(id uint64, length uint32, status ibv.Status, code uint32) ibv.WC {
			return ibv.WC{ID: id, QP: c.QP, Op: ibv.OpWrite, Len: length, Status: status, VendorErr: code}
		}
		require.Equal(t, []ibv.WC{wrote(0, 8, ok, 0), wrote(1, 0, ok, 0), wrote(2, 8, ibv.StatusRemoteAccess, 7), wrote(0, 8, flushed, 0)}, r.poll(r.first, 1))
	})
}

func TestFlushCoversBothCQsAndLaterPosts(t *testing.T) {
	r := newRig(t, "bnxt-p5")
	sends, recvs := r.cq(16), r.cq(16)
	c := r.qp(ibv.QPConfig{SendCQ: sends, RecvCQ: recvs})
	c.receives(1, 2)
	c.sends(3, 4)
	r.inject(recvs, c.receive(rc, 0, 0, 8))
	r.inject(sends, c.failure(10, 0))
	require.Equal(t, []ibv.WC{c.sent(3, ibv.StatusRetryExceeded, 10), c.sent(4, flushed, 0)}, r.poll(sends, 1))
	require.Equal(t, []ibv.WC{c.received(1, ok, 8), c.received(2, flushed, 0)}, r.poll(recvs, 1), "the ring comes before the flush")

	r.inject(recvs, c.receive(rc, 7, 1, 0))
	r.inject(sends, c.request(11, 2))
	require.Empty(t, append(r.poll(recvs, 1), r.poll(sends, 1)...), "the adapter's own flush came second")

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for id := range uint64(50) {
		posted := make(chan error)
		go func() { posted <- c.Recv(id, r.mr.Buffer()) }()
		wcs := make([]ibv.WC, 2)
		require.Equal(t, []ibv.WC{c.received(id, flushed, 0)}, wcs[:must(recvs.Wait(ctx, wcs))])
		require.NoError(t, <-posted)
		c.sends(id)
		require.Equal(t, []ibv.WC{c.sent(id, flushed, 0)}, r.poll(sends, 2))
	}
}

func TestResetEndsTheFlush(t *testing.T) {
	eachModel(t, func(t *testing.T, model string) {
		r := newRig(t, model)
		c := r.qp(ibv.QPConfig{})
		require.NoError(t, c.Modify(ibv.QPAttr{State: ibv.StateError}, ibv.AttrState))
		require.Empty(t, r.poll(c.SendCQ(), 1))
		c.receives(1)
		require.NoError(t, c.Reset())
		require.NoError(t, c.Connect(must(c.Endpoint()), ibv.ConnectConfig{}))
		c.receives(2)
		c.sends(3)
		require.Empty(t, r.poll(c.SendCQ(), 1))
		r.adapter.Step()
		require.Equal(t, []ibv.WC{c.received(2, ok, 8), c.sent(3, ok, 0)}, r.poll(c.SendCQ(), 1))
	})
}

func TestStatusTables(t *testing.T) {
	const general = ibv.StatusGeneral
	receives := []ibv.Status{
		1: ibv.StatusLocalAccess, ibv.StatusLocalLength, ibv.StatusLocalProtection, ibv.StatusLocalQPOperation,
		general, ibv.StatusRemoteInvalidRequest, flushed, flushed, general,
	}
	raws := append([]ibv.Status(nil), receives...)
	raws[6] = general
	r := newRig(t, "bnxt-p5")
	for kind, table := range map[byte][]ibv.Status{rc: receives, ud: receives, raw: raws, request: {
		1: ibv.StatusBadResponse, ibv.StatusLocalLength, ibv.StatusLocalQPOperation, ibv.StatusLocalProtection, general,
		ibv.StatusRemoteInvalidRequest, ibv.StatusRemoteAccess, ibv.StatusRemoteOperation, ibv.StatusRNRRetryExceeded,
		ibv.StatusRetryExceeded, flushed, general,
	}} {
		for code := byte(1); int(code) < len(table); code++ {
			c := r.qp(ibv.QPConfig{})
			want := c.received(1, table[code], 0)
			if kind == request {
				c.sends(1)
				r.inject(c.SendCQ(), c.failure(code, 0))
				want = c.sent(1, table[code], 0)
			} else {
				c.receives(1)
				r.inject(c.SendCQ(), c.receive(kind, code, 0, 77).flags(2))
			}
			want.VendorErr = uint32(code)
			require.Equal(t, []ibv.WC{want}, r.poll(c.SendCQ(), 2), "type %d", kind)
		}
	}
}

func TestReceiveFields(t *testing.T) {
	r := newRig(t, "bnxt-p5")
	c := r.qp(ibv.QPConfig{})
	immediate := func(e *cqe) *cqe { copy(e[4:], []byte{4, 3, 2, 1}); return e }
	for index, test := range []struct {
		name string
		cqe  *cqe
		want ibv.WC
	}{
		{"RC has 32 bits of length", c.receive(rc, 0, 0, 0x7fffc001), ibv.WC{Len: 0x7fffc001}},
		{"UD has 14", c.receive(ud, 0, 0, 0xffffc031), ibv.WC{Len: 0x31, Flags: ibv.WCGRH}},
		{"raw has the adapter's", c.receive(raw, 0, 0, 0x0140c13e), ibv.WC{Len: 0x13e, Flags: ibv.WCGRH}},
		{"raw has no stand-in for 0", c.receive(raw, 0, 0, 0), ibv.WC{Flags: ibv.WCGRH}},
		{"immediate data is little-endian", immediate(c.receive(rc, 0, 0, 1)).flags(2), ibv.WC{Len: 1, Imm: 0x01020304, Flags: ibv.WCImm}},
		{"it needs its flag", immediate(c.receive(rc, 0, 0, 1)), ibv.WC{Len: 1}},
		{"write", immediate(c.receive(rc, 0, 0, 1)).flags(10), ibv.WC{Op: ibv.OpRecvWriteImm, Len: 1, Imm: 0x01020304, Flags: ibv.WCImm}},
		{"UD has no write", immediate(c.receive(ud, 0, 0, 1)).flags(14), ibv.WC{Len: 1, Imm: 0x01020304, Flags: ibv.WCImm | ibv.WCGRH}},
		{"source QP", c.receive(ud, 0, 0xabf00000, 1).u16(22, 0xcdef), ibv.WC{Len: 1, Flags: ibv.WCGRH, SrcQP: 0xabcdef}},
	} {
		c.receives(5)
		test.cqe[28] = byte(index)
		r.inject(c.SendCQ(), test.cqe)
		test.want.ID, test.want.QP, test.want.Op = 5, c.QP, max(test.want.Op, ibv.OpRecv)
		require.Equal(t, []ibv.WC{test.want}, r.poll(c.SendCQ(), 2), test.name)
	}
}

func TestIndicesAreChecked(t *testing.T) {
	eachModel(t, func(t *testing.T, model string) {
		r := newRig(t, model)
		c := r.qp(ibv.QPConfig{RecvDepth: 7}) // a ring of 8
		cq := c.SendCQ()
		r.refuses(cq, c.receive(rc, 0, 0, 1), "not at index 0")
		r.refuses(cq, c.request(0, 1), "no outstanding send at index 1")
		c.receives(1, 2)
		c.sends(3)
		for _, kind := range []byte{rc, ud, raw} {
			r.refuses(cq, c.receive(kind, 0, 8, 1), "not at index 8")
			r.refuses(cq, c.receive(kind, 0, 1, 1), "not at index 1")
		}
		r.refuses(cq, c.receive(rc, 0, 0, 1).flags(1), "wrong kind of queue")
		r.refuses(cq, c.request(0, 0), "no outstanding send at index 0")
		r.refuses(cq, c.request(0, 2), "no outstanding send at index 2")
		r.refuses(cq, c.failure(4, 1), "no outstanding send")
		r.inject(cq, c.receive(rc, 0, 0, 1), c.request(0, 1))
		require.Equal(t, []ibv.WC{c.received(1, ok, 1), c.sent(3, ok, 0)}, r.poll(cq, 4))
		r.refuses(cq, c.terminal(none, 8), "no index 8")
		r.refuses(cq, c.terminal(2, none), "no outstanding send at index 2")
		require.Equal(t, []ibv.WC{c.received(2, flushed, 0)}, r.poll(cq, 4))

		srq := must(r.pd.CreateSRQ(ibv.SRQConfig{Depth: 3}))
		s := r.qp(ibv.QPConfig{SRQ: srq})
		require.NoError(t, srq.Recv(4, r.mr.Buffer()))
		r.refuses(s.SendCQ(), s.receive(rc, 0, 3, 1).flags(1), "no outstanding receive at index 3")
		r.refuses(s.SendCQ(), s.receive(rc, 0, 1, 1).flags(1), "no outstanding receive at index 1")
		r.refuses(s.SendCQ(), s.receive(rc, 0, 0, 1), "wrong kind of queue")
	})
}

func TestUnknownCQEsAreReported(t *testing.T) {
	r := newRig(t, "bnxt-p5")
	cq := r.cq(32)
	for kind := byte(raw + 1); kind < terminal; kind++ {
		r.refuses(cq, newCQE(kind, 0), "unknown type")
	}
	r.refuses(cq, newCQE(cutoff, 0), "no resize")
	r.refuses(cq, newCQE(cutoff, 1), "status 0x1")
	require.Empty(t, r.poll(cq, 1))
}

func TestHandlesAreNotPointers(t *testing.T) {
	r := newRig(t, "bnxt-p5")
	cq := r.cq(32)
	old := r.qp(ibv.QPConfig{SendCQ: cq})
	require.NoError(t, old.Close())
	c, elsewhere := r.qp(ibv.QPConfig{SendCQ: cq}), r.qp(ibv.QPConfig{})
	require.Equal(t, uint32(old.handle), uint32(c.handle), "the index is reused")
	c.receives(1)
	c.sends(2)
	elsewhere.sends(3)
	for _, other := range []conn{old, elsewhere, {handle: 0}, {handle: 0xdeadbeef00}} {
		r.refuses(cq, other.request(0, 1), "no QP")
		r.refuses(cq, other.receive(rc, 0, 0, 1), "no QP")
		r.inject(cq, other.terminal(none, none))
	}
	require.Empty(t, r.poll(cq, 1))
}

// TestProviderFaults has the right values where libbnxt_re gives others. A
// provider may have either, so that one which is mended passes too.
func TestProviderFaults(t *testing.T) {
	for name, run := range map[string]func(r *rig, c conn) (right, wrong []ibv.WC){
		"source QP": func(r *rig, _ conn) (right, wrong []ibv.WC) {
			c := r.qp(ibv.QPConfig{Transport: ibv.UD, SendCQ: r.first})
			c.receives(1)
			r.inject(c.SendCQ(), c.receive(ud, 0, 0xab000000, 40).u16(22, 0xcdef))
			from := func(qp uint32) []ibv.WC {
				return []ibv.WC{{ID: 1, QP: c.QP, Op: ibv.OpRecv, Len: 40, Flags: ibv.WCGRH, SrcQP: qp}}
			}
			return from(0xabcdef), from(0x08cdef)
		},
		"error after unsignalled sends": func(r *rig, c conn) (right, wrong []ibv.WC) {
			c.sends(101, 102)
			r.inject(c.SendCQ(), c.failure(7, 1))
			return []ibv.WC{c.sent(102, ibv.StatusRemoteAccess, 7)}, []ibv.WC{c.sent(101, ibv.StatusRemoteAccess, 7), c.sent(102, flushed, 0)}
		},
		"successes in a terminal CQE": func(r *rig, c conn) (right, wrong []ibv.WC) {
			c.sends(1, 2)
			r.inject(c.SendCQ(), c.terminal(1, 0))
			return []ibv.WC{c.sent(1, ok, 0), c.sent(2, flushed, 0)}, []ibv.WC{c.sent(1, flushed, 0), c.sent(2, flushed, 0)}
		},
		"invalidate flag": func(r *rig, c conn) (right, wrong []ibv.WC) {
			c.receives(1)
			r.inject(c.SendCQ(), c.receive(rc, 0, 0, 8).u32(4, 0x1234).flags(4))
			wc := c.received(1, ok, 8)
			wc.Flags, wc.Imm = ibv.WCInvalidated, 0x1234
			return []ibv.WC{wc}, []ibv.WC{c.received(1, ok, 8)}
		},
		// Package ibv takes the operation from its own record, on either path.
		"opcode of a flushed send": func(r *rig, c conn) (right, wrong []ibv.WC) {
			c.sends(1)
			r.inject(c.SendCQ(), c.terminal(0, 0))
			right = []ibv.WC{c.sent(1, flushed, 0)}
			return right, right
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "bnxt-p5")
			right, _ := run(r, r.qp(ibv.QPConfig{}))
			require.Equal(t, right, r.poll(r.first, 1))

			r = openRig(t, "bnxt-p5")
			right, wrong := run(r, r.qp(ibv.QPConfig{}))
			got := r.poll(r.first, 1)
			for _, wcs := range [][]ibv.WC{got, right, wrong} {
				for i := range wcs {
					wcs[i].VendorErr = 0 // old providers give none
				}
			}
			require.Contains(t, [][]ibv.WC{right, wrong}, got)
			t.Log("the provider is right:", slices.Equal(got, right))
		})
	}
}

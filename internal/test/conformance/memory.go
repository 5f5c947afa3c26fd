package conformance

import (
	"math"
	"os"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/ibv"
)

func memoryCases() []testCase {
	return slices.Concat(each("window", window, connected, Windows), []testCase{
		test("allocated", allocated),
		test("go_slice", goSlice),
		test("closed_before_polling", func(e *env) { closedBeforePolling(e, ibv.OpRecv, nil) }),
		test("closed_before_polling_read", func(e *env) { closedBeforePolling(e, ibv.OpRead, nil) }),
		test("closed_before_polling_SRQ", func(e *env) { closedBeforePolling(e, ibv.OpRecv, e.srq(ibv.SRQConfig{InlineRecv: true})) }, SRQ),
		test("mapping", mapping),
		test("read_only_mapping", readOnlyMapping),
		test("foreign", foreign),
		test("iova", iova, IOVA),
		test("many_PDs", manyPDs),
		test("bad_registrations", badRegistrations),
		test("reregister", reregister, Reregister),
		test("dmabuf", dmabuf, DMABuf),
		test("on_demand", onDemand, OnDemand),
		test("window_bounds", func(e *env) {
			windowRefuses(e, func(wr *ibv.SendWR, _ *ibv.MW) { wr.Remote.Addr-- })
			windowRefuses(e, func(wr *ibv.SendWR, _ *ibv.MW) { wr.Remote.Addr++ })
		}, Windows),
		test("window_rights", func(e *env) {
			windowRefuses(e, func(wr *ibv.SendWR, _ *ibv.MW) { wr.Op = ibv.OpWrite })
			windowRefuses(e, func(_ *ibv.SendWR, mw *ibv.MW) { check(mw.Close()) })
		}, Windows),
		test("window_outlives_QP", windowOutlivesQP, Windows),
		test("window_needs_right", windowNeedsRight, Windows),
		test("send_with_invalidate", sendWithInvalidate, Windows),
	})
}

var (
	page       = os.Getpagesize()
	remoteOpen = ibv.MRConfig{Access: ibv.AccessRemote}
)

func addressOf(mem []byte) uintptr { return uintptr(unsafe.Pointer(&mem[0])) }

// mmap maps the file, or anonymous memory for -1. The case's QPs close before it goes.
func (e *env) mmap(fd, size int) []byte {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANON
	}
	mem := must(unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, flags))
	dev := e.dev
	e.cleanup(func() {
		closeIfOpen(dev)
		check(unix.Munmap(mem))
	})
	return mem
}

// exercise uses mr in all four roles, with a short and a long message. mem is its memory.
func (e *env) exercise(mr *ibv.MR, mem []byte) {
	a, b := e.rc()
	for i, size := range []int{16, min(mr.Len(), sideMemory, int(e.port().MaxMessage)) - 1} {
		at := mr.Len() - size
		buf, there, other := mr.Slice(at, at+size), mem[at:at+size], b.buf(0, size)

		fill(there, i)
		check(b.Recv(1, other))
		a.do(ibv.SendWR{Buf: buf})
		b.received(ibv.WC{ID: 1, Len: uint32(size)})
		e.holds(other.Bytes(), there)

		fill(other.Bytes(), i+2)
		check(a.Recv(2, buf))
		b.do(ibv.SendWR{Buf: other})
		a.received(ibv.WC{ID: 2, Len: uint32(size)})
		e.holds(there, other.Bytes())

		fill(other.Bytes(), i+4)
		a.do(ibv.SendWR{Op: ibv.OpRead, Buf: buf, Remote: other.Remote()})
		e.holds(there, other.Bytes())

		if !e.writes() {
			continue
		}
		fill(other.Bytes(), i+6)
		b.do(ibv.SendWR{Op: ibv.OpWrite, Buf: other, Remote: buf.Remote()})
		e.holds(there, other.Bytes())
	}
}

func allocated(e *env) {
	for _, cfg := range []ibv.MRConfig{{}, {RelaxedOrdering: true}, {HugePages: true}} {
		cfg.Access = ibv.AccessRemote
		mr := must(e.pd.Alloc(3*page+5, cfg))
		mem, align := mr.Bytes(), page
		if cfg.HugePages {
			align = 2 << 20
		}
		require.Len(e, mem, 3*page+5)
		require.Zero(e, addressOf(mem)%uintptr(align))
		e.holds(mem, nil)
		e.exercise(mr, mem)
		fill(mem, 1)
		check(mr.Close())
		e.holds(mem, pattern(len(mem), 1))
	}
}

//go:noinline
func growStack(depth int) byte {
	var frame [1024]byte
	if depth > 0 {
		frame[depth%len(frame)] = growStack(depth - 1)
	}
	return frame[1]
}

// goSlice registers what would be on the stack, and keeps no reference to it.
func goSlice(e *env) {
	a, b := e.rc()
	e.together(func() {
		var local [300]byte
		mr := must(e.pd.Register(local[3:], remoteOpen))
		growStack(200)
		e.exercise(mr, local[3:])

		remote := must(e.pd.Register(pattern(300, 1), remoteOpen)).Remote()
		runtime.GC()
		var reuse [][]byte
		for range 1000 {
			reuse = append(reuse, pattern(300, 2))
		}
		b.do(ibv.SendWR{Op: ibv.OpRead, Buf: b.buf(0, 300), Remote: remote})
		e.holds(b.mr.Bytes(), pattern(300, 1))
		runtime.KeepAlive(reuse)
	})
	a.ping()
}

// closedBeforePolling closes a region whose payload may still be in a completion.
// Either the poller leaves the memory alone, or it has not gone to anyone else.
func closedBeforePolling(e *env, op ibv.Op, srq *ibv.SRQ) {
	const size = 24
	a, b := join(e.side(ibv.QPConfig{InlineRecv: true, SRQ: srq}), e.side(ibv.QPConfig{}), patient)
	fill(b.buf(0, size).Bytes(), 1)
	mr := must(e.pd.Register(make([]byte, size), ibv.MRConfig{}))
	switch {
	case op == ibv.OpRead:
		check(b.Recv(2, ibv.Buffer{}))
		a.post(ibv.SendWR{Op: op, Buf: mr.Buffer(), Remote: b.mr.Remote()}, ibv.SendWR{Flags: ibv.SendFence | ibv.SendUnsignalled})
		b.received(ibv.WC{ID: 2})
	case srq != nil:
		check(srq.Recv(0, mr.Buffer()))
	default:
		check(a.Recv(0, mr.Buffer()))
	}
	if op == ibv.OpRecv {
		b.do(ibv.SendWR{Buf: b.buf(0, size)})
	}
	check(mr.Close())
	runtime.GC()
	others := make([][]byte, 20_000)
	for i := range others {
		others[i] = make([]byte, size)
	}
	require.Equal(e, op, e.next(a.SendCQ()).Op)
	require.False(e, slices.ContainsFunc(others, func(mem []byte) bool { return mem[0] != 0 }), "the poller wrote to a stranger's memory")
}

func mapping(e *env) {
	mem := e.mmap(-1, 4*page)[page-7:]
	mr := must(e.pd.Register(mem, remoteOpen))
	e.exercise(mr, mem)
	check(mr.Close())
	e.holds(fill(mem, 1), pattern(len(mem), 1)) // it is still mapped
}

func readOnlyMapping(e *env) {
	mem := fill(e.mmap(-1, page), 1)
	check(unix.Mprotect(mem, unix.PROT_READ))
	e.refused(errorOf(e.pd.Register(mem, ibv.MRConfig{})), syscall.EFAULT, "ReadOnly")
	mr := must(e.pd.Register(mem, ibv.MRConfig{ReadOnly: true, Access: ibv.AccessRemoteRead}))
	a, b := e.rc()
	a.do(ibv.SendWR{Op: ibv.OpWrite, Buf: mr.Buffer(), Remote: b.mr.Remote()})
	a.do(ibv.SendWR{Op: ibv.OpRead, Buf: a.buf(0, page), Remote: mr.Remote()})
	e.holds(a.mr.Bytes(), mem)
	e.holds(b.mr.Bytes(), mem)

	// The adapter would not look at the key, and the poller would crash.
	a, b = e.pair(ibv.QPConfig{InlineRecv: true, MaxRecvSGE: 2})
	buf := mr.Slice(0, 8)
	e.refused(a.Recv(1, buf), ibv.ErrBadBuffer, "read-only")
	e.refused(errorOf(a.PostRecv([]ibv.RecvWR{{Buf: a.buf(0, 1), More: []ibv.Buffer{buf}}})), ibv.ErrBadBuffer, "read-only")
	e.refused(errorOf(a.PostSend([]ibv.SendWR{{Op: ibv.OpRead, Buf: buf, Remote: b.mr.Remote()}})), ibv.ErrBadBuffer, "read-only")
	a.do(ibv.SendWR{Op: ibv.OpWrite, Buf: buf, Remote: b.mr.Remote()})
}

func foreign(e *env) {
	mem := e.mmap(-1, 2*page)
	mr := must(e.pd.RegisterForeign(addressOf(mem), len(mem), remoteOpen))
	require.Nil(e, mr.Bytes())
	require.Nil(e, mr.Slice(0, 8).Bytes())
	e.exercise(mr, mem)

	a, b := e.pair(ibv.QPConfig{InlineRecv: true})
	buf := mr.Slice(0, 8)
	e.refused(errorOf(a.PostSend([]ibv.SendWR{{Flags: ibv.SendInline, Buf: buf}})), ibv.ErrBadBuffer, "foreign")
	e.refused(errorOf(a.PostSend([]ibv.SendWR{{Op: ibv.OpRead, Buf: buf, Remote: b.mr.Remote()}})), ibv.ErrBadBuffer, "InlineRecv")
	e.refused(a.Recv(1, buf), ibv.ErrBadBuffer, "InlineRecv")
	a.ping()
}

func iova(e *env) {
	for _, cfg := range []ibv.MRConfig{{ZeroBased: true}, {IOVA: 0x7654_3210_0000_0000}} {
		cfg.Access = ibv.AccessRemote
		mr := must(e.pd.Alloc(2*page, cfg))
		require.Equal(e, cfg.IOVA, mr.Remote().Addr)
		e.exercise(mr, mr.Bytes())
		if e.has(Inline) {
			a, b := e.pair(ibv.QPConfig{MaxInline: e.maxInline()})
			out := mr.Slice(9, 30)
			a.do(ibv.SendWR{Op: ibv.OpWrite, Flags: ibv.SendInline, Buf: out, Remote: b.mr.Remote()})
			e.holds(b.mr.Bytes(), out.Bytes())
		}
	}
}

func manyPDs(e *env) {
	first := e.alloc(page)
	e.pd = must(e.dev.AllocPD())
	second := must(e.pd.Register(first.Bytes(), remoteOpen))
	a, _ := e.rc()
	e.refused(a.Send(1, first.Buffer()), ibv.ErrBadBuffer, "another PD")
	check(first.Close())
	e.exercise(second, first.Bytes())
}

func badRegistrations(e *env) {
	mem := e.alloc(page).Bytes()
	for _, cfg := range []ibv.MRConfig{
		{Access: 1 << 30}, {ReadOnly: true, Access: ibv.AccessRemoteWrite}, {IOVA: 1}, {IOVA: uint64(page), ZeroBased: true},
		{IOVA: math.MaxUint64 - uint64(page) + 1},
	} {
		e.refused(errorOf(e.pd.Register(mem, cfg)), os.ErrInvalid)
	}
	e.refused(errorOf(e.pd.Register(nil, ibv.MRConfig{})), os.ErrInvalid)
	e.refused(errorOf(e.pd.Alloc(-1, ibv.MRConfig{})), os.ErrInvalid)
	e.refused(errorOf(e.pd.Alloc(math.MaxInt, ibv.MRConfig{})), ibv.ErrLimit)
	e.refused(errorOf(e.pd.RegisterDMABuf(-1, 0, page, ibv.MRConfig{})), os.ErrInvalid)
	hole := e.mmap(-1, page)
	check(unix.Mprotect(hole, unix.PROT_NONE))
	e.refused(errorOf(e.pd.RegisterForeign(addressOf(hole), page, ibv.MRConfig{})), syscall.EFAULT, "mapped")
}

func reregister(e *env) {
	a, _ := e.rc()
	mr := must(e.pd.Alloc(page, ibv.MRConfig{}))
	stale := mr.Buffer()
	check(mr.Reregister(ibv.ReregisterConfig{SetAccess: true, Access: ibv.AccessRemote}))
	e.exercise(mr, mr.Bytes())
	e.refused(a.Send(1, stale), ibv.ErrBadBuffer, "re-registered")

	mem := make([]byte, 3*page)
	check(mr.Reregister(ibv.ReregisterConfig{Memory: mem}))
	require.Equal(e, len(mem), mr.Len())
	e.exercise(mr, mem)

	old := e.pd
	e.pd = must(e.dev.AllocPD())
	check(mr.Reregister(ibv.ReregisterConfig{PD: e.pd}))
	check(old.Close())
	e.refused(mr.Reregister(ibv.ReregisterConfig{PD: old}), os.ErrClosed)
	e.exercise(mr, mem)

	check(mr.Reregister(ibv.ReregisterConfig{SetAccess: true}))
	a, _ = e.rc()
	a.fails(ibv.SendWR{Op: ibv.OpWrite, Buf: a.buf(0, 8), Remote: mr.Remote()}, ibv.StatusRemoteAccess)
}

func dmabuf(e *env) {
	f := e.file(4 * page)
	mem := e.mmap(int(f.Fd()), 4*page)
	mr := must(e.pd.RegisterDMABuf(int(f.Fd()), uint64(page), 2*page, remoteOpen))
	check(f.Close())
	require.Nil(e, mr.Bytes())
	require.Equal(e, uint64(page), mr.Remote().Addr)
	e.exercise(mr, mem[page:])
	e.holds(mem[:page], nil)
	e.holds(mem[3*page:], nil)
}

func onDemand(e *env) {
	mem := e.mmap(-1, 8*page)
	// A hole, which pinning would refuse, shows that the flag reached the adapter.
	check(unix.Mprotect(mem[:page], unix.PROT_NONE))
	must(e.pd.Register(mem, ibv.MRConfig{OnDemand: true}))

	mr := must(e.pd.Register(mem[page:], ibv.MRConfig{OnDemand: true, Access: ibv.AccessRemote}))
	for _, advice := range []ibv.Advice{ibv.AdvisePrefetch, ibv.AdvisePrefetchWrite} {
		check(e.pd.Advise(mr.Slice(page, 3*page), ibv.AdviseConfig{Advice: advice, Wait: true}))
	}
	e.exercise(mr, mem[page:])
	require.Error(e, e.pd.Advise(e.alloc(page).Buffer(), ibv.AdviseConfig{Wait: true}), "the region is pinned")
	e.refused(e.pd.Advise(mr.Slice(0, 8*page), ibv.AdviseConfig{}), ibv.ErrBadBuffer)
	e.refused(e.pd.Advise(mr.Buffer(), ibv.AdviseConfig{Advice: 9}), os.ErrInvalid)
}

// bound binds a new window on s to part of a region that is otherwise shut.
func (s *side) bound(access ibv.Access) (*ibv.MW, ibv.Buffer, ibv.RemoteBuffer) {
	mw, buf := must(s.PD().AllocMW(ibv.MWConfig{})), s.e.bindable().Slice(128, 256)
	bind, remote := mw.Bind(buf, access)
	s.do(bind)
	require.Equal(s.e, remote.Key, mw.Key())
	return mw, buf, remote
}

// window binds and invalidates, alone and in one batch with what depends on it.
func window(e *env, tr ibv.Transport) {
	a, b := e.pair(ibv.QPConfig{Transport: tr, SendDepth: 4})
	mw, buf, remote := b.bound(ibv.AccessRemoteWrite)
	out := a.buf(0, buf.Len())
	for round := range 10 {
		fill(out.Bytes(), round)
		check(b.Recv(1, ibv.Buffer{}))
		wr := ibv.SendWR{ID: 1, Op: ibv.OpWriteImm, Buf: out, Remote: remote}
		a.do(wr)
		b.arrived(wr)
		e.holds(buf.Bytes(), out.Bytes())

		inv, tell := ibv.SendWR{ID: 2, Op: ibv.OpLocalInv, Key: remote.Key}, ibv.SendWR{ID: 3}
		var bind ibv.SendWR
		bind, remote = mw.Bind(buf, ibv.AccessRemoteWrite)
		require.NotEqual(e, inv.Key, remote.Key)
		check(a.Recv(3, ibv.Buffer{}))
		b.post(inv, bind, tell)
		e.expect(b.SendCQ(), b.done(inv, 0), b.done(bind, 0), b.done(tell, 0))
		a.arrived(tell)
	}
	b.do(ibv.SendWR{Op: ibv.OpLocalInv, Key: remote.Key})
	if tr == ibv.RC {
		clear(buf.Bytes())
		a.fails(ibv.SendWR{Op: ibv.OpWrite, Buf: out, Remote: remote}, ibv.StatusRemoteAccess)
		e.holds(buf.Bytes(), nil)
	}
}

// windowRefuses reads through a window, and then cannot once spoil has run.
func windowRefuses(e *env, spoil func(*ibv.SendWR, *ibv.MW)) {
	a, b := e.rc()
	mw, buf, remote := b.bound(ibv.AccessRemoteRead)
	fill(buf.Bytes(), 1)
	wr := ibv.SendWR{Op: ibv.OpRead, Buf: a.buf(0, buf.Len()), Remote: remote}
	a.do(wr)
	e.holds(a.mr.Bytes(), buf.Bytes())
	spoil(&wr, mw)
	a.fails(wr, ibv.StatusRemoteAccess)
}

func windowOutlivesQP(e *env) {
	mw := must(e.pd.AllocMW(ibv.MWConfig{}))
	for round := range 3 {
		a, b := e.rc()
		mr := e.bindable()
		bind, remote := mw.Bind(mr.Slice(0, 64), ibv.AccessRemoteRead)
		b.do(bind)
		fill(mr.Bytes()[:64], round)
		a.do(ibv.SendWR{Op: ibv.OpRead, Buf: a.buf(0, 64), Remote: remote})
		e.holds(a.mr.Bytes(), pattern(64, round))
		check(b.Close())
		check(mr.Close())
	}
}

// windowNeedsRight takes a refusal at the post or in the completion, for
// providers differ, but no window that works.
func windowNeedsRight(e *env) {
	a, _ := e.rc()
	bind, _ := must(e.pd.AllocMW(ibv.MWConfig{})).Bind(a.buf(0, 64), ibv.AccessRemoteRead)
	if n, _ := a.PostSend([]ibv.SendWR{bind}); n == 0 {
		a.ping()
		return
	}
	e.expect(a.SendCQ(), a.done(bind, ibv.StatusBind))
}

func sendWithInvalidate(e *env) {
	a, b := e.rc()
	_, buf, remote := b.bound(ibv.AccessRemoteWrite)
	write := ibv.SendWR{Op: ibv.OpWrite, Buf: a.buf(0, 100), Remote: remote}
	a.do(write)
	fill(write.Buf.Bytes(), 1)
	check(b.Recv(1, b.buf(0, 100)))
	a.do(ibv.SendWR{Op: ibv.OpSendInv, Key: remote.Key, Buf: write.Buf})
	got := e.next(b.RecvCQ())
	e.holds(b.mr.Bytes(), write.Buf.Bytes())
	a.fails(write, ibv.StatusRemoteAccess)
	e.holds(buf.Bytes(), nil)
	e.same(ibv.WC{ID: 1, QP: b.QP, Op: ibv.OpRecv, Len: 100, Flags: ibv.WCInvalidated, Imm: remote.Key}, got)
}

package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/rdmacore"
	"github.com/goibv/goibv/mlx5dv"
)

func keyCases() []testCase {
	return needing(Keys,
		test("list", keyList),
		test("pattern", keyPattern),
		test("bounds_and_rights", keyBounds),
		test("invalidate", keyInvalidate),
		test("bad_layouts", badLayouts),
		test("closing", keyClosing),
		test("closing_under_two_QPs", keyClosingInUse),
		test("bad_signatures", badSignatures, Signatures),
		test("insert_and_strip", insertAndStrip, Signatures),
		test("signature_vectors", signatureVectors, Signatures),
		test("damaged_blocks", damagedBlocks, Signatures),
	)
}

// keyed is a pair whose QPs can configure keys.
func (e *env) keyed() (a, b *side) {
	cfg, opts := ibv.QPConfig{SendDepth: 4}, mlx5dv.QPOptions{KeyEntries: 8, Signatures: e.has(Signatures)}
	return join(e.vendorSide(cfg, opts), e.vendorSide(cfg, opts), patient)
}

func (e *env) key(cfg mlx5dv.KeyConfig) *mlx5dv.Key { return must(mlx5dv.CreateKey(e.pd, cfg)) }

func (s *side) configure(key *mlx5dv.Key, layout mlx5dv.Layout) ibv.Buffer {
	whole := must(key.Configure(s.QP, 77, &layout, 0))
	s.e.expect(s.SendCQ(), ibv.WC{ID: 77, QP: s.QP, Op: ibv.OpConfigureKey})
	return whole
}

func keyList(e *env) {
	a, b := e.keyed()
	key := e.key(mlx5dv.KeyConfig{MaxEntries: 8})
	for round := range 24 {
		var parts []ibv.Buffer
		for i := range 1 + round%8 {
			parts = append(parts, a.buf((8-i)*page+round, 10+i*100))
		}
		whole := a.configure(key, mlx5dv.Layout{Buffers: parts, Access: ibv.AccessRemote})
		size := len(gather(parts))
		require.Equal(e, size, whole.Len())
		theirs := b.buf(0, size)

		fill(theirs.Bytes(), round)
		b.do(ibv.SendWR{Op: ibv.OpWrite, Buf: theirs, Remote: whole.Remote()})
		e.holds(gather(parts), theirs.Bytes())

		fill(a.mr.Bytes(), round+1)
		check(b.Recv(1, theirs))
		a.do(ibv.SendWR{Buf: whole.Slice(3, size)})
		b.received(ibv.WC{ID: 1, Len: uint32(size - 3)})
		e.holds(theirs.Bytes()[:size-3], gather(parts)[3:])
	}
}

// keyPattern has the pattern of rdma-core's tests. The send needs no wait for the layout.
func keyPattern(e *env) {
	a, b := e.keyed()
	mem := fill(a.mr.Bytes(), 1)
	layout := mlx5dv.Layout{Pattern: []mlx5dv.Stride{{Buf: a.buf(0, 28), Size: 8, Skip: 2}, {Buf: a.buf(32, 28), Size: 8, Skip: 2}}, Repeat: 3}
	check(b.Recv(1, b.buf(0, 100)))
	whole := must(e.key(mlx5dv.KeyConfig{}).Configure(a.QP, 1, &layout, ibv.SendUnsignalled))
	a.do(ibv.SendWR{Buf: whole})
	b.received(ibv.WC{ID: 1, Len: 48})
	e.holds(b.mr.Bytes(), slices.Concat(mem[0:8], mem[32:40], mem[10:18], mem[42:50], mem[20:28], mem[52:60]))

	want, sent := slices.Clone(mem), fill(b.buf(0, 48).Bytes(), 2)
	for i, at := range []int{0, 32, 10, 42, 20, 52} {
		copy(want[at:], sent[i*8:][:8])
	}
	check(a.Recv(2, whole))
	b.do(ibv.SendWR{Buf: b.buf(0, 48)})
	a.received(ibv.WC{ID: 2, Len: 48})
	e.holds(mem, want)
}

func keyBounds(e *env) {
	for _, attempt := range []func(*ibv.SendWR){
		func(wr *ibv.SendWR) { wr.Remote.Addr++ },
		func(wr *ibv.SendWR) { wr.Op = ibv.OpWrite },
	} {
		a, b := e.keyed()
		whole := a.configure(e.key(mlx5dv.KeyConfig{}), mlx5dv.Layout{Buffers: []ibv.Buffer{a.buf(0, 8), a.buf(16, 8)}, Access: ibv.AccessRemoteRead})
		wr := ibv.SendWR{Op: ibv.OpRead, Buf: b.buf(0, 16), Remote: whole.Remote()}
		b.do(wr)
		attempt(&wr)
		b.fails(wr, ibv.StatusRemoteAccess)
	}
}

func keyInvalidate(e *env) {
	for _, byPeer := range []bool{false, !rdmacore.Before(43)} {
		a, b := e.keyed()
		key, layout := e.key(mlx5dv.KeyConfig{RemoteInvalidate: byPeer}), mlx5dv.Layout{Buffers: []ibv.Buffer{a.buf(0, 8)}, Access: ibv.AccessRemote}
		e.refused(key.Invalidate(a.QP, 1, 0), os.ErrInvalid, "not configured")
		for range 2 {
			whole := a.configure(key, layout)
			b.do(ibv.SendWR{Op: ibv.OpRead, Buf: b.buf(0, 8), Remote: whole.Remote()})
			if remote := whole.Remote().Key; byPeer {
				check(a.Recv(2, ibv.Buffer{}))
				b.do(ibv.SendWR{Op: ibv.OpSendInv, Key: remote})
				a.received(ibv.WC{ID: 2, Flags: ibv.WCInvalidated, Imm: remote})
				continue
			}
			check(key.Invalidate(a.QP, 2, 0))
			e.expect(a.SendCQ(), ibv.WC{ID: 2, QP: a.QP, Op: ibv.OpLocalInv})
			e.refused(a.Send(3, whole), ibv.ErrBadBuffer, "not configured")
		}
		remote := a.configure(key, layout).Remote()
		check(key.Invalidate(a.QP, 4, 0))
		e.next(a.SendCQ())
		b.fails(ibv.SendWR{Op: ibv.OpRead, Buf: b.buf(0, 8), Remote: remote}, ibv.StatusRemoteAccess)
	}
}

func badLayouts(e *env) {
	a, _ := e.keyed()
	key, part := e.key(mlx5dv.KeyConfig{}), a.buf(0, 64)
	one := []ibv.Buffer{part}
	nested, foreign := a.configure(e.key(mlx5dv.KeyConfig{}), mlx5dv.Layout{Buffers: one}), must(must(e.dev.AllocPD()).Alloc(8, remoteOpen))
	for _, bad := range []struct {
		layout mlx5dv.Layout
		cause  error
		word   string
	}{
		{mlx5dv.Layout{}, os.ErrInvalid, "empty"},
		{mlx5dv.Layout{Buffers: []ibv.Buffer{part, {}}}, ibv.ErrBadBuffer, "buffer 1"},
		{mlx5dv.Layout{Buffers: []ibv.Buffer{nested}}, ibv.ErrBadBuffer, "another key's"},
		{mlx5dv.Layout{Buffers: []ibv.Buffer{foreign.Buffer()}}, ibv.ErrBadBuffer, "another PD"},
		{mlx5dv.Layout{Buffers: slices.Repeat(one, 5)}, ibv.ErrLimit, "MaxEntries is 4"},
		{mlx5dv.Layout{Buffers: slices.Repeat(one, 9)}, ibv.ErrLimit, "KeyEntries is 8"},
		{mlx5dv.Layout{Buffers: one, Access: ibv.AccessBind}, os.ErrInvalid, "access"},
		{mlx5dv.Layout{Buffers: one, Repeat: 2}, os.ErrInvalid, "Repeat 2"},
		{mlx5dv.Layout{Pattern: []mlx5dv.Stride{{Buf: part, Size: 8, Skip: 8}}, Repeat: 5}, ibv.ErrBadBuffer, "too few for 5 rounds"},
		{mlx5dv.Layout{Buffers: one, Wire: mlx5dv.Protection{Guard: mlx5dv.GuardCRC32}}, os.ErrInvalid, "Signature"},
	} {
		e.refused(errorOf(key.Configure(a.QP, 1, &bad.layout, 0)), bad.cause, bad.word)
	}
	plain, _ := e.rc()
	e.refused(errorOf(key.Configure(plain.QP, 1, &mlx5dv.Layout{Buffers: one}, 0)), os.ErrInvalid, "KeyEntries")
	a.ping()
}

func keyClosing(e *env) {
	a, b := e.keyed()
	key, layout := e.key(mlx5dv.KeyConfig{}), mlx5dv.Layout{Buffers: []ibv.Buffer{a.buf(0, 8)}, Access: ibv.AccessRemote}
	whole := must(key.Configure(a.QP, 1, &layout, 0))
	e.refused(key.Close(), syscall.EBUSY, "has not completed")
	e.next(a.SendCQ())
	remote := whole.Remote()
	check(key.Close())
	e.refused(key.Close(), os.ErrClosed)
	e.refused(errorOf(key.Configure(a.QP, 1, &layout, 0)), os.ErrClosed)
	e.refused(a.Send(2, whole), ibv.ErrBadBuffer, "closed")
	b.fails(ibv.SendWR{Op: ibv.OpRead, Buf: b.buf(0, 8), Remote: remote}, ibv.StatusRemoteAccess)

	key = e.key(mlx5dv.KeyConfig{})
	check(e.pd.Close())
	e.refused(key.Close(), os.ErrClosed)
}

// A key that closes while two QPs configure it must not come back to life.
func keyClosingInUse(e *env) {
	a, b := e.keyed()
	layout := mlx5dv.Layout{Buffers: []ibv.Buffer{a.buf(0, 8)}}
	for range 20 {
		key := e.key(mlx5dv.KeyConfig{})
		whole := a.configure(key, layout)
		check(key.Invalidate(a.QP, 1, 0))
		e.next(a.SendCQ())
		var (
			group sync.WaitGroup
			errs  [2]error
		)
		for i, s := range []*side{a, b} {
			group.Go(func() { _, errs[i] = key.Configure(s.QP, 2, &layout, 0) })
		}
		closing := key.Close()
		group.Wait()
		for i, s := range []*side{a, b} {
			if errs[i] != nil {
				e.refused(errs[i], os.ErrClosed)
			} else if e.next(s.SendCQ()).Status != ibv.StatusSuccess { // the key went first
				a, b = e.keyed()
			}
		}
		if closing != nil {
			e.refused(closing, syscall.EBUSY)
			check(key.Close())
		}
		e.refused(a.Send(3, whole), ibv.ErrBadBuffer, "closed")
	}
}

// Each bad layout follows a good one that is much like it.
func badSignatures(e *env) {
	a, _ := e.keyed()
	key, t10 := e.key(signing), mlx5dv.Protection{Guard: mlx5dv.GuardT10CRC}
	opts := mlx5dv.QPOptions{KeyEntries: 8}
	plain, _ := join(e.vendorSide(ibv.QPConfig{}, opts), e.vendorSide(ibv.QPConfig{}, opts), patient)
	good := mlx5dv.Layout{Buffers: []ibv.Buffer{a.buf(0, 2*520)}, Memory: t10, Wire: mlx5dv.Protection{Guard: mlx5dv.GuardCRC32C}}
	for word, spoil := range map[string]func(l *mlx5dv.Layout){
		"a block with its signature 520": func(l *mlx5dv.Layout) { l.Buffers = []ibv.Buffer{a.buf(0, 1024)} },
		"a block on the wire 4096":       func(l *mlx5dv.Layout) { l.Wire.BlockSize = 4096 },
		"blocks of 500":                  func(l *mlx5dv.Layout) { l.Memory.BlockSize = 500 },
		"has no tags":                    func(l *mlx5dv.Layout) { l.Wire.RefTag = 1 },
		"Escape 3":                       func(l *mlx5dv.Layout) { l.Memory.Escape = 3 },
	} {
		require.Equal(e, 2*516, a.configure(key, good).Len())
		bad := good
		spoil(&bad)
		for range 2 {
			e.refused(errorOf(key.Configure(a.QP, 1, &bad, 0)), os.ErrInvalid, word)
		}
	}
	a.configure(key, good)
	e.refused(errorOf(key.Configure(plain.QP, 1, &good, 0)), os.ErrInvalid, "with Signatures")
	a.ping()
}

var signing = mlx5dv.KeyConfig{Signature: true}

func fieldSize(p mlx5dv.Protection) int {
	return map[mlx5dv.Guard]int{mlx5dv.GuardT10CRC: 8, mlx5dv.GuardT10IP: 8, mlx5dv.GuardCRC32: 4, mlx5dv.GuardCRC32C: 4, mlx5dv.GuardCRC64: 8}[p.Guard]
}

// protections has each guard and each size of a block that the adapter has.
func (e *env) protections() (all []mlx5dv.Protection) {
	caps := must(mlx5dv.QueryCapabilities(e.dev))
	for i := range max(len(caps.Guards), len(caps.BlockSizes)) * 2 {
		p := mlx5dv.Protection{Guard: caps.Guards[i/2%len(caps.Guards)], BlockSize: caps.BlockSizes[i%len(caps.BlockSizes)], InvertSeed: i%2 == 1}
		if p.Guard <= mlx5dv.GuardT10IP {
			p.AppTag, p.RefTag, p.FixedRefTag = 0xabcd, 0xfffffffe, i%3 == 0
		}
		all = append(all, p)
	}
	return all
}

// insertAndStrip sends bare data through a signature on the wire into one in memory, and back.
func insertAndStrip(e *env) {
	const blocks = 3
	a, b := e.keyed()
	near, far := e.key(signing), e.key(signing)
	all := e.protections()
	for i, wire := range all {
		stored := all[(i+i%3)%len(all)]
		stored.BlockSize = wire.BlockSize
		data := a.buf(0, blocks*wire.BlockSize)
		want := slices.Clone(fill(data.Bytes(), i))
		from := a.configure(near, mlx5dv.Layout{Buffers: []ibv.Buffer{data}, Wire: wire})
		require.Equal(e, blocks*(wire.BlockSize+fieldSize(wire)), from.Len())
		disk := b.buf(0, blocks*(wire.BlockSize+fieldSize(stored)))
		to := b.configure(far, mlx5dv.Layout{Buffers: []ibv.Buffer{disk}, Memory: stored, Wire: wire, Access: ibv.AccessRemote})

		a.do(ibv.SendWR{Op: ibv.OpWrite, Buf: from, Remote: to.Remote()})
		for block := range blocks {
			e.holds(disk.Bytes()[block*disk.Len()/blocks:][:wire.BlockSize], want[block*wire.BlockSize:][:wire.BlockSize])
		}
		clear(data.Bytes())
		a.do(ibv.SendWR{Op: ibv.OpRead, Buf: from, Remote: to.Remote()})
		e.holds(data.Bytes(), want)
		e.quiet(b.SendCQ())
		require.NoError(e, errors.Join(near.Check(), far.Check()), "%+v into %+v", wire, stored)
	}
}

// signatureVectors looks at the wire, through a peer with no key.
func signatureVectors(e *env) {
	a, b := e.keyed()
	key, ones := e.key(signing), bytes.Repeat([]byte{0xff}, page)
	copy(a.mr.Bytes(), slices.Repeat(ones, 2))
	for _, c := range []struct {
		wire   mlx5dv.Protection
		fields [2][]byte
	}{
		// The guards of 4096 bytes of ones are those of the NVM Command Set's test cases.
		{mlx5dv.Protection{Guard: mlx5dv.GuardCRC32C}, [2][]byte{{0x13, 0xfe, 0xc1, 0x25}}},
		{mlx5dv.Protection{Guard: mlx5dv.GuardCRC64}, [2][]byte{{0xc0, 0xdd, 0xba, 0x73, 0x02, 0xec, 0xa3, 0xac}}},
		{mlx5dv.Protection{Guard: mlx5dv.GuardCRC32}, [2][]byte{binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(ones))}},
		{mlx5dv.Protection{Guard: mlx5dv.GuardT10IP, AppTag: 0x0102, RefTag: 0x030405ff}, [2][]byte{{0, 0, 1, 2, 3, 4, 5, 0xff}, {0, 0, 1, 2, 3, 4, 6, 0}}},
	} {
		if !slices.Contains(must(mlx5dv.QueryCapabilities(e.dev)).Guards, c.wire.Guard) {
			continue
		}
		if c.wire.BlockSize = page; c.fields[1] == nil {
			c.fields[1] = c.fields[0]
		}
		clear(b.mr.Bytes())
		a.do(ibv.SendWR{Op: ibv.OpWrite, Buf: a.configure(key, mlx5dv.Layout{Buffers: []ibv.Buffer{a.buf(0, 2*page)}, Wire: c.wire}), Remote: b.mr.Remote()})
		e.holds(b.mr.Bytes(), slices.Concat(ones, c.fields[0], ones, c.fields[1]))
	}
}

// damagedBlocks spoils the second of three blocks in memory. As in rdma-core's tests, the
// request succeeds all the same.
func damagedBlocks(e *env) {
	const block = 512
	a, b := e.keyed()
	key := e.key(signing)
	t10 := mlx5dv.Protection{Guard: mlx5dv.GuardT10CRC, AppTag: 0x1234, RefTag: 100}
	run := func(layout mlx5dv.Layout, spoil func(second []byte)) (report mlx5dv.SignatureError, good, bad []byte) {
		whole := block + fieldSize(layout.Memory)
		layout.Buffers = []ibv.Buffer{a.buf(0, 3*whole)}
		data, second := a.configure(key, layout), a.buf(whole, whole).Bytes()
		fill(b.mr.Bytes(), 1)
		a.do(ibv.SendWR{Op: ibv.OpRead, Buf: data, Remote: b.mr.Remote()})
		good = slices.Clone(second[block:])
		spoil(second)
		a.do(ibv.SendWR{Op: ibv.OpWrite, Buf: a.configure(key, layout), Remote: b.mr.Remote()})
		if err := key.Check(); err != nil {
			require.ErrorAs(e, err, &report)
			require.EqualValues(e, whole, report.Offset)
		}
		check(key.Check())
		return report, good, second[block:]
	}
	be := binary.BigEndian
	for field, at := range map[mlx5dv.SignatureField]int{mlx5dv.SignatureGuard: 1, mlx5dv.SignatureApplicationTag: 3, mlx5dv.SignatureReferenceTag: 7} {
		report, good, bad := run(mlx5dv.Layout{Memory: t10}, func(second []byte) { second[block+at]++ })
		value := func(b []byte) uint32 {
			if at == 7 {
				return be.Uint32(b[4:])
			}
			return uint32(be.Uint16(b[at-1:]))
		}
		require.Equal(e, []any{field, value(bad), value(good)}, []any{report.Field, report.Expected, report.Actual})
	}
	report, good, bad := run(mlx5dv.Layout{Memory: mlx5dv.Protection{Guard: mlx5dv.GuardCRC32}}, func(second []byte) { second[block]++ })
	le := binary.LittleEndian
	require.Equal(e, []any{mlx5dv.SignatureGuard, uint64(le.Uint32(bad)) << 32, uint64(le.Uint32(good)) << 32}, []any{report.Field, report.ExpectedGuard, report.ActualGuard})
	report, _, _ = run(mlx5dv.Layout{Memory: t10}, func(second []byte) { second[9]++ })
	require.Equal(e, mlx5dv.SignatureGuard, report.Field)

	report, _, _ = run(mlx5dv.Layout{Memory: t10, Unchecked: mlx5dv.RefTagBytes}, func(second []byte) { second[block+7]++ })
	require.Zero(e, report)
	t10.Escape = mlx5dv.EscapeAppTag
	report, _, _ = run(mlx5dv.Layout{Memory: t10, Unchecked: mlx5dv.AppTagBytes}, func(second []byte) { copy(second[block:], []byte{0, 0, 0xff, 0xff}) })
	require.Zero(e, report)
}

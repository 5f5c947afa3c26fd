//go:build linux && cgo && amd64

package difftest

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/rdmacore"
	"github.com/goibv/goibv/mlx5dv"
)

const keyEntries = 9

// addressed is what [Target.Addressed] adds to a world. Its first QP configures the keys.
type addressed struct {
	domain    *ibv.XRCDomain
	inbox     *ibv.SRQ
	inboxSGEs int
	keys      []key
	// signature has the last that was drawn, and field is the size that it has in memory.
	signature mlx5dv.Layout
	field     int
}

type key struct {
	*mlx5dv.Key
	signs bool
	// A key that is checked keeps one layout, by which its reports are read.
	checked *mlx5dv.Layout
	whole   ibv.Buffer // empty unless it has a layout
}

func (w *world) startAddressed(cfg ibv.SRQConfig) {
	w.domain = must(w.pd.Device().OpenXRCDomain(ibv.XRCDomainConfig{}))(w.t)
	cfg.XRC, cfg.CQ, cfg.InlineRecv = w.domain, w.cqs[0].CQ, false
	w.inbox, w.inboxSGEs = must(w.pd.CreateSRQ(cfg))(w.t), cfg.MaxSGE
	if rdmacore.Before(36) {
		return
	}
	for _, signs := range []bool{false, true, true} {
		w.keys = append(w.keys, key{Key: must(mlx5dv.CreateKey(w.pd, mlx5dv.KeyConfig{MaxEntries: keyEntries, Signature: signs}))(w.t), signs: signs})
	}
	w.keys[2].checked = w.layout(true)
}

func (w *world) create(e *end) {
	var opts mlx5dv.QPOptions
	switch t := e.cfg.Transport; {
	case t == ibv.XRCRecv:
		e.QP = must(w.domain.CreateQP(ibv.QPConfig{}))(w.t)
		return
	case w.target.EFA:
		e.QP = must(efadv.CreateQP(w.pd, e.cfg, efadv.QPOptions{}))(w.t)
		return
	case t == mlx5dv.DCT:
		opts.AccessKey = w.rand.Uint64()
	case t == mlx5dv.DCI && !rdmacore.Before(37):
		opts.Streams, opts.FailedStreams = 8, 1
	case e == w.ends[0] && w.keys != nil:
		opts.KeyEntries, opts.Signatures = keyEntries, true
	case t != mlx5dv.DCI:
		e.QP = must(w.pd.CreateQP(e.cfg))(w.t)
		return
	}
	e.QP = must(mlx5dv.CreateQP(w.pd, e.cfg, opts))(w.t)
}

func (w *world) aim(e *end) {
	switch e.cfg.Transport {
	case ibv.XRCSend:
		e.dest = ibv.ToSRQ(w.inbox.Num())
	case mlx5dv.DCI:
		cfg := mlx5dv.DestConfig{Path: ibv.PathConfig{FlowLabel: uint32(w.between(1, 1<<20-1))}}
		if !rdmacore.Before(37) {
			cfg.Stream = uint16(w.rand.IntN(8))
		}
		e.dest = must(must(mlx5dv.DCAddressOf(e.peer.QP))(w.t).Dest(w.pd, cfg))(w.t)
	}
}

// changeKey configures, invalidates or checks a key.
func (w *world) changeKey() string {
	e, k := w.ends[0], &w.keys[w.rand.IntN(len(w.keys))]
	flags := ibv.SendFlags(w.rand.IntN(2)) * ibv.SendFence
	var err error
	switch {
	case k.checked != nil && w.oneIn(2):
		return fmt.Sprint("check the key: ", k.Check())
	case k.whole.Len() > 0 && w.oneIn(10):
		if err = k.Invalidate(e.QP, w.id(), flags); err == nil {
			k.whole = ibv.Buffer{}
		}
	default:
		var whole ibv.Buffer
		if whole, err = k.Configure(e.QP, w.id(), cmp.Or(k.checked, w.layout(k.signs)), flags); err == nil {
			k.whole = whole
		}
	}
	if err == nil {
		e.silent = 0
	} else if !errors.Is(err, ibv.ErrQueueFull) {
		require.NoError(w.t, err)
	}
	return fmt.Sprintf("change a key to %d bytes as id %d: full %t", k.whole.Len(), w.lastID, err != nil)
}

func (w *world) layout(signs bool) *mlx5dv.Layout {
	l := &mlx5dv.Layout{Access: ibv.AccessRemote &^ (ibv.Access(w.rand.IntN(2)) * ibv.AccessRemoteAtomic)}
	left := w.between(1, 2) * 512
	if signs && !w.oneIn(5) {
		w.changeSignature()
		l.Wire, l.Memory, l.Unchecked = w.signature.Wire, w.signature.Memory, w.signature.Unchecked
		left = left / 512 * (512 + w.field)
	}
	parts := w.between(1, keyEntries-1)
	if w.oneIn(3) {
		l.Repeat = 1 << w.rand.IntN(3)
		left /= l.Repeat
	}
	for ; parts > 0; parts-- {
		size := left
		if parts > 1 {
			size = w.between(1, left/parts)
		}
		if left -= size; l.Repeat == 0 {
			l.Buffers = append(l.Buffers, w.buffer(size))
		} else {
			skip := w.rand.IntN(100)
			l.Pattern = append(l.Pattern, mlx5dv.Stride{Buf: w.buffer((size + skip) * l.Repeat), Size: size, Skip: skip})
		}
	}
	return l
}

// changeSignature draws a new one, or changes only reference tags, as a storage server does.
func (w *world) changeSignature() {
	s := &w.signature
	if w.oneIn(3) {
		s.Wire, _ = w.protection()
		s.Memory, w.field = w.protection()
		s.Unchecked = mlx5dv.SignatureBytes(w.rand.IntN(2) * w.rand.IntN(256))
	}
	for _, p := range []*mlx5dv.Protection{&s.Wire, &s.Memory} {
		if p.Guard == mlx5dv.GuardT10CRC || p.Guard == mlx5dv.GuardT10IP {
			p.RefTag = uint32(w.rand.IntN(3) * 0x12345678)
		}
	}
}

// protection gives the size of its field too.
func (w *world) protection() (p mlx5dv.Protection, size int) {
	switch p.Guard = mlx5dv.Guard(w.rand.IntN(int(mlx5dv.GuardCRC64) + 1)); p.Guard {
	case mlx5dv.NoGuard:
		return p, 0
	case mlx5dv.GuardT10CRC, mlx5dv.GuardT10IP:
		p.AppTag = uint16(w.between(1, 2) * 0x1234)
		p.FixedRefTag, p.Escape = w.oneIn(2), mlx5dv.Escape(w.rand.IntN(3))
	case mlx5dv.GuardCRC32, mlx5dv.GuardCRC32C:
		size = -4
	}
	p.InvertSeed = w.oneIn(2)
	return p, size + 8
}

// throughKey now and then makes a write or a read go through a key, at either end.
func (w *world) throughKey(wr *ibv.SendWR, e *end) {
	if e != w.ends[0] || w.keys == nil || wr.Op != ibv.OpWrite && wr.Op != ibv.OpRead {
		return
	}
	if whole := w.keys[w.rand.IntN(len(w.keys))].whole; whole.Len() > 0 {
		plain := w.buffer(whole.Len())
		if wr.Buf, wr.Remote = whole, plain.Remote(); w.oneIn(2) {
			wr.Buf, wr.Remote = plain, whole.Remote()
		}
		wr.More, wr.Flags = nil, 0
	}
}

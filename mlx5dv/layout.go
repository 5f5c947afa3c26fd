package mlx5dv

import (
	"cmp"
	"fmt"
	"math"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
)

// Layout is the memory behind a [Key], which has less than 2 GiB. Set Buffers or Pattern.
type Layout struct {
	// Buffers follow one another. None may be empty, nor another key's.
	Buffers []ibv.Buffer
	// Pattern is taken in turn, Repeat times over. It takes one more of the key's entries than it has.
	Pattern []Stride
	Repeat  int

	// Access is what peers may do, whatever the regions allow them. ReadOnly forbids the
	// adapter to write.
	Access   ibv.Access
	ReadOnly bool

	// Memory and Wire need a key with [KeyConfig.Signature]. As data leaves one side the adapter
	// checks and strips that side's signatures, and it inserts the other side's. The layout
	// must hold whole blocks of both. A bad block does not fail the request: see [Key.Check].
	Memory, Wire Protection
	Unchecked    SignatureBytes
}

// Stride is a part of a pattern: on each round the next Size bytes of Buf, after which
// Skip are left out. The two add up to at most 65535.
type Stride struct {
	Buf        ibv.Buffer
	Size, Skip int
}

func (l *Layout) signs() bool { return l.Memory.Guard != NoGuard || l.Wire.Guard != NoGuard }

// entries counts the segments that the layout takes.
func (l *Layout) entries() int { return len(l.Buffers) + len(l.Pattern) + min(len(l.Pattern), 1) }

const configureVerb = "configure key"

// hasRights reports whether the layout can have its Access.
func (l *Layout) hasRights() bool {
	return l.Access&^ibv.AccessRemote == 0 && (!l.ReadOnly || l.Access&^ibv.AccessRemoteRead == 0)
}

// check gives the layout's length in memory, and as requests see it.
func (l *Layout) check(k *Key) (stored, seen uint64, err error) {
	for i, buf := range l.Buffers {
		b := datapath.Buffer(buf)
		if !b.Usual(k.domain) || !l.suits(b.Region()) {
			return 0, 0, l.badBuffer(i, b, k.domain)
		}
		stored += b.Len()
	}
	if len(l.Pattern) != 0 || l.Repeat != 0 {
		if stored, err = l.checkPattern(k.domain); err != nil {
			return 0, 0, err
		}
	}
	switch {
	case stored == 0:
		return 0, 0, ringdriver.Invalidf(configureVerb, "the layout is empty")
	case stored >= datapath.MaxMessage:
		return 0, 0, limitf("the layout has %d bytes, and must have less than 2 GiB", stored)
	case l.entries() > k.cfg.MaxEntries:
		return 0, 0, limitf("the layout takes %d entries, and the key's MaxEntries is %d", l.entries(), k.cfg.MaxEntries)
	case !l.hasRights():
		return 0, 0, ringdriver.Invalidf(configureVerb, "the layout cannot have access %v", l.Access)
	case !k.cfg.Signature && !l.signs(): // the rest of a side counts only with a guard
		return stored, stored, nil
	}
	seen, err = l.checkSignature(k, stored)
	return stored, seen, err
}

func (l *Layout) suits(r *datapath.Region) bool { return !r.Indirect && (l.ReadOnly || !r.ReadOnly) }

func (l *Layout) badBuffer(i int, b datapath.Buffer, domain uint64) error {
	var fault string
	switch r := b.Region(); {
	case r != nil && r.OutOfRange:
		fault = "is outside its region"
	case !b.Within(datapath.MaxMessage - 1):
		fault = "is empty, or has 2 GiB"
	case r.Indirect:
		fault = "is another key's"
	case !b.In(domain):
		fault = "is of a region that is closed, or of another PD"
	default:
		fault = "is read-only, and the layout is not"
	}
	return fmt.Errorf("%w: buffer %d of the layout %s", ibv.ErrBadBuffer, i, fault)
}

func (l *Layout) checkPattern(domain uint64) (length uint64, _ error) {
	if len(l.Buffers) != 0 || len(l.Pattern) == 0 || l.Repeat < 1 || l.Repeat > math.MaxInt32 {
		return 0, ringdriver.Invalidf(configureVerb, "the layout has %d Buffers, a Pattern of %d and Repeat %d", len(l.Buffers), len(l.Pattern), l.Repeat)
	}
	for i := range l.Pattern {
		s := &l.Pattern[i]
		switch b := datapath.Buffer(s.Buf); {
		case !b.Usual(domain) || !l.suits(b.Region()):
			return 0, l.badBuffer(i, b, domain)
		case s.Size < 1 || s.Skip < 0 || s.Size > math.MaxUint16 || s.Skip > math.MaxUint16-s.Size:
			return 0, ringdriver.Invalidf(configureVerb, "stride %d has Size %d and Skip %d", i, s.Size, s.Skip)
		case uint64(l.Repeat-1)*uint64(s.Size+s.Skip)+uint64(s.Size) > b.Len():
			return 0, fmt.Errorf("%w: stride %d has %d bytes, too few for %d rounds", ibv.ErrBadBuffer, i, b.Len(), l.Repeat)
		}
		length += uint64(s.Size)
	}
	return length * uint64(l.Repeat), nil
}

// checkSignature gives the length on the wire.
func (l *Layout) checkSignature(k *Key, stored uint64) (uint64, error) {
	sig := &k.signature
	if !k.cfg.Signature {
		return 0, ringdriver.Invalidf(configureVerb, "the key was created without Signature")
	}
	if !sig.checked.fits(l) {
		if err := cmp.Or(l.Memory.check("Memory", sig.offer), l.Wire.check("Wire", sig.offer)); err != nil {
			return 0, err
		}
		sig.checked.set(l, &sig.psvs)
	}
	if seen := sig.checked.length(stored); seen != 0 {
		return seen, nil
	}
	memory, wire := &sig.checked.memory, &sig.checked.wire
	if uint32(stored)%memory.whole != 0 {
		return 0, ringdriver.Invalidf(configureVerb, "the layout has %d bytes, and a block with its signature %d", stored, memory.whole)
	}
	return 0, ringdriver.Invalidf(configureVerb, "the layout has %d bytes of data, and a block on the wire %d", uint32(stored)/memory.whole*memory.data, wire.data)
}

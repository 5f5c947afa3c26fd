package mlx5dv

import (
	"fmt"
	"syscall"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// Configure posts a request that gives the key a layout in place of any that it has
// (mlx5dv_wr_mkey_configure), and gives the whole range. That starts at address 0, and with
// signatures counts the bytes on the wire. Its [ibv.Buffer.Remote] is for peers.
//
// The QP needs [QPOptions.KeyEntries]. Its later requests may use the range at once; other
// QPs and peers must wait for the completion, which is an [ibv.OpConfigureKey]. No request
// may still be using the last layout. flags takes SendUnsignalled and SendFence.
func (k *Key) Configure(qp *ibv.QP, id uint64, layout *Layout, flags ibv.SendFlags) (ibv.Buffer, error) {
	if k == nil || qp == nil || layout == nil {
		return k.configureAny(qp, id, layout, flags)
	}
	// These quick checks are for Buffers on the direct path, and for a signature that is like the last.
	ring, direct := ringdriver.PosterOf(qp).Ring.(*queuePair)
	switch l := layout; {
	case !direct, flags&^keyFlags != 0, len(l.Buffers) > ring.keyEntries, len(l.Buffers) > k.cfg.MaxEntries,
		len(l.Pattern)|l.Repeat != 0, !l.hasRights(), !k.cfg.Signature && l.signs():
		return k.configureAny(qp, id, l, flags)
	}
	s := &ring.sq
	s.requests.Enter()
	var length uint64
	switch { // a layout that wraps takes the long way too
	case k.closed.Load(), s.requests.Admits() != k.domain, !s.requests.Fits(false), len(layout.Buffers) > s.segmentsFrom(s.entries()):
		goto slow
	}
	if length = writeBuffers(s.entries(), layout, k.domain); length-1 >= datapath.MaxMessage-1 {
		goto slow
	}
	if r := datapath.NewRequest(datapath.OpConfigureKey, uint16(flags)); !k.cfg.Signature {
		umr, _, n := startKey()(s, layout, uint32(len(layout.Buffers)), length)
		finishKey()(ring, id, r, k, umr, n)
	} else {
		k.mu.Lock()
		stored := length
		if length = 0; k.signature.direct && ring.signs && k.signature.checked.fits(layout) {
			if length = k.signature.checked.length(stored); length != 0 {
				k.signature.guards[0], k.signature.guards[1] = layout.Memory.Guard, layout.Wire.Guard
				ring.postSigned(id, r, k, layout, uint32(len(layout.Buffers)), stored)
			}
		}
		if k.mu.Unlock(); length == 0 {
			goto slow
		}
	}
	posted()(k, s.requests)
	s.requests.Leave()
	return ibv.Buffer(datapath.NewBuffer(&k.region, 0, length)), nil
slow:
	s.requests.Leave()
	return k.configureAny(qp, id, layout, flags)
}

const keyFlags = ibv.SendUnsignalled | ibv.SendFence

// posted notes that the queue's newest request configures the key.
func posted() func(*Key, *datapath.Queue) {
	return func(k *Key, q *datapath.Queue) {
		if datapath.StoreRelease(&k.seq, q.Head()-1); k.queue.Load() != q {
			k.queue.Store(q)
		}
		if k.region.Domain.Load() == 0 {
			k.enable()
		}
	}
}

// enable lets the key's buffers be posted, unless it has closed.
func (k *Key) enable() {
	if k.region.Domain.Store(k.domain); k.closed.Load() {
		k.region.Domain.Store(0)
	}
}

// configureAny has the full checks, and both paths.
func (k *Key) configureAny(qp *ibv.QP, id uint64, l *Layout, flags ibv.SendFlags) (none ibv.Buffer, _ error) {
	if k == nil || k.object == nil || qp == nil || ringdriver.PosterOf(qp).Queue == nil {
		return none, errNoKey
	}
	p := ringdriver.PosterOf(qp)
	p.Queue.Enter()
	defer p.Queue.Leave()
	k.mu.Lock()
	defer k.mu.Unlock()
	if !p.Queue.IsOpen() || !p.Queue.HasRoom() {
		if err := p.Refusal(); err != nil {
			return none, err
		}
	}
	if k.closed.Load() {
		return none, k.object.Do(configureVerb, func() error { return fmt.Errorf("closing it has failed half way: %w", syscall.EINVAL) })
	}
	ring, direct := p.Ring.(*queuePair)
	var stored, seen uint64
	err := k.suits(p, direct, l, flags)
	if err == nil {
		stored, seen, err = l.check(k)
	}
	if err == nil && direct {
		err = ring.sq.writeLayout(l, k.domain, stored)
	}
	if err != nil {
		return none, k.object.Fail(configureVerb, err)
	}
	switch r := datapath.NewRequest(datapath.OpConfigureKey, uint16(flags)); {
	case !direct:
		if err := k.provider.post(p, k.verbs, id, r, l); err != nil {
			return none, p.Fail(configureVerb, err)
		}
	case k.cfg.Signature:
		ring.postSigned(id, r, k, l, uint32(l.entries()), stored)
	default:
		umr, _, n := startKey()(&ring.sq, l, uint32(l.entries()), stored)
		finishKey()(ring, id, r, k, umr, n)
	}
	k.signature.direct, k.signature.guards = direct, [2]Guard{l.Memory.Guard, l.Wire.Guard}
	posted()(k, p.Queue)
	return ibv.Buffer(datapath.NewBuffer(&k.region, 0, seen)), nil
}

// suits checks all but the inside of the layout.
func (k *Key) suits(p *datapath.Poster, direct bool, l *Layout, flags ibv.SendFlags) error {
	switch o := &p.Options; {
	case p.Queue.Domain() != k.domain:
		return ringdriver.Invalidf("", "the QP belongs to another PD")
	case l == nil || flags&^keyFlags != 0:
		return ringdriver.Invalidf("", "the layout is nil, or the flags are %v", flags)
	case o.KeyEntries == 0 || l.signs() && !o.Signatures:
		return ringdriver.Invalidf("", "the QP must come from mlx5dv.CreateQP with KeyEntries, and for a signature with Signatures")
	case l.entries() > o.KeyEntries:
		return limitf("the layout takes %d entries, and the QP's KeyEntries is %d", l.entries(), o.KeyEntries)
	case k.cfg.Signature && direct != k.signature.direct && k.queue.Load() != nil:
		return ringdriver.Invalidf("", "a signature key stays on the data path that first configured it")
	}
	return nil
}

// providerLayout is a layout as libmlx5 takes it.
type providerLayout struct {
	head    *libmlx5.KeyLayout // apart, for C may not be given memory that has Go pointers
	list    []cgo.SGE
	pattern []libmlx5.Interleaved
}

var providerFlags = datapath.CommandTable(func(r datapath.Request) cgo.SendFlags {
	return datapath.TranslateFlags(r, cgo.SendSignaled, 0, cgo.SendFence, 0)
})

func (c *providerLayout) post(p *datapath.Poster, key *libmlx5.Key, id uint64, r datapath.Request, l *Layout) error {
	if c.head == nil {
		c.head = new(libmlx5.KeyLayout)
	}
	copied, same := copiedBytes(&l.Memory, &l.Wire)
	*c.head = libmlx5.KeyLayout{
		Memory: l.Memory.forProvider(), Wire: l.Wire.forProvider(), Access: cgo.Access(l.Access),
		Repeat: uint32(l.Repeat), Count: uint16(len(l.Buffers) + len(l.Pattern)), CheckMask: uint8(^l.Unchecked), CopyMask: uint8(copied), Copies: same,
	}
	if !l.ReadOnly {
		c.head.Access |= cgo.AccessLocalWrite
	}
	c.list, c.pattern = c.list[:0], c.pattern[:0]
	for _, b := range l.Buffers {
		addr, length, lkey := datapath.Buffer(b).Segment()
		c.list = append(c.list, cgo.SGE{Addr: addr, Length: length, LKey: lkey})
	}
	entries := unsafe.Pointer(unsafe.SliceData(c.list))
	for _, s := range l.Pattern {
		b := datapath.Buffer(s.Buf)
		c.pattern = append(c.pattern, libmlx5.Interleaved{Addr: b.Addr(), Size: uint32(s.Size), Skip: uint32(s.Skip), LKey: b.LKey()})
		entries = unsafe.Pointer(unsafe.SliceData(c.pattern))
	}
	err := key.Configure((*cgo.QP)(p.Ring.Handle()), p.Ring.(datapath.Recorder).Record(id, r), providerFlags[r.Command()], c.head, entries)
	if err != nil {
		p.Queue.Unpush(1)
	}
	return err
}

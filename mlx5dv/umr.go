package mlx5dv

import (
	"fmt"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/be"
)

// localWrite is the bit of enum ibv_access_flags that package ibv keeps to itself.
const localWrite = ibv.Access(cgo.AccessLocalWrite)

// keyAccess gives the adapter's bits for a set of rights.
func keyAccess(access ibv.Access) (bits uint8) {
	for i, bit := range [...]uint8{keyLocalWrite, keyRemoteWrite, keyRemoteRead, keyAtomic} {
		if access&(localWrite<<i) != 0 {
			bits |= bit
		}
	}
	return bits
}

// keyStart has the first word of an indirect key's keySegment for each set of rights.
var keyStart = func() (table [ibv.AccessRemote | localWrite + 1]be.U64) {
	for access := range table {
		table[access] = be.Pair(uint32(keyAccess(ibv.Access(access)))<<8, keyNoQP<<8)
	}
	return table
}()

const maskAccess = maskLocalWrite | maskRemoteRead | maskRemoteWrite | maskAtomic

// firstEntry is the segment of a UMR WQE where its layout starts.
const firstEntry = 2 * segmentsPerBlock

// entries is the place of the next WQE's layout.
func (s *sendRing) entries() unsafe.Pointer { return s.Block(s.Posted + firstEntry/segmentsPerBlock) }

// segmentsFrom counts those up to the ring's end.
func (s *sendRing) segmentsFrom(at unsafe.Pointer) int {
	return int((uintptr(s.last) + blockSize - uintptr(at)) / segmentSize)
}

// writeBuffers writes a layout's Buffers in a row. It gives their length, or 0 if one is bad.
func writeBuffers(to unsafe.Pointer, l *Layout, domain uint64) (length uint64) {
	at := 0
	for _, buf := range l.Buffers {
		b := datapath.Buffer(buf)
		switch r := b.Region(); {
		case !b.Within(datapath.MaxMessage - 1), !b.In(domain), r.Indirect, r.ReadOnly && !l.ReadOnly:
			return 0
		}
		*(*words)(unsafe.Add(to, at)) = words{First: be.Of64(b.Len()<<32 | uint64(b.LKey())), Second: be.Of64(b.Addr())}
		at, length = at+segmentSize, length+b.Len()
	}
	return length
}

var errRegionClosing = fmt.Errorf("%w: a region of the layout has just been closed", ibv.ErrBadBuffer)

// writeLayout writes the entries of a checked layout of that length to the next WQE.
func (s *sendRing) writeLayout(l *Layout, domain, length uint64) error {
	if len(l.Pattern) != 0 {
		s.writePattern(l, length)
		return nil
	}
	room := min(s.segmentsFrom(s.entries()), len(l.Buffers))
	head, wrapped := Layout{Buffers: l.Buffers[:room], ReadOnly: l.ReadOnly}, Layout{Buffers: l.Buffers[room:], ReadOnly: l.ReadOnly}
	if writeBuffers(s.entries(), &head, domain)+writeBuffers(s.First, &wrapped, domain) != length {
		return errRegionClosing
	}
	return nil
}

// Those below that give a function are inlined where it is called at once: see [datapath.Inlined].

// startKey writes the umrSegment and the keySegment for a checked layout of that length,
// whose entries are written, and counts the WQE's segments.
func startKey() func(s *sendRing, l *Layout, entries uint32, length uint64) (umr, key *block, n uint32) {
	return func(s *sendRing, l *Layout, entries uint32, length uint64) (umr, key *block, n uint32) {
		for ; entries%segmentsPerBlock != 0; entries++ {
			*(*words)(s.segment(firstEntry + entries)) = words{}
		}
		rights := l.Access
		if !l.ReadOnly {
			rights |= localWrite
		}
		key = (*block)(s.Block(s.Posted + 1))
		key[0], key[1] = words{First: keyStart[rights%ibv.Access(len(keyStart))]}, words{Second: be.Of64(length)}
		key[2], key[3] = words{}, words{}
		umr = (*block)(s.Block(s.Posted))
		umr[1] = words{First: be.Pair(umrInline<<24, entries<<16), Second: be.Of64(maskFree | maskKey | maskLength | maskAccess)}
		umr[2], umr[3] = words{}, words{}
		return umr, key, firstEntry + entries
	}
}

// finishKey posts a UMR WQE of n segments that has no signature.
func finishKey() func(qp *queuePair, id uint64, r datapath.Request, k *Key, umr *block, n uint32) {
	return func(qp *queuePair, id uint64, r datapath.Request, k *Key, umr *block, n uint32) {
		s := &qp.sq
		at := s.Posted
		umr[0] = s.keyControl(at, opUMR, n, fenced(r, s.Extra)|uint64(k.region.LKey))
		s.requests.Push(id, 0, r, uint16(at))
		if s.Posted, s.Extra = at+n/segmentsPerBlock, s.Extra|extraFence; s.Extra != extraFence {
			qp.signAndRing(at)
		} else {
			qp.ring(unsafe.Pointer(umr), uint16(at), n)
		}
	}
}

// postSigned posts the layout of a signature key. Each side that has a guard
// adds a SET_PSV WQE, and the last WQE stands for the request.
func (qp *queuePair) postSigned(id uint64, r datapath.Request, k *Key, l *Layout, entries uint32, length uint64) {
	s, sig := &qp.sq, &k.signature
	umr, key, n := startKey()(s, l, entries, length)
	// The adapter reports again once it has been told of the last report.
	if count := sig.errors.Load() + 1; count != sig.told {
		sig.told = count
		umr[1].Second |= be.Of64(maskErrorCount)
		key[0].Second = be.Pair(0, count&1<<keyErrorCountShift)
	}
	if umr[1].Second |= be.Of64(maskSignature); !l.signs() {
		finishKey()(qp, id, r, k, umr, n)
		return
	}
	umr[1].First |= be.Of64(segmentsPerBlock)
	key[0].Second |= be.Of64(keySigns)
	first := s.Posted
	umr[0] = s.keyControl(first, opUMR, n+segmentsPerBlock, fenced(r|datapath.Unsignalled, s.Extra)|uint64(k.region.LKey))

	at := first + n/segmentsPerBlock
	format := (*formatSegment)(s.Block(at))
	*format = sig.checked.format
	format.memoryT10.refTag, format.wireT10.refTag = be.Of32(l.Memory.RefTag), be.Of32(l.Wire.RefTag)

	at++
	last, tag := &sig.checked.wire, l.Wire.RefTag
	if l.Wire.Guard == NoGuard {
		last, tag = &sig.checked.memory, l.Memory.RefTag
	} else if l.Memory.Guard != NoGuard {
		wqe := (*block)(s.Block(at))
		wqe[0], wqe[1] = s.keyControl(at, opSetPSV, psvSegments, fenced(r|datapath.Unsignalled, extraFence)), sig.checked.memory.start(l.Memory.RefTag)
		at++
	}
	wqe := (*block)(s.Block(at))
	wqe[0], wqe[1] = s.keyControl(at, opSetPSV, psvSegments, fenced(r, extraFence)), last.start(tag)
	s.requests.Push(id, 0, r, uint16(at))
	if s.Posted, s.Extra = at+1, s.Extra|extraFence; s.Extra != extraFence {
		qp.signAndRing(first)
	} else {
		qp.ring(unsafe.Pointer(wqe), uint16(at), psvSegments)
	}
}

const psvSegments = 2

// keyControl is the control segment of a WQE that changes a key.
func (s *sendRing) keyControl(at uint32, op sendOpcode, segments uint32, tail uint64) words {
	return words{First: be.Of64(headCounter(at) | s.Head | headOpcode(op) | uint64(segments)), Second: be.Of64(tail)}
}

// fenced gives a request's flags, with the fence that extra asks for unless it has its own.
func fenced(r datapath.Request, extra uint32) uint64 {
	if r&datapath.Fence != 0 {
		extra = 0
	}
	return commands.Tail[r.Command()] | tailFlags(controlFlags(extra&extraFence))
}

// signAndRing signs the WQEs from that block on, and rings the doorbell.
func (qp *queuePair) signAndRing(at uint32) {
	for s := &qp.sq; at != s.Posted; {
		segments := uint32((*controlSegment)(s.Block(at)).segments())
		s.sign(at, segments)
		at += blocksFor(segments)
	}
	_ = qp.RingSend() // it never fails
}

func (s *sendRing) writePattern(l *Layout, length uint64) {
	head := (*repeatSegment)(s.segment(firstEntry))
	*head = repeatSegment{}
	head.length, head.op = be.Of32(uint32(length)/uint32(l.Repeat)), be.Of32(repeatOp)
	head.repeat, head.count = be.Of32(uint32(l.Repeat)), be.Of16(uint16(len(l.Pattern)))
	for i := range l.Pattern {
		from, to := &l.Pattern[i], (*strideSegment)(s.segment(firstEntry+1+uint32(i)))
		b := datapath.Buffer(from.Buf)
		to.stride, to.length, to.lkey, to.addr = be.Of16(uint16(from.Size+from.Skip)), be.Of16(uint16(from.Size)), be.Of32(b.LKey()), be.Of64(b.Addr())
	}
}

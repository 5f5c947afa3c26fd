package mlx5dv

import (
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/be"
)

// keyAccess has the adapter's bits for each set of rights.
var keyAccess = func() (table [ibv.AccessRemote + 1]uint8) {
	for access := range table {
		for right, bit := range map[ibv.Access]uint8{ibv.AccessRemoteRead: keyRemoteRead, ibv.AccessRemoteWrite: keyRemoteWrite, ibv.AccessRemoteAtomic: keyAtomic} {
			if ibv.Access(access)&right != 0 {
				table[access] |= bit
			}
		}
	}
	return table
}()

const maskAccess = maskLocalWrite | maskRemoteRead | maskRemoteWrite | maskAtomic

// firstEntry is the segment of a UMR WQE where its layout starts.
const firstEntry = 2 * segmentsPerBlock

// writeBuffers is [Layout.checkBuffers] that also writes them to the next WQE, which has room.
func (s *sendRing) writeBuffers(l *Layout, domain uint64) (length uint64, bad int) {
	ring, wrap := s.first, uintptr(s.mask)*blockSize|(blockSize-1)
	at := uintptr(s.posted)*blockSize + firstEntry*segmentSize
	for i, buf := range l.Buffers {
		b := datapath.Buffer(buf)
		switch {
		case !b.Within(datapath.MaxMessage - 1), !b.In(domain), b.Region().Indirect, b.Region().ReadOnly && !l.ReadOnly:
			return 0, i
		}
		*(*words)(unsafe.Add(ring, at&wrap)) = dataWords(b)
		at, length = at+segmentSize, length+b.Len()
	}
	return length, -1
}

// configure posts a checked layout of that length, whose Buffers are written. It takes a UMR WQE,
// and a SET_PSV WQE for each side with a signature. The last of them stands for the request.
func (qp *queuePair) configure(id uint64, r datapath.Request, k *Key, l *Layout, length uint64) {
	s := &qp.sq
	if len(l.Pattern) != 0 {
		s.writePattern(l, length)
	}
	n := firstEntry + uint32(l.entries())
	for ; n%segmentsPerBlock != 0; n++ {
		*(*words)(s.segment(n)) = words{}
	}
	access := uint32(keyAccess[l.Access&ibv.AccessRemote])
	if !l.ReadOnly {
		access |= keyLocalWrite
	}
	// These are the umrSegment and the keySegment.
	wqe, key := s.block(s.posted), (*block)(s.block(s.posted+1))
	umr := (*block)(wqe)
	umr[1] = words{be.Pair(umrInline<<24, (n-firstEntry)<<16), be.Of64(maskFree | maskKey | maskLength | maskAccess)}
	*(*[2]words)(umr[2:]) = [2]words{}
	key[0] = words{be.Pair(access<<8, keyNoQP<<8), 0}
	key[1] = words{0, be.Of64(length)}
	*(*[2]words)(key[2:]) = [2]words{}

	if sig := &k.signature; k.cfg.Signature {
		// The adapter reports again once it has been told of the last report.
		if count := sig.errors.Load() + 1; count != sig.told {
			sig.told = count
			umr[1].second |= be.Of64(maskErrorCount)
			key[0].second = be.Pair(0, count&1<<keyErrorCountShift)
		}
		if umr[1].second |= be.Of64(maskSignature); l.signs() {
			umr[1].first |= be.Of64(segmentsPerBlock)
			key[0].second |= be.Of64(keySigns)
			qp.finishSigned(id, r, k, l, n)
			return
		}
	}
	at := uint16(s.posted)
	s.sealKeyWQE(wqe, opUMR, n, commands.tail[r.Command()]|uint64(k.region.LKey))
	qp.sq.requests.Push(id, 0, r, at)
	qp.ring(wqe, at, n)
}

// finishSigned ends a configuration that has n segments so far.
func (qp *queuePair) finishSigned(id uint64, r datapath.Request, k *Key, l *Layout, n uint32) {
	s, sig := &qp.sq, &k.signature
	(*formatSegment)(s.segment(n)).set(&l.Memory, &l.Wire, l.Unchecked, &sig.psvs)
	tail := commands.tail[r.Command()]
	quiet := tail &^ tailFlags(flagSignalled)
	s.sealKeyWQE(s.block(s.posted), opUMR, n+segmentsPerBlock, quiet|uint64(k.region.LKey))
	last, psv := &l.Wire, &sig.psvs[1]
	if l.Wire.Guard == NoGuard {
		last, psv = &l.Memory, &sig.psvs[0]
	} else if l.Memory.Guard != NoGuard {
		s.setPSV(sig.psvs[0].Index, &l.Memory, quiet)
	}
	at := uint16(s.posted)
	wqe := s.setPSV(psv.Index, last, tail)
	qp.sq.requests.Push(id, 0, r, at)
	qp.ring(wqe, at, psvSegments)
}

const psvSegments = 2

// setPSV writes the WQE that gives a PSV its first signature.
func (s *sendRing) setPSV(index uint32, p *Protection, tail uint64) unsafe.Pointer {
	wqe := s.block(s.posted)
	*(*psvSegment)(unsafe.Add(wqe, segmentSize)) = psvSegment{be.Pair(index, 0), be.Of64(p.initial())}
	s.sealKeyWQE(wqe, opSetPSV, psvSegments, tail)
	return wqe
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

// sealKeyWQE writes the control segment of a WQE that changes a key, which the next must wait for.
func (s *sendRing) sealKeyWQE(wqe unsafe.Pointer, op sendOpcode, segments uint32, tail uint64) {
	datapath.InlinedVoid(func() {
		at := s.posted
		if tail&tailFlags(flagFence) == 0 {
			tail |= tailFlags(controlFlags(s.extra & extraFence))
		}
		*(*controlWords)(wqe) = controlWords{be.Of64(headCounter(at) | s.head | headOpcode(op) | uint64(segments)), be.Of64(tail)}
		if s.posted, s.extra = at+blocksFor(segments), s.extra|extraFence; s.extra&extraSignature != 0 {
			s.sign(at, segments)
		}
	})
}

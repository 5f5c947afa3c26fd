//go:build linux && cgo && amd64

package bench

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"

	"github.com/goibv/goibv/ibv"
)

// The memory of a round is three areas of slots: what requests read, what they
// write, and what receives write.
const (
	slotSize = 256
	areaSize = (slots + maxPieces) * slotSize

	sourceArea, targetArea, inboxArea = 0, areaSize, 2 * areaSize
)

// shape gives the number of buffers in a request, and the length of each. A whole
// payload that is not inline or atomic is too long for any adapter to put in a CQE.
func (r request) shape() (pieces, length int) {
	switch r {
	case reqAtomic:
		return 1, 8
	case reqInline:
		return 1, 32
	case reqGather:
		return 2, 64
	case reqGatherFour:
		return 4, 32
	case reqKey, reqSignedKey:
		return 4, 128
	}
	return 1, 128
}

// maxInline is the room that a QP needs for inline data.
func (r request) maxInline() int {
	if _, length := r.shape(); r == reqInline {
		return length
	}
	return 0
}

// at is the kind of the request with that id.
func (r request) at(id int) request {
	if r == reqMixed {
		return [...]request{reqWrite, reqRead, reqSend, reqWriteImm}[id%4]
	}
	return r
}

// work is what the requests of a round point to, and what they must bring about.
// The request with an id uses entry id%slots of each table, and the next ones of
// local if it has more buffers. Its immediate data is the id too. An atomic swaps
// id/slots for the next number, and so takes effect only if all before it in its slot did.
type work struct {
	local  [slots + maxPieces]ibv.Buffer
	remote [slots]ibv.RemoteBuffer
	inbox  [slots]ibv.Buffer
	dest   ibv.Dest
	// order gives the QP for each id, where there are many.
	order [maxQPs]uint16

	Op
	mr *ibv.MR
	// A set of requests takes that many receives, and gives that many completions with that sum.
	receives, completions int
	sum                   uint64
	// want is the memory after a round.
	want []byte
}

func newWork(pd *ibv.PD, o Op) (*work, error) {
	mr, err := pd.Alloc(3*areaSize, ibv.MRConfig{Access: ibv.AccessRemote})
	if err != nil {
		return nil, err
	}
	w := &work{Op: o, mr: mr}
	random := rand.New(rand.NewPCG(1, 2))
	for i := 0; i < areaSize; i += 8 {
		binary.NativeEndian.PutUint64(mr.Bytes()[sourceArea+i:], random.Uint64())
	}
	for id, qp := range random.Perm(min(o.count, maxQPs)) {
		w.order[id] = uint16(qp % o.qps)
	}
	_, length := o.request.shape()
	slot := func(area, i, length int) ibv.Buffer { return mr.Slice(area+i*slotSize, area+i*slotSize+length) }
	for i := range w.local {
		local, remote := sourceArea, targetArea
		switch o.request.at(i) {
		case reqRead:
			local, remote = targetArea, sourceArea
		case reqAtomic:
			local = inboxArea
		}
		if w.local[i] = slot(local, i, length); i < slots {
			w.remote[i], w.inbox[i] = slot(remote, i, length).Remote(), slot(inboxArea, i, slotSize)
		}
	}
	for id := range o.count {
		w.expect(id)
	}
	w.want = bytes.Clone(mr.Bytes())
	clear(mr.Bytes()[targetArea:])
	return w, nil
}

// expect does a request on the CPU, and counts its completions.
func (w *work) expect(id int) {
	if batch := w.batchOf(stepSend); id%batch == batch-1 || w.efa {
		w.completions, w.sum = w.completions+1, w.sum+uint64(id)
	}
	kind, local := w.request.at(id), w.local[id%slots].Bytes()
	remote := w.mr.Bytes()[w.remote[id%slots].Addr-w.mr.Remote().Addr:][:len(local)]
	received := 0
	switch kind {
	case reqKey, reqSignedKey:
		return
	case reqWrite, reqScattered:
		copy(remote, local)
		return
	case reqRead:
		copy(local, remote)
		return
	case reqAtomic:
		copy(local, remote)
		binary.NativeEndian.PutUint64(remote, uint64(id/slots+1))
		return
	case reqWriteImm:
		received = copy(remote, local)
	default:
		if kind == reqDatagram {
			received = ibv.GRHSize
		}
		pieces, _ := kind.shape()
		for _, piece := range w.local[id%slots:][:pieces] {
			received += copy(w.inbox[w.receives%slots].Bytes()[received:], piece.Bytes())
		}
	}
	if kind == reqSendImm || kind == reqWriteImm {
		w.sum += uint64(id)
	}
	w.sum += uint64(w.receives + received)
	w.receives++
	w.completions++
}

// sendTo directs the datagrams to a QP, which is also their source.
func (w *work) sendTo(ah *ibv.AH, qpn uint32) {
	w.dest = ibv.Dest{AH: ah, QPN: qpn, QKey: ibv.DefaultQKey}
	if w.detail() == detailSource {
		w.sum += uint64(w.receives) * uint64(qpn)
	}
}

// done reports whether the memory is as a round must leave it, and clears it for the next.
func (w *work) done() bool {
	if w.request == reqDatagram {
		for _, buf := range &w.inbox {
			clear(buf.Bytes()[:ibv.GRHSize])
		}
	}
	if w.efa && w.request != reqDatagram {
		w.sortInbox()
	}
	written := w.mr.Bytes()[targetArea:]
	defer clear(written)
	return bytes.Equal(written, w.want[targetArea:])
}

// detail is what a poller reads of a receive beside its id and length.
func (w *work) detail() detail {
	switch w.request {
	case reqSendImm, reqWriteImm, reqMixed:
		return detailImm
	case reqDatagram:
		return detailSource
	}
	return detailNone
}

package efadv

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/libefa"
)

// queuePair is a QP that libefa created and never posts to.
type queuePair struct {
	owner        *ibv.QP
	sends, recvs workQueue
	*providerqueue.EFAQP
	num uint32

	_  datapath.CacheLine
	sq sendRing
	_  datapath.CacheLine
	rq recvRing
}

// workQueue is the ledger of one side. A request's mark is its ID in the adapter's formats.
type workQueue struct {
	cq *completionQueue
	datapath.Unordered
}

func (d *device) CreateQP(cfg ringdriver.QPConfig) (datapath.QP, error) {
	control, err := providerqueue.CreateEFAQP(cfg, d.caps)
	if err != nil {
		return nil, err
	}
	send, recv, err := libefa.DescribeQP(control.Verbs)
	switch {
	case err != nil:
	case send.EntrySize != sendSize, cfg.MaxInline > maxInline: // the two go together
		err = unknownFormat("sends", send.EntrySize)
	case cfg.MaxSendSGE > len(sendWQE{}.body):
		err = fmt.Errorf("%w: efadv knows sends of up to two buffers; set ForceCgo", errors.ErrUnsupported)
	case recv.EntrySize != recvSize:
		err = unknownFormat("receives", recv.EntrySize)
	}
	if err != nil {
		return nil, errors.Join(err, control.Close())
	}
	generation := d.nextGeneration(control.Num())
	staged := make([]sendWQE, max(1, min(int(send.MaxBatch), cfg.SendDepth+1, mostStaged)))
	return &queuePair{
		owner: cfg.Blank.QP, EFAQP: control, num: control.Num(),
		sends: workQueue{cfg.SendCQ.(*completionQueue), datapath.NewUnordered(cfg.Sends, generation)},
		recvs: workQueue{cfg.RecvCQ.(*completionQueue), datapath.NewUnordered(cfg.Recvs, generation)},
		sq: sendRing{
			first: send.First, mask: send.Entries - 1, toPhase: phaseBit / send.Entries, doorbell: send.Doorbell,
			staged: unsafe.Pointer(&staged[0]), room: uint32(len(staged)),
			controls: controlsOf(d.caps),
		},
		rq: recvRing{first: recv.First, mask: recv.Entries - 1, doorbell: recv.Doorbell},
	}, nil
}

func (qp *queuePair) Attach() {
	for _, q := range []*workQueue{&qp.sends, &qp.recvs} {
		q.cq.qps.Put(qp.num, qp)
		q.cq.spare -= q.Depth()
	}
}

func (qp *queuePair) Detach() {
	for _, q := range []*workQueue{&qp.sends, &qp.recvs} {
		q.cq.qps.Remove(qp.num, qp)
		q.cq.spare += q.Depth()
		q.cq.last, q.cq.lastNum, q.cq.hadDeparture = nil, noQP, true
	}
}

// Rewind has nothing to do, for no QP is reset.
func (*queuePair) Rewind() {}

package mlx5dv

import (
	"errors"
	"fmt"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/be"
)

// startUMR writes the first block of a change of key, and gives the second. The
// adapter reads only the fields there that mask names.
func (s *sendRing) startUMR(flags uint8, listSize uint16, mask uint64) *keySegment {
	*(*umrSegment)(s.segment(1)) = umrSegment{
		flags: flags | umrInline | umrOffset, listSize: be.Of16(listSize), mask: be.Of64(mask | maskFree | maskKey | maskQP),
	}
	return (*keySegment)(s.Block(s.Posted + 1))
}

// finishUMR posts a change of that key, of so many blocks.
func (qp *queuePair) finishUMR(id uint64, r datapath.Request, blocks, key uint32) {
	qp.finishAny(id, datapath.Buffer{}, r.Without().With(key), qp.sq.Block(qp.sq.Posted), blocks*segmentsPerBlock)
	qp.sq.Extra |= extraFence
}

func (qp *queuePair) Invalidate(id uint64, r datapath.Request) error {
	key := qp.sq.startUMR(umrCheckQP, 0, 0)
	key.free, key.qpKey = keyFree, be.Of32(keyNoQP<<8)
	qp.finishUMR(id, r, 2, r.Value())
	return nil
}

var errLongWindow = fmt.Errorf("%w: the adapter binds at most 2 GiB", errors.ErrUnsupported)

func (qp *queuePair) Bind(id uint64, b datapath.Buffer, r datapath.Request, w *datapath.Window, access uint32) error {
	if b.Len() > datapath.MaxMessage {
		return errLongWindow
	}
	s := &qp.sq
	key := s.startUMR(umrCheckFree, segmentsPerBlock, maskLength|maskStart|maskAccess)
	key.free, key.access, key.qpKey = 0, keyAccess(ibv.Access(access)&ibv.AccessRemote), be.Of32(qp.num<<8|r.Value()&0xff)
	key.start, key.length = be.Of64(b.Addr()), be.Of64(b.Len())
	*(*[segmentsPerBlock]dataSegment)(s.Block(s.Posted + 2)) = [segmentsPerBlock]dataSegment{
		{length: be.Of32(uint32(b.Len())), lkey: be.Of32(b.LKey()), addr: be.Of64(b.Addr())},
	}
	qp.finishUMR(id, r, 3, w.Key.Load())
	return nil
}

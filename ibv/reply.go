package ibv

import (
	"slices"
	"sync"
	"time"
)

var errNoDatagram = &Error{Verb: "make reply address", Err: invalidf("the completion is not that of a received datagram")}

func (wc *WC) isDatagram() bool {
	return wc.QP != nil && wc.QP.cfg.Transport.rule().Datagrams() && wc.Op.IsRecv() && wc.Status == StatusSuccess
}

// senders has a PD's address handles by their numbers, where completions name senders so.
// The handles for one destination share a number.
type senders struct {
	mu      sync.RWMutex
	handles map[uint16][]*AH
}

func (s *senders) add(ah *AH) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handles == nil {
		s.handles = map[uint16][]*AH{}
	}
	s.handles[ah.inside.Number] = append(s.handles[ah.inside.Number], ah)
}

func (s *senders) remove(ah *AH) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.Index(s.handles[ah.inside.Number], ah); at >= 0 {
		s.handles[ah.inside.Number] = slices.Delete(s.handles[ah.inside.Number], at, at+1)
	}
}

func (s *senders) find(number uint16) (*AH, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if handles := s.handles[number]; len(handles) != 0 {
		return handles[0], nil
	}
	return nil, &Error{Verb: errNoDatagram.Verb, Err: unsupportedf("the adapter names only senders that have an AH in the PD"), Hint: "have the peer send its Endpoint first"}
}

// ReplyAddress gives the address of a datagram's sender (ibv_init_ah_from_wc).
// buf is the receive buffer. The sender's QP number is wc.SrcQP. On EFA the PD must have an
// AH for the sender already.
func (wc WC) ReplyAddress(buf []byte) (addr Address, err error) {
	qp := wc.QP
	if !wc.isDatagram() {
		return addr, errNoDatagram
	}
	if qp.dev.numbersSenders {
		ah, err := qp.pd.senders.find(wc.SLID)
		return Address{GID: orZero(ah).gid}, err
	}
	err = qp.do(errNoDatagram.Verb, func() error {
		port := int(qp.port.Load())
		addr = Address{LID: wc.SLID, PathBits: wc.PathBits, Path: PathConfig{Port: port, ServiceLevel: wc.SL}}
		if wc.Flags&WCGRH == 0 {
			return nil
		}
		attr, err := qp.dev.port(port)
		if err != nil {
			return err
		}
		if attr.LinkLayer == Ethernet {
			// There adapters put other things in InfiniBand's fields.
			addr = Address{Path: PathConfig{Port: port}}
		}
		grh, err := ParseGRH(buf)
		if err != nil {
			return err
		}
		addr.GID, addr.Path.TrafficClass, addr.Path.FlowLabel = grh.Source, grh.TrafficClass, grh.FlowLabel
		// Answer from the address that was asked. A multicast group is none of
		// the port's, and leaves the choice automatic.
		entries, err := qp.dev.gids(port)
		for _, e := range entries {
			if e.GID == grh.Dest && (e.Type == GIDRoCEv2) == grh.UDP {
				addr.Path.GID = GIDIndex(e.Index)
				break
			}
		}
		return err
	})
	return addr, err
}

// ReplyDest gives the destination for an answer to a datagram, with the QP's own Q_Key.
// buf is the receive buffer. Only the first datagram of a sender makes an address handle.
//
// The handle is the QP's, and is for its sends alone. Use it soon: it lasts for 30 s, or until
// 4,096 other senders have come, and for as long as a send that was posted by then needs it.
// On EFA it is instead your own AH for the sender, which the PD must have.
func (wc WC) ReplyDest(buf []byte) (Dest, error) {
	if !wc.isDatagram() {
		return Dest{}, errNoDatagram
	}
	qp, from := wc.QP, sender{lid: wc.SLID, level: wc.SL, pathBits: wc.PathBits}
	if qp.dev.numbersSenders {
		ah, err := qp.pd.senders.find(wc.SLID)
		if err != nil {
			return Dest{}, err
		}
		return Dest{AH: ah, QPN: wc.SrcQP, QKey: qp.qkey.Load()}, nil
	}
	if wc.Flags&WCGRH != 0 {
		var err error
		if from.header, err = ParseGRH(buf); err != nil {
			return Dest{}, err
		}
	}
	dest, known := qp.replies.find(from)
	if !known {
		addr, err := wc.ReplyAddress(buf)
		if err == nil {
			err = qp.do(errNoDatagram.Verb, func() (err error) {
				dest, err = qp.addReply(from, addr)
				return err
			})
		}
		if err != nil {
			return Dest{}, err
		}
	}
	dest.QPN = wc.SrcQP
	return dest, nil
}

// sender is all that a reply's address depends on.
type sender struct {
	header          GRH
	lid             uint16
	level, pathBits uint8
}

const (
	// A handle has the neighbour's MAC address, which can change.
	replyLife   = 30 * time.Second
	mostSenders = 4096
)

// replyCache has a QP's handles for replies. Peers decide what goes in, so it is emptied
// whole when it is full or old. Its handles then serve for one more generation.
type replyCache struct {
	mu    sync.Mutex // guards dests and since
	dests map[sender]Dest
	since time.Time

	changing sync.Mutex // guards the rest, and comes before mu
	pd       *PD
	// generations ends with the present one. Those before the last two take no more sends.
	generations []generation
}

type generation struct {
	handles []*AH
	// The send requests from first up to end, in that life of the QP, may use the handles.
	first, end uint32
	life       uint64
}

func (c *replyCache) find(from sender) (Dest, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	dest, known := c.dests[from]
	return dest, known && time.Since(c.since) < replyLife
}

func (qp *QP) addReply(from sender, addr Address) (Dest, error) {
	c := &qp.replies
	c.changing.Lock()
	defer c.changing.Unlock()
	if dest, known := c.find(from); known {
		return dest, nil
	}
	most := mostSenders
	if limit := qp.dev.attr.MaxAHs; limit > 0 {
		most = min(most, (limit+3)/4)
	}
	if len(c.dests) >= most || time.Since(c.since) >= replyLife {
		qp.renewReplies()
	}
	dest := Dest{AH: new(AH), QKey: qp.qkey.Load()}
	if err := qp.pd.buildAH(dest.AH, addr); err != nil {
		return Dest{}, err
	}
	present := &c.generations[len(c.generations)-1]
	present.handles = append(present.handles, dest.AH)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dests[from] = dest
	return dest, nil
}

func (qp *QP) renewReplies() {
	c, q := &qp.replies, &qp.sq
	c.mu.Lock()
	c.dests, c.since, c.pd = map[sender]Dest{}, time.Now(), qp.pd
	c.mu.Unlock()
	kept := max(len(c.generations)-1, 0)
	if kept > 0 {
		g := &c.generations[kept-1]
		for _, ah := range g.handles {
			ah.inside.Domain.Store(0)
		}
		q.Settle()
		if life := qp.life.Load(); life != g.life {
			g.first, g.life = 0, life
		}
		g.end = q.Head()
	}
	c.generations = append(slices.DeleteFunc(c.generations[:kept], func(g generation) bool {
		left := g.end - q.Tail()
		if g.life == qp.life.Load() && g.first != g.end && left != 0 && left <= uint32(q.Depth()) {
			return false
		}
		c.destroy(g)
		return true
	}), c.generations[kept:]...)
	c.generations = append(c.generations, generation{life: qp.life.Load(), first: q.Head()})
}

func (c *replyCache) destroy(g generation) {
	for _, ah := range g.handles {
		_ = c.pd.destroyAH(ah) // the PD's Close reports what is left
	}
}

// close follows that of the QP.
func (c *replyCache) close() {
	for _, g := range c.generations {
		c.destroy(g)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dests, c.generations = nil, nil
}

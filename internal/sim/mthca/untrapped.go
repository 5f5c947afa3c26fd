//go:build linux && cgo && (amd64 || arm64)

package mthca

// Doorbells in plain memory overwrite one another. Arbel's records say all that
// its doorbells do. Of Tavor's work only the rings can tell.

// findSends announces what the driver has posted, and reports whether there was any.
func (q *queuePair) findSends() bool {
	r, before := &q.sq, q.sq.head
	if !q.arbel {
		q.followLinks(r)
		return r.head != before
	}
	for n := q.ahead(r.record, uint32(r.head), r.room()); n > 0 && q.announce(r, r.linkTo(r.head)); {
		n--
	}
	return r.head != before
}

// markFetched clears a word that Tavor's driver sets in each WQE that it posts.
func (q *queuePair) markFetched(r *ring, n uint64) {
	if !q.trapped && !q.arbel {
		r.wqe(n).Add(headerFlags).Store32(0)
	}
}

// followLinks announces Tavor's new WQEs.
func (q *queuePair) followLinks(r *ring) {
	posted := func(n uint64) bool { return r.wqe(n).Add(headerFlags).Load32() != 0 }
	for r.room() > 0 && posted(r.head) {
		l := r.linkTo(r.head)
		if l.units == 0 && r.head == r.tail && posted(r.head+uint64(r.slots)-1) {
			// The driver has filled the ring, and so wiped the link to its first
			// WQE. Only a lost doorbell described that: take it to be like the second.
			l = r.linkTo(r.head + 1)
			l.offset = r.offset(r.head)
		}
		if l.units == 0 || !q.announce(r, l) {
			return
		}
	}
}

func (s *sharedQueue) followLinks() {
	for s.announced-s.fetched < s.slots-1 && readLink(s.buffer.Add(int(s.newest))).doorbell {
		s.announce()
	}
}

func (c *completionQueue) unreadByOwner() (n uint32) {
	for n < c.mask && !c.handedBack(c.produced-n-1) {
		n++
	}
	return n
}

// pollTavorArm sees a request for an event unless another CQ doorbell has hidden it.
func (k *codec) pollTavorArm() {
	first, second := words(k.uar.Addr.Add(cqRegister).Take64())
	if cq := k.dev.CQ(first & numberMask); cq != nil && first>>24 != tavorConsumed {
		cq.Codec.(*completionQueue).doorbell(first>>24, second)
	}
}

// Check looks at Arbel's arm record.
func (c *completionQueue) Check() bool {
	value := c.arm.at.Load64()
	index, name := words(value)
	if value == c.lastArm || name&7 == 0 {
		return false
	}
	c.lastArm = value
	c.armArbel(name>>3&3, name&7, index)
	return true
}

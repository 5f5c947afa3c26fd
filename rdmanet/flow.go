package rdmanet

const (
	// slots is the number of receives that a connection keeps posted.
	slots = 64
	// maxFrame bounds a frame's payload, so that the stages of a large write overlap.
	maxFrame = 128 << 10
)

// flow is the protocol's arithmetic for both directions of one connection. It
// touches no queue and no memory. Its counters are offsets in the two streams.
type flow struct {
	sendRing, recvRing, peerRing uint64 // the rings' sizes
	peerSlots                    uint32

	// Write has taken written bytes, of which sent are in frames. The peer's adapter
	// has acknowledged acked, and its reader has granted freed.
	written, sent, acked, freed uint64
	usedSlots                   uint32 // of the peer's
	// ending is the last kind that is to be sent, and ended the last that has been.
	ending, ended kind

	// Of the received bytes Read has taken read, and the peer knows of granted.
	received, read, granted uint64
	owedSlots               uint32
	peerEnded               kind
}

// frame is a header, and a payload that starts at an offset in the stream.
type frame struct {
	header
	offset, length uint64
}

// span is how many of n bytes, from a stream's offset on, fit before a ring wraps.
func span(offset, n, ring uint64) uint64 { return min(n, ring-offset%ring) }

// frameSize is the longest payload, such that four or more fill the path.
func (f *flow) frameSize() uint64 { return min(min(f.sendRing, f.peerRing)/4, maxFrame) }

// writable is how many bytes Write may take now, in one piece. They have room
// at the peer already, so their delivery never depends on its reader.
func (f *flow) writable() uint64 {
	room := min(f.sendRing-(f.written-f.acked), f.peerRing-(f.written-f.freed), f.frameSize())
	return span(f.written, room, f.sendRing)
}

// readable is how many bytes Read may take now, in one piece.
func (f *flow) readable() uint64 { return span(f.read, f.received-f.read, f.recvRing) }

// next gives a frame that is due and allowed, and counts it as sent.
func (f *flow) next() (fr frame, ok bool) {
	// The last slot is kept for a frame that grants slots. Else both sides could
	// run out, each waiting for the other's grant.
	free := f.peerSlots - f.usedSlots
	if free == 0 || free == 1 && f.owedSlots == 0 {
		return fr, false
	}
	owedBytes := f.read - f.granted
	fr.offset = f.sent
	switch {
	case f.sent < f.written:
		fr.length = span(f.sent, span(f.sent, min(f.written-f.sent, f.frameSize()), f.sendRing), f.peerRing)
	case f.ended < f.ending:
		fr.kind, f.ended = f.ending, f.ending
	case f.owedSlots >= slots/2:
	case owedBytes >= min(f.recvRing/4, maxByteGrant) && f.peerEnded == kindData:
	default:
		return fr, false
	}
	fr.slots, fr.bytes = f.owedSlots, uint32(min(owedBytes, maxByteGrant))
	f.sent += fr.length
	f.granted += uint64(fr.bytes)
	f.owedSlots = 0
	f.usedSlots++
	return fr, true
}

// receive checks a frame from the peer, and counts it. A bad one changes nothing.
func (f *flow) receive(h header, length uint64) error {
	switch {
	case h.kind > kindClose:
		return violation("a frame of the unknown kind %d", h.kind)
	case f.owedSlots == slots:
		return violation("a frame with no slot granted for it")
	case h.slots > f.usedSlots:
		return violation("a grant of %d slots when %d are in use", h.slots, f.usedSlots)
	case uint64(h.bytes) > f.sent-f.freed:
		return violation("a grant of %d bytes when %d are in use", h.bytes, f.sent-f.freed)
	case h.kind != kindData && h.kind <= f.peerEnded:
		return violation("the stream ended twice")
	case length > 0 && max(h.kind, f.peerEnded) != kindData:
		return violation("%d bytes past the end of the stream", length)
	}
	if room := span(f.received, f.recvRing-(f.received-f.granted), f.recvRing); length > room {
		return violation("a frame of %d bytes when there is room for %d", length, room)
	}
	f.usedSlots -= h.slots
	f.freed += uint64(h.bytes)
	f.received += length
	f.owedSlots++
	f.peerEnded = max(f.peerEnded, h.kind)
	return nil
}

package datapath

import "unsafe"

// Unordered lets the requests of a [Queue] complete in any order.
//
// The adapter knows a request by its record's mark, which [Queue.PushUnmarked] and
// [Queue.PushRecv] leave as it is. When it completes, the oldest record moves to its place,
// and the two trade marks. So those from Tail to Head are still exactly the outstanding
// ones, and a request that is slow takes only its own place.
type Unordered struct {
	*Queue
	// places has the number of the record with each mark, by the mark's low bits.
	places *uint32
}

// NewUnordered is for a queue that is empty, and at most 1<<16 deep. The bits of its
// marks that the depth leaves over have the generation.
func NewUnordered(q *Queue, generation uint16) Unordered {
	places := make([]uint32, q.mask+1)
	for i := range q.mask + 1 {
		q.at(i).mark, places[i] = uint16(uint32(generation)*(q.mask+1)+i), i
	}
	return Unordered{q, &places[0]}
}

func (u Unordered) place(mark uint16, mask uint32) *uint32 {
	return (*uint32)(unsafe.Add(unsafe.Pointer(u.places), uintptr(uint32(mark)&mask)*unsafe.Sizeof(mask)))
}

// Holds reports to the poller whether an outstanding request has that mark.
func (u Unordered) Holds(mark uint16) bool {
	return Inlined(func() bool {
		place := *u.place(mark, u.mask)
		return (place-u.tail)&u.mask < u.Head()-u.tail && u.at(place).mark == mark
	})
}

// End retires the request with a mark that it Holds.
func (u Unordered) End(mark uint16) Slot {
	return Inlined(func() Slot {
		records, tail := u.Records, u.tail
		place := *u.place(mark, records.mask)
		ended, oldest := records.at(place), records.at(tail)
		slot := ended.slot()
		*u.place(oldest.mark, records.mask) = place
		*u.place(mark, records.mask) = tail
		*ended = *oldest
		oldest.mark = mark
		StoreRelease(&u.tail, tail+1)
		return slot
	})
}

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

// Push is [Queue.PushUnmarked] that also gives the mark.
func (u Unordered) Push(id uint64, length uint32, r Request) (seq uint32, mark uint16) {
	seq = u.head
	to := u.at(seq)
	to.id, to.length, to.request, mark = id, length, uint16(r), to.mark
	StoreRelease(&u.head, seq+1)
	Posting()
	return seq, mark
}

// End shows the poller the outstanding request with that mark, if there is one, and then retires it.
func (u Unordered) End(mark uint16, found func(Slot)) bool {
	return Inlined(func() bool {
		q := u.Queue
		entry := u.place(mark, q.mask)
		place, tail := *entry, q.tail
		ended := q.at(place)
		if (place-tail)&q.mask >= LoadAcquire(&q.head)-tail || ended.mark != mark {
			return false
		}
		found(ended.slot())
		oldest := q.at(tail)
		*entry, *u.place(oldest.mark, q.mask) = tail, place
		*(*[2]uint64)(unsafe.Pointer(ended)) = *(*[2]uint64)(unsafe.Pointer(oldest))
		oldest.mark = mark
		StoreRelease(&q.tail, tail+1)
		return true
	})
}

package datapath

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"
)

// CacheLine pads a struct so that what follows is on another line.
type CacheLine [64]byte

// Slot is what a completion must know of its request.
type Slot struct {
	ID          uint64
	Len         uint32 // bytes that a send request carries; 0 for a receive
	Op          Op
	Unsignalled bool
}

// record is a Slot in a queue.
type record struct {
	id      uint64
	length  uint32
	request uint16 // the start of a Request
	mark    uint16
}

func (r *record) slot() Slot {
	return Slot{r.id, r.length, Request(r.request).Op(), Request(r.request)&Unsignalled != 0}
}

// Records is a queue's memory, for a loop to keep in registers.
type Records struct {
	first *record
	mask  uint32
}

func (r Records) at(seq uint32) *record {
	return (*record)(unsafe.Add(unsafe.Pointer(r.first), uintptr(seq&r.mask)*unsafe.Sizeof(record{})))
}

// PutRecv records receive seq, for which there must be room. [Queue.Publish] follows.
func (r Records) PutRecv(seq uint32, id uint64) { r.at(seq).id = id }

// Mark is the mark of a request that is outstanding, or is the newest. See also [Unordered].
func (r Records) Mark(seq uint32) uint16 { return r.at(seq).mark }

// Queue is the ledger of one send or receive queue, and the lock and gate of its posters.
//
// Requests are numbered from 0 in the order of posting, and the numbers wrap at
// 32 bits. Those from Tail up to Head are outstanding. The poster and the
// poller may run at once without a lock.
type Queue struct {
	Records
	head   uint32 // written by the poster
	limit  uint32 // the poster's copy of tail, plus depth
	admits atomic.Uint64
	depth  uint32
	lock   Lock
	domain uint64
	listed int
	list   []Segment

	// Dest is under the posters' lock.
	Dest Dest

	targets targets
	pause   sync.Mutex
	counts  counts

	_    CacheLine
	tail uint32 // written by the poller
	_    CacheLine
}

// QueueConfig describes a Queue.
type QueueConfig struct {
	// Domain is the tag of the protection domain.
	Domain        uint64
	Depth, MaxSGE int
	Receives      bool
	SingleOwner   bool
}

// Init makes q an empty queue with an open gate.
func (q *Queue) Init(cfg QueueConfig) {
	records := make([]record, powerOfTwo(cfg.Depth))
	if cfg.Receives {
		for i := range records {
			records[i].request = uint16(OpRecv)
		}
	}
	q.Records, q.depth = Records{&records[0], uint32(len(records) - 1)}, uint32(cfg.Depth)
	q.domain, q.list = cfg.Domain, make([]Segment, cfg.MaxSGE)
	q.admits.Or(cfg.Domain)
	if cfg.SingleOwner && canFenceOthers() {
		q.lock.held, q.lock.free = ownerOut, ownerOut
	}
	q.Restart(0)
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(max(atLeast, 1)-1)) }

// Restart forgets all requests and gives the next one the number seq. The
// poster and the poller must be idle.
func (q *Queue) Restart(seq uint32) {
	c := &q.counts
	c.Lock()
	defer c.Unlock()
	c.completed, c.tail = c.completed+uint64(q.Tail()-c.tail), seq
	q.limit = seq + q.depth
	atomic.StoreUint32(&q.head, seq)
	atomic.StoreUint32(&q.tail, seq)
}

// Depth is the most requests that can be outstanding.
func (q *Queue) Depth() int { return int(q.depth) }

// Domain is the tag of the protection domain.
func (q *Queue) Domain() uint64 { return q.domain }

// Head is the number that the next request will get.
func (q *Queue) Head() uint32 { return LoadAcquire(&q.head) }

// Tail is the number of the oldest outstanding request.
func (q *Queue) Tail() uint32 { return LoadAcquire(&q.tail) }

// HasRoom reports to the poster that a request fits. It looks at the poller's cache
// line only when what it last saw there is used up.
func (q *Queue) HasRoom() bool { return q.Fits(true) }

// Fits is HasRoom that looks only if it may.
func (q *Queue) Fits(mayLook bool) bool {
	if mayLook && q.head == q.limit {
		q.limit = q.Tail() + q.depth
	}
	return q.head != q.limit
}

// Room is how many of n requests fit.
func (q *Queue) Room(n int) int {
	if uint(q.limit-q.head) < uint(n) {
		q.limit = q.Tail() + q.depth
		return min(n, int(q.limit-q.head))
	}
	return n
}

// Push records a send request, for which there must be room, and gives its
// number. mark is the adapter's own name for it, if [Queue.Marked] is to find it.
func (q *Queue) Push(id uint64, length uint32, r Request, mark uint16) (seq uint32) {
	seq = q.head
	to := q.at(seq)
	to.id, to.length, to.request, to.mark = id, length, uint16(r), mark
	StoreRelease(&q.head, seq+1)
	Posting()
	return seq
}

// PushUnmarked is Push that leaves the record's mark as it is.
func (q *Queue) PushUnmarked(id uint64, length uint32, r Request) (seq uint32) {
	seq = q.head
	to := q.at(seq)
	to.id, to.length, to.request = id, length, uint16(r)
	StoreRelease(&q.head, seq+1)
	Posting()
	return seq
}

// PushRecv is Push for a receive.
func (q *Queue) PushRecv(id uint64) (seq uint32) {
	seq = q.head
	q.PutRecv(seq, id)
	q.Publish(seq + 1)
	return seq
}

// Publish makes all requests before head outstanding.
func (q *Queue) Publish(head uint32) {
	StoreRelease(&q.head, head)
	Posting()
}

// Unpush takes back the n newest requests, which the adapter never got.
func (q *Queue) Unpush(n int) { StoreRelease(&q.head, q.head-uint32(n)) }

// Outstanding reports to the poller whether request seq has been posted and not retired.
func (q *Queue) Outstanding(seq uint32) bool {
	return seq-q.tail < q.Head()-q.tail
}

// Oldest reports to the poller that the oldest outstanding request has that mark.
func (q *Queue) Oldest(mark uint16) bool { return q.tail != q.Head() && q.at(q.tail).mark == mark }

// Marked gives the poller the outstanding request with that mark, or else a number
// that is not [Queue.Outstanding]. Each request's mark must be at least one more
// than the last's, modulo wrap+1, which is a power of two.
//
// It takes one step where they rise by exactly one, and otherwise bisects.
func (q *Queue) Marked(mark, wrap uint16) uint32 {
	return Inlined(func() uint32 {
		if count := q.Head() - q.tail; count != 0 {
			if seq := q.tail + min(count-1, uint32((mark-q.at(q.tail).mark)&wrap)); q.at(seq).mark == mark {
				return seq
			}
		}
		return q.bisect(mark, wrap)
	})
}

//go:noinline
func (q *Queue) bisect(mark, wrap uint16) uint32 {
	low, count := q.tail, q.Head()-q.tail
	if count == 0 {
		return low - 1
	}
	base := q.at(low).mark
	distance := (mark - base) & wrap
	for count = min(count, uint32(distance)+1); count > 1; {
		half := count / 2
		if (q.at(low+half).mark-base)&wrap <= distance {
			low += half
		}
		count -= half
	}
	if q.at(low).mark != mark {
		return q.tail - 1
	}
	return low
}

// Peek shows the poller an outstanding request.
func (q *Queue) Peek(seq uint32) Slot { return q.at(seq).slot() }

// Retire ends request seq, which must be outstanding, and all before it. The
// poster may reuse their places in the adapter's ring from then on.
func (q *Queue) Retire(seq uint32) Slot {
	s := q.at(seq).slot()
	StoreRelease(&q.tail, seq+1)
	return s
}

// OwesCompletion reports to the poller whether a signalled request is outstanding.
func (q *Queue) OwesCompletion() bool {
	for seq := q.Head(); seq != q.tail; seq-- {
		if !q.at(seq - 1).slot().Unsignalled {
			return true
		}
	}
	return false
}

package rdmamsg

// fifo is a queue that takes no memory until it is used. Its items are numbered from 0 for
// ever, and those from first up to end are in it.
type fifo[T any] struct {
	items      []T
	first, end uint64
}

func (q *fifo[T]) len() int { return int(q.end - q.first) }

// at is valid until the next push.
func (q *fifo[T]) at(n uint64) *T { return &q.items[n&uint64(len(q.items)-1)] }

// push adds a zero item.
func (q *fifo[T]) push() *T {
	return inlined(func() *T {
		if q.len() == len(q.items) {
			q.grow()
		}
		q.end++
		return q.at(q.end - 1)
	})
}

// inlined lets a body that is over the compiler's budget into its caller's caller.
func inlined[T any](body func() T) T { return body() }

//go:noinline
func (q *fifo[T]) grow() {
	old := *q
	q.items = make([]T, max(2*len(old.items), 2))
	for n := q.first; n < q.end; n++ {
		*q.at(n) = *old.at(n)
	}
}

// pop takes the first item, which the caller has at hand.
func (q *fifo[T]) pop(first *T) {
	var zero T
	*first = zero
	q.first++
}

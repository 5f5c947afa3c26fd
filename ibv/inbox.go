package ibv

import (
	"context"
	"sync"
)

// bell wakes one goroutine that waits, or else the next that would. One that
// leaves while others may have work rings again.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

func (b bell) wait(ctx context.Context) error {
	select {
	case <-b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inbox is a queue whose writer never blocks.
type inbox[T any] struct {
	bell  bell
	mu    sync.Mutex
	items []T
	err   error // follows the items
}

// update changes the queue.
func (in *inbox[T]) update(change func(items []T) []T) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err == nil {
		in.items = change(in.items)
		in.bell.ring()
	}
}

// end makes take give err, at once or after the items.
func (in *inbox[T]) end(err error, atOnce bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if atOnce {
		in.items, in.err = nil, err
	}
	in.err = firstError(in.err, err)
	in.bell.ring()
}

func (in *inbox[T]) take(ctx context.Context) (item T, err error) {
	for {
		in.mu.Lock()
		found := len(in.items) > 0
		if found {
			item, in.items[0] = in.items[0], item
			in.items = in.items[1:]
		} else {
			err = in.err
		}
		if len(in.items) > 0 || in.err != nil {
			in.bell.ring()
		}
		in.mu.Unlock()
		if found || err != nil {
			return item, err
		}
		if err := in.bell.wait(ctx); err != nil {
			return item, err
		}
	}
}

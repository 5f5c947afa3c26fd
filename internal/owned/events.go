package owned

import (
	"errors"
	"os"
	"time"

	"github.com/goibv/goibv/internal/driver"
	"github.com/goibv/goibv/internal/uverbs"
)

// source has the Stop and Close of a [driver.Source].
type source struct{ file *os.File }

// Stop sets a deadline that has passed. That fails only on a closed file, whose
// readers have stopped already.
func (s source) Stop() { _ = s.file.SetReadDeadline(time.Unix(1, 0)) }

func (s source) Close() error { return s.file.Close() }

// stopped turns the error that Stop causes into the one that it promises.
func stopped(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return os.ErrClosed
	}
	return err
}

type channel struct {
	source
	channel *uverbs.Channel
}

func (ch channel) Next() (driver.Tag, error) {
	tag, err := ch.channel.Next()
	return driver.Tag(tag), stopped(err)
}

// The members of enum ibv_event_type that name a CQ, QP or SRQ.
const (
	eventCQError        = 0
	eventPathMigError   = 7 // the last of a run that starts at eventCQError
	eventSRQError       = 14
	eventLastWQEReached = 16 // the last of a run that starts at eventSRQError
)

func namesQueue(event uint32) bool {
	return event <= eventPathMigError || eventSRQError <= event && event <= eventLastWQEReached
}

type queueEvents struct {
	source
	events *uverbs.AsyncEvents
}

// Next passes over port and device events. The kernel copies those to every
// descriptor, so they arrive through libibverbs too.
func (q queueEvents) Next() (driver.Event, error) {
	for {
		event, err := q.events.Next()
		if err != nil {
			return driver.Event{}, stopped(err)
		}
		if namesQueue(event.Type) {
			return driver.Event{Type: event.Type, Tag: driver.Tag(event.Element)}, nil
		}
	}
}

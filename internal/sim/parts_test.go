//go:build linux && cgo && amd64

package sim

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goibv/goibv/internal/sim/dma"
)

func TestRNRDelay(t *testing.T) {
	// The values of the kernel's enum ib_rnr_timeout, in microseconds.
	for code, want := range map[uint8]int{0: 655_360, 1: 10, 2: 20, 3: 30, 4: 40, 5: 60, 12: 640, 13: 960, 31: 491_520} {
		require.Equal(t, time.Duration(want)*time.Microsecond, rnrDelay(code), "code %d", code)
	}
}

func TestFill(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	memory, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	defer unix.Munmap(memory) //nolint:errcheck // mapped above
	// cut lists total bytes from start on, in pieces with gaps between, and gives their places.
	cut := func(start, total int) (e *extents, places []int) {
		for e = new(extents); len(places) < total; start++ {
			n := min(random.IntN(20), total-len(places))
			e.add(dma.Of(memory).Add(start), uint64(n))
			for ; n > 0; n, start = n-1, start+1 {
				places = append(places, start)
			}
		}
		return e, places
	}
	for range 500 {
		for i := range memory {
			memory[i] = byte(random.Uint32())
		}
		length, skip := random.IntN(100), random.IntN(41)
		from, sources := cut(0, length)
		to, targets := cut(2048, skip+length+random.IntN(10))
		want := append([]byte(nil), memory...)
		for i, source := range sources {
			want[targets[skip+i]] = want[source]
		}
		to.fill(from, uint64(skip))
		require.Equal(t, want, memory)
	}
}

func TestWithdrawKeepsOtherEvents(t *testing.T) {
	Lock()
	defer Unlock()
	f, fd, err := new(Context).NewEventFile(false)
	require.NoError(t, err)
	defer f.close()
	reader := os.NewFile(uintptr(fd), "channel")
	defer reader.Close()
	next := func() (element uint64) {
		sendBacklogs()
		require.NoError(t, binary.Read(reader, binary.NativeEndian, &element))
		return element
	}

	const victim, others = 1 << 40, 10_000 // more than a pipe holds
	var posted uint32
	for i := range uint64(others) {
		f.post(victim, 0, &posted)
		f.post(i, 0, nil)
	}
	require.EqualValues(t, victim, next())
	require.EqualValues(t, 1, f.withdraw(victim, posted))
	for i := range uint64(others) {
		require.Equal(t, i, next())
	}
}

type record struct{ news, looks int }

func (r *record) Check() bool {
	r.looks++
	news := r.news > 0
	r.news = 0
	return news
}

func TestWatchlistLooksAtTheBusy(t *testing.T) {
	var list Watchlist[*record]
	records := make([]record, 100*coldPerPass)
	for i := range records {
		list.Add(&records[i])
	}
	busy, idle := &records[700], &records[900]
	busy.news = 1
	list.Poll(true)
	for range 100 {
		list.Poll(false)
	}
	require.Equal(t, [2]int{101, 2}, [2]int{busy.looks, idle.looks})
	list.Remove(busy)
	list.Poll(true)
	require.Equal(t, [2]int{101, 3}, [2]int{busy.looks, idle.looks})
}

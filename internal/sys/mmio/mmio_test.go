//go:build amd64 || arm64

package mmio

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const value = 0x0102030405060708

func TestStoresTouchOnlyTheirWords(t *testing.T) {
	records, registers := [3]uint32{1, 2, 3}, [3]uint64{4, 5, 6}
	Doorbell(&registers[1], value)
	assert.Equal(t, [3]uint64{4, value, 6}, registers)

	Ring(&records[1], 0xfffffffe, &registers[1], ^uint64(value))
	assert.Equal(t, [3]uint32{1, 0xfffffffe, 3}, records)
	assert.Equal(t, [3]uint64{4, ^uint64(value), 6}, registers)

	Doorbell32(&records[1], 6)
	assert.Equal(t, [3]uint32{1, 6, 3}, records)
	Record32(&records[1], 7)
	assert.Equal(t, [3]uint32{1, 7, 3}, records)
	Release32(&records[1], 8)
	assert.EqualValues(t, 8, Load32(&records[1]))
}

func TestCopyToRingWrapsAtEveryPlace(t *testing.T) {
	type block [8]uint64
	const size = 4
	var from [size]block
	for i := range 8 * size {
		from[i/8][i%8] = value + uint64(i)
	}
	for at := uint32(0x1fffc); at < 0x20000; at++ {
		for blocks := uint32(1); blocks <= size; blocks++ {
			var got, want [size + 2]block
			for i := range blocks {
				want[1+(at+i)%size] = from[i]
			}
			registers := [3]uint32{1, 2, 3}
			CopyToRing(unsafe.Pointer(&got[1]), size-1, at, unsafe.Pointer(&from), int(blocks), &registers[1])
			require.Equal(t, want, got, "%d blocks at %#x", blocks, at)
			require.Equal(t, [3]uint32{1, (at + blocks) & 0xffff, 3}, registers)
		}
	}
}

func TestRingCopyWrapsAtEveryPlace(t *testing.T) {
	type block [8]uint64
	const size = 4
	var ring [size + 1]block // the last must never be read
	for i := range ring {
		for j := range ring[i] {
			ring[i][j] = value + uint64(i<<8|j)
		}
	}
	for start := range size {
		for blocks := 1; blocks <= size; blocks++ {
			var got, want [size + 2]block
			for i := range blocks {
				want[1+i] = ring[(start+i)%size]
			}
			records := [3]uint32{1, 2, 3}
			RingCopy(&records[1], 9, &got[1][0], unsafe.Pointer(&ring[start]), blocks, unsafe.Pointer(&ring[0]), unsafe.Pointer(&ring[size-1]))
			require.Equal(t, want, got, "%d blocks from %d", blocks, start)
			require.Equal(t, [3]uint32{1, 9, 3}, records)
		}
	}
}

package rdmamsg

import (
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
)

// A slab is the memory that the pool registers at a time, unless one buffer is larger.
const slabSize = 256 << 10

// pool has a class of buffers for each power of two. Its memory is Go's, so a slice that
// is kept too long can do harm, but not crash the process.
type pool struct {
	host    *Host
	classes [32]class
	bytes   atomic.Int64
	// own counts the buffers that receive queues, pollers and connections keep for themselves.
	own atomic.Int64
}

type class struct {
	mu   sync.Mutex
	free []*block
	made int
	// unused is the fewest that have been free since the last trim.
	unused int
	_      [16]byte // to a cache line
}

func shiftFor(size int) int { return bits.Len(uint(max(size-1, 0) | (leastEager - 1))) }

// get gives a block of at least that size, with one holder.
func (p *pool) get(size int) *block {
	return inlined(func() *block {
		c := &p.classes[shiftFor(size)%len(p.classes)]
		if c.mu.Lock(); len(c.free) == 0 {
			p.grow(c, size)
		}
		last := len(c.free) - 1
		b := c.free[last]
		if c.free = c.free[:last]; last < c.unused {
			c.unused = last
		}
		c.mu.Unlock()
		return b
	})
}

// getSome is get for at least one block and at most so many, which it appends to list.
func (p *pool) getSome(list []*block, size, most int) []*block {
	c := &p.classes[shiftFor(size)]
	c.mu.Lock()
	if len(c.free) == 0 {
		p.grow(c, size)
	}
	left := max(len(c.free)-most, 0)
	list = append(list, c.free[left:]...)
	c.free, c.unused = c.free[:left], min(c.unused, left)
	c.mu.Unlock()
	return list
}

func (p *pool) grow(c *class, size int) {
	size = 1 << shiftFor(size)
	mem := make([]byte, max(size, min(slabSize, 256*size)))
	r, blocks := newRegion(p.host, mem), make([]block, len(mem)/size)
	for i := range blocks {
		b := &blocks[i]
		b.region, b.offset, b.size, b.class = r, int32(i*size), int32(size), c
		b.state.Store(1)
		c.free = append(c.free, b)
	}
	c.made += len(blocks)
	p.bytes.Add(int64(len(mem)))
}

// put gives a function that returns a block to its class. Called at once, that is inlined.
func put() func(*block) {
	return func(b *block) {
		c := b.class
		c.mu.Lock()
		c.free = append(c.free, b)
		c.mu.Unlock()
	}
}

// putAll is put with one lock for each run of a class. It gives the list back empty.
func putAll(list []*block) []*block {
	for rest := list; len(rest) > 0; {
		c, n := rest[0].class, 1
		for n < len(rest) && rest[n].class == c {
			n++
		}
		c.mu.Lock()
		c.free = append(c.free, rest[:n]...)
		c.mu.Unlock()
		rest = rest[n:]
	}
	clear(list)
	return list[:0]
}

// trim gives up the buffers with a slab of their own that nobody has needed since the last call.
func (p *pool) trim() {
	for shift := bits.Len(slabSize - 1); shift < len(p.classes); shift++ {
		c := &p.classes[shift]
		c.mu.Lock()
		idle := slices.Clone(c.free[:c.unused])
		c.free, c.made = slices.Clone(c.free[len(idle):]), c.made-len(idle)
		c.unused = len(c.free)
		c.mu.Unlock()
		for _, b := range idle {
			_ = b.region.deregister() // what fails is left to its device's Close
			p.bytes.Add(-int64(b.size))
		}
	}
}

// inUse counts the buffers that callers, messages and loans hold.
func (p *pool) inUse() (n int) {
	for i := range p.classes {
		c := &p.classes[i]
		c.mu.Lock()
		n += c.made - len(c.free)
		c.mu.Unlock()
	}
	return max(n-int(p.own.Load()), 0)
}

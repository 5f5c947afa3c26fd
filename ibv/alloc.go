package ibv

import "os"

const hugePage = 2 << 20

// allocate makes size bytes of Go memory that share no page with anything else.
func allocate(size int, huge bool) ([]byte, error) {
	// The runtime would end the process, not fail the call.
	if err := within("the size", size, hostMemory(), "the host's memory"); err != nil {
		return nil, err
	}
	page := os.Getpagesize()
	if huge {
		page = hugePage
	}
	whole := (size + page - 1) &^ (page - 1)
	mem := make([]byte, whole+page)
	mem = mem[-addressOfBytes(mem)&uintptr(page-1):]
	if huge {
		adviseHugePages(mem[:whole])
	}
	return mem[:size:size], nil
}

// Package bench measures the CPU cost of posting and polling on the simulated
// adapters, through the public API and through the vendors' C providers.
// Command report prints its tables, and docs/performance.md has the summaries.
//
// # Rounds
//
// Every path does the same work in rounds. It posts receives, posts 496 requests
// to its own QP and, once the simulator has run, polls the completions and adds up
// their ids and lengths. Only one of those steps is timed, and the simulator never
// runs during it. A round fails unless the sum, and the memory that the requests
// wrote, are what the requests call for.
//
// Each request takes its buffers and its remote address from a table of 32. C
// prepares once the fields that never change, and sets the others for each request.
// A payload has 128 bytes, an inline one 32 and an atomic 8.
//
// # Ops
//
// An op is empty, which polls an empty CQ, or a kind followed by the number of
// requests or completions in each call, 1 or 16. A figure is in ns for each request
// or completion. A batch signals its last request only.
//
//	send, write, writeimm, read  one buffer on an RC QP
//	atomic                       compare and swap, for libbnxt_re before release 47 cannot fetch and add
//	inline                       an inline send
//	gather                       a send of two buffers
//	ud                           a datagram
//	recv, srq                    a receive on a QP, and on an SRQ
//	poll, pollsrq                sends and their receives
//	pollimm, pollud              the same, also reading the immediate data or the source QP
//	pollsparse                   3,840 writes, of which one in 16 is signalled
//	view                         poll's completions, 1 or 16 for each loop over a view; C polls
//
// Further ops show that nothing is slow for being outside that matrix.
//
//	mixed          a write, a read, a send and a write with immediate data, in turn
//	gatherfour     a send of four buffers
//	writemany      writes on 1,000 QPs, in random order
//	pollmany       their completions, on one CQ
//	xrc, dc        on mlx5, sends that name their destination; pollxrc and polldc are their completions
//	key            on mlx5, a layout of four buffers for an indirect key; keysigned adds T10-DIF on the wire
//
// On EFA, SRD stands in for RC and completes out of order. Each request names its
// destination and is signalled. There are no atomics, SRQs or further ops, and the paths
// are c, cgo, direct and direct-owner.
//
// The simulator fills the cache with its own state, as an adapter would not. With
// 1,000 QPs a round therefore does each step twice, and times the second.
//
// # Paths
//
//	c             the vendor's provider, looped in C
//	c-owner       the faster of libmlx5's lock-free modes: the classic calls, or ibv_wr_* and ibv_start_poll
//	cgo-bare      one plain cgo call for each verb or batch
//	cgo           package ibv through libibverbs
//	direct        package ibv with a driver
//	direct-owner  the same with SingleOwner
//	direct-wr     direct through PostSend and PostRecv, with each request written as a literal
//
// # Figures
//
// [Measure] lets the paths of an op take turns of a few milliseconds, so that other
// work on the machine hits them all alike. A figure is the median round of a path's
// quietest turn. The Go benchmarks time one path after another, and give the median
// of all rounds: use them to profile, and the report to compare.
package bench

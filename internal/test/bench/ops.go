//go:build linux && cgo && amd64

package bench

import (
	"fmt"
	"slices"
	"strings"

	"github.com/goibv/goibv/ibvsim"
)

// Path is a way to post and poll.
type Path string

// The paths, which the package comment describes.
const (
	PathC      Path = "c"
	PathCOwner Path = "c-owner"
	PathBare   Path = "cgo-bare"
	PathCgo    Path = "cgo"
	PathDirect Path = "direct"
	PathOwner  Path = "direct-owner"
	PathWR     Path = "direct-wr"
)

// Paths lists every path.
var Paths = []Path{PathC, PathCOwner, PathBare, PathCgo, PathDirect, PathOwner, PathWR}

func (p Path) direct() bool { return p == PathDirect || p == PathOwner || p == PathWR }

// Models lists every model.
var Models = append(ibvsim.Models(), ibvsim.EFA)

// step is a part of a round.
type step uint8

const (
	stepSend step = iota
	stepRecv
	stepPoll
	stepEmpty
)

// Op is a row of a table: the work of a round, and the step of it that is timed.
type Op struct {
	Name  string
	timed step
	// batch is the timed step's. The other steps take one at a time.
	batch   int
	request request
	// sparse posts in batches although posting is not timed.
	sparse, srq, view bool
	// efa signals every request, and has SRD in place of RC.
	efa bool
	// count is the number of requests, which go to that many QPs.
	count, qps int
}

// Matrix is the ops that the means are taken over.
var Matrix = matrixOps()

// Further is the other ops.
var Further = slices.Concat(
	Op{Name: "mixed", request: reqMixed}.sized(batchSize),
	Op{Name: "gatherfour", request: reqGatherFour}.sized(1, batchSize),
	Op{Name: "writemany", request: reqScattered, count: maxQPs, qps: 1000}.sized(1),
	Op{Name: "pollmany", timed: stepPoll, request: reqScattered, count: maxQPs, qps: 1000}.sized(batchSize),
	Op{Name: "xrc", request: reqXRC, srq: true}.sized(1, batchSize),
	Op{Name: "pollxrc", timed: stepPoll, request: reqXRC, srq: true}.sized(1, batchSize),
	Op{Name: "dc", request: reqDC, srq: true}.sized(1, batchSize),
	Op{Name: "polldc", timed: stepPoll, request: reqDC, srq: true}.sized(1, batchSize),
	Op{Name: "key", request: reqKey}.sized(1),
	Op{Name: "keysigned", request: reqSignedKey}.sized(1),
)

// usualCount makes the clock's own cost small, and leaves the rings in the
// second-level cache. It does not quite fill them: the simulator cannot tell what
// the first request of a full Tavor ring is.
const usualCount = 512 - batchSize

// sized gives an op of o's kind for each size of batch.
func (o Op) sized(batches ...int) (ops []Op) {
	kind := o.Name
	o.count, o.qps = max(o.count, usualCount), max(o.qps, 1)
	for _, o.batch = range batches {
		o.Name = fmt.Sprint(kind, o.batch)
		ops = append(ops, o)
	}
	return ops
}

func matrixOps() []Op {
	matrix := []Op{{Name: "empty", timed: stepEmpty, batch: 1, count: 4 * usualCount, qps: 1}}
	for _, o := range []Op{
		{Name: "send"},
		{Name: "write", request: reqWrite},
		{Name: "writeimm", request: reqWriteImm},
		{Name: "read", request: reqRead},
		{Name: "atomic", request: reqAtomic},
		{Name: "inline", request: reqInline},
		{Name: "gather", request: reqGather},
		{Name: "ud", request: reqDatagram},
		{Name: "recv", timed: stepRecv},
		{Name: "srq", timed: stepRecv, srq: true},
		{Name: "poll", timed: stepPoll},
		{Name: "pollimm", timed: stepPoll, request: reqSendImm},
		{Name: "pollud", timed: stepPoll, request: reqDatagram},
		{Name: "pollsrq", timed: stepPoll, srq: true},
		{Name: "pollsparse", timed: stepPoll, request: reqWrite, sparse: true, count: 15 * batchSize * batchSize},
		{Name: "view", timed: stepPoll, view: true},
	} {
		matrix = append(matrix, o.sized(1, batchSize)...)
	}
	return matrix
}

// Has reports whether the op is defined for that path on that model.
func (o Op) Has(model ibvsim.Model, p Path) bool {
	if o.request >= reqXRC && (model != ibvsim.MLX5 || p == PathBare || p == PathWR) {
		return false
	}
	if model == ibvsim.EFA && (o.request == reqAtomic || o.srq || o.sparse || o.request > reqDatagram || o.request == reqGatherFour || p == PathBare || p == PathWR) {
		return false
	}
	switch p {
	case PathCOwner:
		return model == ibvsim.MLX5 // no other provider can drop its locks
	case PathWR:
		return o.timed == stepSend || o.timed == stepRecv
	case PathBare, PathCgo:
		return !o.view // only a driver has views
	}
	return true
}

// batchOf is the number of requests or completions in each call of a step.
func (o Op) batchOf(s step) int {
	switch {
	case s == o.timed:
		return o.batch
	case s == stepSend && o.sparse:
		return batchSize
	}
	return 1
}

// sets is how often a round does each step. The last time counts.
func (o Op) sets() int { return min(o.qps, 2) }

// depth is that of each work queue.
func (o Op) depth() int {
	switch {
	case o.qps > 1:
		return o.sets()*(o.count/o.qps+1) + 1
	case o.timed == stepEmpty:
		return batchSize
	}
	return o.count + batchSize
}

func family(model ibvsim.Model) string {
	name, _, _ := strings.Cut(string(model), "-")
	return name
}

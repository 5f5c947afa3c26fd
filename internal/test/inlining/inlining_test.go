//go:build linux && cgo && amd64 && !race

package inlining

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	// With these, go test does not reuse a result from before a driver changed.
	_ "github.com/goibv/goibv/bnxtdv"
	_ "github.com/goibv/goibv/efadv"
	_ "github.com/goibv/goibv/mlx5dv"
	_ "github.com/goibv/goibv/mthcadv"
)

const module = "github.com/goibv/goibv/"

// hot gives, for each function of the hot path, the last names of all the functions
// of this module that it may call. They are slow paths, or the next layer.
var hot = map[string]map[string]string{
	"internal/test/inlining": {
		"Post": "wait rouse postOne postPlain postGather postDatagram refused fail admitOne",
		"Add":  "postOne postPlain postGather postDatagram refused",
		"Aim":  "wait rouse postOne postPlain postGather refused turnAwayDest badDest endBatch",
		"Poll": "pollLocked failPoll rouse",
	},
	"ibv": {
		"(*QP).Batch":       "wait rouse turnAway",
		"(*QP).PostSend":    "wait rouse turnAway postOne postPlain postDatagram badDest refused",
		"(*recvQueue).list": "wait rouse awaitGate addRun fail",
	},
	"bnxtdv": {
		"(*qp).Send":   "finishAny Doorbell wait enlist",
		"(*qp).SendTo": "finishAny Doorbell wait enlist avertStall",
		"(*qp).RDMA":   "finishAny Doorbell wait enlist",
		"(*qp).Atomic": "finishAny Doorbell wait enlist",
	},
	"internal/datapath/cgodriver": {
		"(*recvBatch).Recv":     "addList reserve RingRecv",
		"(*recvBatch).RecvList": "reserve",
	},
	"efadv": {
		"(*queuePair).SendTo":          "Check CopyToRing",
		"(*queuePair).RDMA":            "rdmaListed CopyToRing",
		"(*completionQueue).successes": "",
		"(*queuePair).Recv":            "putList Doorbell32",
		"(*queuePair).RecvList":        "",
	},
	"mthcadv": {
		"(*queuePair).Send":   "finishAny Doorbell unsupported",
		"(*queuePair).SendTo": "finishAny Doorbell",
		"(*queuePair).RDMA":   "finishAny Doorbell",
		"(*queuePair).Atomic": "finishAny Doorbell",
	},
	"mlx5dv": {
		"(*queuePair).Send":       "finishAny Ring RingCopy",
		"(*queuePair).SendTo":     "finishAny Ring RingCopy",
		"(*queuePair).RDMA":       "finishAny Ring RingCopy",
		"(*queuePair).Atomic":     "finishAny Ring RingCopy",
		"(*Key).Configure":        "wait rouse configureAny writeBuffers fits postSigned enable signAndRing Ring RingCopy",
		"(*queuePair).postSigned": "signAndRing Ring RingCopy",
		"(*queuePair).Recv":       "recvAny",
		"(*queuePair).RecvList":   "",
		"(*sharedQueue).Recv":     "fill",
		"(*sharedQueue).RecvList": "",
		"(*completionQueue).Poll": "pollAny bisect rouse letGo",
		"(*View).each":            "wait rouse bisect step release leave deferwrap1 Complete",
	},
}

var (
	function = regexp.MustCompile(`(?m)^(\S.*) STEXT.*\n((?:\t.*\n)*)`)
	closure  = regexp.MustCompile(`\tLEAQ\t.*(\.[Ii]nlined.*|(AddToBlocks|startKey|finishKey|posted)\.func\d+)\(SB\)`)
	call     = regexp.MustCompile(`\tCALL\t` + regexp.QuoteMeta(module) + `(.+)\(SB\)`)
)

func TestHotPathMakesNoOtherCalls(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs the compiler")
	}
	for pkg, functions := range hot {
		out, err := exec.Command("go", "build", "-gcflags=-S", module+pkg).CombinedOutput()
		require.NoError(t, err, "%.2000s", out)
		bodies := map[string]string{}
		for _, match := range function.FindAllStringSubmatch(string(out), -1) {
			bodies[strings.TrimPrefix(match[1], module+pkg+".")] = match[2]
		}
		for name, allowed := range functions {
			require.NotEmpty(t, bodies[name], "%s has no function %s", pkg, name)
			body := bodies[name]
			assert.Empty(t, closure.FindString(body), "%s.%s calls a body that was to be inlined", pkg, name)
			for _, match := range call.FindAllStringSubmatch(body, -1) {
				callee := match[1]
				assert.Contains(t, strings.Fields(allowed), callee[strings.LastIndex(callee, ".")+1:], "%s.%s calls %s", pkg, name, callee)
			}
		}
	}
}

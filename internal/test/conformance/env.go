package conformance

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/internal/test/forms"
)

// env is the surroundings of one case. It stands in for testing.T, so that a
// case can fail on any goroutine, and be expected to.
type env struct {
	Target
	t   *testing.T
	dev *ibv.Device
	pd  *ibv.PD
	// adapter is the simulated one, if any. lost excuses what libibverbs cannot
	// free of a device that has gone.
	adapter adapter
	lost    bool
	// ctx ends at the first failure, and when the case returns.
	ctx      context.Context
	cancel   context.CancelFunc
	patience time.Duration
	spawned  sync.WaitGroup
	// only is the way to post, or nil for each in turn.
	only         *forms.Form
	posts, polls atomic.Uint32

	mu       sync.Mutex
	failure  string
	cleanups []func()
	early    []ibv.WC // see nextFor
}

// abort unwinds a goroutine whose failure has been recorded.
type abort struct{}

// Errorf keeps the first failure, of which later ones are mostly echoes.
func (e *env) Errorf(format string, args ...any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure == "" {
		e.failure = fmt.Sprintf(format, args...)
	}
	e.cancel()
}

func (e *env) FailNow() { panic(abort{}) }

// check fails the case on an error.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// errorOf drops a constructor's or a batch's first result.
func errorOf[T any](_ T, err error) error { return err }

// attempt runs a case on a freshly opened device, and gives its failure, if any.
func attempt(t *testing.T, target Target, patience time.Duration, run func(*env)) string {
	e := &env{Target: target, t: t, patience: patience}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.guard(func() {
		e.plugIn()
		e.reopen()
		run(e)
	})
	e.cancel()
	e.spawned.Wait()
	for i := len(e.cleanups) - 1; i >= 0; i-- {
		e.guard(e.cleanups[i])
	}
	return e.failure
}

func (e *env) guard(run func()) {
	defer func() {
		switch cause := recover().(type) {
		case nil, abort:
		case runtime.Error:
			e.Errorf("%v\n%s", cause, debug.Stack())
		default:
			e.Errorf("%v\n\t%s", cause, strings.Join(assert.CallerInfo(), "\n\t"))
		}
	}()
	run()
}

func (e *env) cleanup(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cleanups = append(e.cleanups, f)
}

// spawn starts a goroutine, which must end when ctx does. join waits for it.
func (e *env) spawn(run func()) (join func()) {
	done := make(chan struct{})
	e.spawned.Go(func() {
		defer close(done)
		e.guard(run)
	})
	return func() {
		<-done
		if e.ctx.Err() != nil {
			e.FailNow()
		}
	}
}

// together runs the functions at once, and waits for all.
func (e *env) together(runs ...func()) {
	var joins []func()
	for _, run := range runs {
		joins = append(joins, e.spawn(run))
	}
	for _, join := range joins {
		join()
	}
}

// timedOut is in the text of every failure to wait for something.
const timedOut = "deadline exceeded"

// soon gives the context for one wait.
func (e *env) soon() context.Context {
	ctx, cancel := context.WithTimeout(e.ctx, e.patience)
	_ = cancel // the end of the case releases it
	return ctx
}

// briefly gives the context for waiting on what must not come. A slow machine
// can only make such a check miss a fault.
func (e *env) briefly() context.Context {
	ctx, cancel := context.WithTimeout(e.ctx, 5*time.Millisecond)
	_ = cancel // as above
	return ctx
}

func (e *env) eventually(what string, holds func() bool) {
	for ctx := e.soon(); !holds(); time.Sleep(200 * time.Microsecond) {
		require.NoError(e, ctx.Err(), what)
	}
}

// reopen opens the target once more, and makes the case go on there. What was
// open stays so until the end of the case.
func (e *env) reopen() {
	dev := must(ibv.Open(e.Device, e.Options...))
	// A closed device must be free to be collected.
	ref := weak.Make(dev)
	e.cleanup(func() {
		if dev := ref.Value(); dev != nil {
			closeIfOpen(dev)
		}
	})
	e.onPath(dev.DataPath())
	e.dev, e.pd = dev, must(dev.AllocPD())
}

func (e *env) onPath(path ibv.DataPath) {
	require.Equal(e, e.Path, path.Name, path.Reason)
	require.Equal(e, e.Path != "cgo", path.Direct)
}

func (e *env) port() ibv.PortAttr { return must(e.dev.Port(0)) }

func (e *env) cq(cfg ibv.CQConfig) *ibv.CQ {
	cfg.SingleOwner = e.SingleOwner
	cq := must(e.dev.CreateCQ(cfg))
	e.onPath(cq.DataPath())
	return cq
}

func (e *env) srq(cfg ibv.SRQConfig) *ibv.SRQ {
	cfg.SingleOwner = e.SingleOwner
	return must(e.pd.CreateSRQ(cfg))
}

func (e *env) qp(cfg ibv.QPConfig) *ibv.QP {
	cfg.SingleOwner = e.SingleOwner
	qp := must(e.createQP(cfg))
	e.onPath(qp.DataPath())
	return qp
}

func (e *env) alloc(size int) *ibv.MR {
	return must(e.pd.Alloc(size, ibv.MRConfig{Access: ibv.AccessRemote}))
}

// form is the way to make the next post.
func (e *env) form() forms.Form {
	if e.only != nil {
		return *e.only
	}
	return forms.Form(e.posts.Add(1) % uint32(forms.Count))
}

// callers is the number of goroutines that may use one queue.
func (e *env) callers() int {
	if e.SingleOwner {
		return 1
	}
	return 2
}

func (e *env) pollOnce(cq *ibv.CQ, wcs []ibv.WC, view bool) (int, error) {
	if view && e.View != nil && cq.DataPath().Direct {
		return e.View(cq, wcs)
	}
	return cq.Poll(wcs)
}

// poll gives at least one completion, or an error. It polls before it waits,
// for only Poll takes a single owner's path.
func (e *env) poll(cq *ibv.CQ, wcs []ibv.WC) (int, error) {
	for range 4 {
		if n, err := e.pollOnce(cq, wcs, e.polls.Add(1)%2 == 0); n > 0 || err != nil {
			return n, err
		}
		runtime.Gosched()
	}
	ctx, cancel := context.WithTimeout(e.ctx, e.patience)
	defer cancel()
	return cq.Wait(ctx, wcs)
}

// take gives the next count completions. It hands out dirty entries, so that a
// field which a driver leaves unset shows.
func (e *env) take(cq *ibv.CQ, count int) []ibv.WC {
	wcs := make([]ibv.WC, count)
	for i := range wcs {
		wcs[i] = ibv.WC{
			ID: 0xbad, Timestamp: 0xbad, Len: 0xbad, Imm: 0xbad, VendorErr: 0xbad, Status: 0xba, Op: 0xba, Flags: 0xbad,
			SrcQP: 0xbad, SLID: 0xbad, PKeyIndex: 0xbad, SL: 0xba, PathBits: 0xba,
		}
	}
	for got := 0; got < count; {
		n, err := e.poll(cq, wcs[got:])
		if got += n; err != nil {
			check(fmt.Errorf("after %d of %d completions: %w", got, count, err))
		}
	}
	return wcs
}

func (e *env) next(cq *ibv.CQ) ibv.WC { return e.take(cq, 1)[0] }

// same compares every field but the vendor's code of a failure.
func (e *env) same(want, got ibv.WC) {
	if got.Status != ibv.StatusSuccess {
		got.VendorErr = 0
	}
	if e.EFA && want.SrcQP == 0 && want.SLID == 0 { // SRD names the sender too
		got.SrcQP, got.SLID = 0, 0
	}
	if got != want {
		require.Failf(e, "wrong completion", "want %s\n got %s", describe(want), describe(got))
	}
}

func describe(wc ibv.WC) string {
	return fmt.Sprintf("%v: %v, id %d: %+v", wc.Op, wc.Status, wc.ID, wc)
}

func (e *env) expect(cq *ibv.CQ, wants ...ibv.WC) {
	for _, want := range wants {
		e.same(want, e.nextFor(cq, want))
	}
}

// quiet asserts that nothing more comes.
func (e *env) quiet(cqs ...*ibv.CQ) {
	e.mu.Lock()
	early := len(e.early)
	e.mu.Unlock()
	require.Zero(e, early, "completions too many")
	ctx := e.briefly()
	for _, cq := range cqs {
		var wcs [1]ibv.WC
		n, err := cq.Wait(ctx, wcs[:])
		require.Zero(e, n, "a completion too many: %s", describe(wcs[0]))
		require.ErrorIs(e, err, context.DeadlineExceeded)
	}
}

func (e *env) subscribe() *ibv.Subscription { return must(e.dev.Subscribe(ibv.SubscriptionConfig{})) }

// event waits for an event, and passes over others.
func (e *env) event(sub *ibv.Subscription, want ibv.Event) {
	for ctx := e.soon(); ; {
		got, err := sub.Next(ctx)
		require.NoError(e, err, "waiting for the event %v", want)
		if got == want {
			return
		}
	}
}

// refused asserts an error with that cause, whose text has all of the words.
func (e *env) refused(err, cause error, words ...string) {
	require.ErrorIs(e, err, cause)
	var typed *ibv.Error
	require.True(e, errors.As(err, &typed) && typed.Verb != "", "%v names no verb", err)
	for _, word := range words {
		require.ErrorContains(e, err, word)
	}
}

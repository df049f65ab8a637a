package fetcher

import (
	"context"
	"errors"
	"io"
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Read yields the blocks of a request. Next, All and the methods of its blocks
// are for one goroutine at a time; any may call the others.
type Read struct {
	fetcher     *Fetcher
	shuffle     shuffle.ID
	options     ReadOptions
	inFlight    *gauge // the bytes in flight, shared with the other parts of a merge
	ownInFlight gauge  // what inFlight is, unless the read is a part
	isPart      bool   // of a merge or a FetchTo, which reports its metrics
	inbox       inbox
	metadata    metadataCache

	mu        sync.Mutex // not held while the consumer waits
	planner   *plan.Planner
	account   account
	suppliers suppliers
	updater   updater

	block    *Block     // that Next returns, until it is retained
	piece    plan.Piece // that the consumer was given last
	retained int64      // the part of account.held that retained blocks keep

	calls, callsAtCheck int         // counts the consumer's calls; its value at the last checkIdle
	waiting             bool        // the consumer is blocked within a call
	idleTimer           *time.Timer // nil without a Budget
	waitTimer           *time.Timer // ends a wait; nil until one has needed it
	interrupt           func()      // ends a wait for the budget

	metrics Metrics
	// unattributedWait is time the consumer spent blocked. It is added to the metrics
	// of the address whose block ends the wait.
	unattributedWait time.Duration
	callbacks        []func()    // to run once the lock is released
	detach           func() bool // stops watching the context of Fetch, if that can end
	err              error       // why it ended
}

var errReadClosed = shuffle.ErrClosed.Errorf("the read was closed")

// A parent is the merge or the FetchTo that a read is part of, and that reports its metrics.
type parent struct {
	inFlight *gauge
	// account, if set, gives the read its first piece, so that it need not wait for that.
	account *account
}

// start begins a read. Its parent is nil if it stands alone.
func (f *Fetcher) start(ctx context.Context, request Request, parent *parent) (_ *Read, err error) {
	r := &Read{fetcher: f, shuffle: request.Shuffle, options: request.ReadOptions, isPart: parent != nil, block: new(Block)}
	if r.isPart {
		r.inFlight = parent.inFlight
	} else {
		r.inFlight = &r.ownInFlight
	}
	r.inbox.open()
	r.suppliers.read, r.suppliers.all = r, r.suppliers.first[:0]
	r.updater = updater{read: r, locator: request.Locator, feed: request.Feed}
	if hook := f.options.OnFetch; hook != nil {
		r.inbox.tracer = &tracer{ctx: ctx, shuffle: request.Shuffle, hook: hook, open: map[*plan.Batch]func(error){}}
	}
	r.metrics = Metrics{Shuffle: request.Shuffle, Partitions: request.Partitions, Started: time.Now()}

	config := f.planConfig
	config.Shuffle, config.Partitions, config.Sources = request.Shuffle, request.Partitions, request.Sources
	config.InOrder, config.Seed, config.CanLocate = request.InOrder, rand.Uint64(), request.Locator != nil
	config.Memory, config.OnRetry = &r.account, r.suppliers.countRetry
	config.Spread = request.Spread
	config.Follow, err = request.followedMaps()
	if err != nil {
		return nil, err
	}
	r.planner, err = plan.New(config)
	if err != nil {
		return nil, err
	}
	switch {
	case r.isPart && parent.account != nil:
		r.account = parent.account.split(request.MaxBytes)
	case request.Feed != nil:
		err = r.account.openEmpty(ctx, &r.options)
	default:
		err = r.account.open(ctx, &r.options)
	}
	if err != nil {
		return nil, err
	}

	r.mu.Lock()
	defer r.unlock()
	if !f.register(r) {
		r.account.close()
		return nil, errClosed
	}
	if ctx.Done() != nil {
		r.detach = context.AfterFunc(ctx, func() { r.stop(ctx.Err()) })
	}
	r.schedule(false)
	if r.account.budget != nil {
		r.account.mayGrow = true
		r.planner.MarkDue()
		r.idleTimer = time.AfterFunc(idleCheck, r.checkIdle)
	}
	return r, nil
}

// unlock releases the lock, and then runs the callbacks that are due.
func (r *Read) unlock() {
	callbacks := r.callbacks
	r.callbacks = nil
	r.mu.Unlock()
	for _, callback := range callbacks {
		callback()
	}
}

// Next returns the next block that is not empty, or [io.EOF] after the last. It
// releases the block before, unless that was retained.
//
// An error ends the read, and names the block as a [shuffle.BlockError]. Two do
// not, so that Next can be called again: the end of this call's ctx, and
// [shuffle.ErrLimit] when retained blocks leave no room for another.
func (r *Read) Next(ctx context.Context) (*Block, error) {
	r.mu.Lock()
	defer r.unlock()
	if r.err != nil {
		return nil, r.err
	}
	r.block.leave(r)
	if err := r.await(ctx, (*plan.Planner).NextBlock); err != nil {
		return nil, err
	}
	r.block.enter(ctx, r)
	return r.block, nil
}

// All yields every block, or an error as the last thing, and closes the read. A
// second pass is an error, lest it look like an empty partition.
func (r *Read) All(ctx context.Context) iter.Seq2[*Block, error] {
	return func(yield func(*Block, error) bool) {
		defer r.Close()
		if err := r.ended(); err != nil {
			yield(nil, err)
			return
		}
		for {
			block, err := r.Next(ctx)
			if err == io.EOF || !yield(block, err) || err != nil { //nolint:errorlint // only Next's own EOF is the end
				return
			}
		}
	}
}

// ended returns an error, never io.EOF, if the read has ended.
func (r *Read) ended() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if errors.Is(r.err, io.EOF) {
		return errReadClosed
	}
	return r.err
}

// Attempts returns the attempt of each map that the read takes its blocks from.
// A later lookup can be pinned to them. With a Locator, the attempt of a map can
// change until the read has yielded a block of it. With a Feed, the maps that the
// read still waits for are left out.
func (r *Read) Attempts() map[int]int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.planner.Attempts()
}

// Close ends the read: it drops the requests not yet sent, and gives back the
// budget but for retained blocks. A read that has returned io.EOF or failed is
// closed already.
func (r *Read) Close() error {
	r.stop(errReadClosed)
	return nil
}

func (r *Read) stop(err error) {
	r.mu.Lock()
	defer r.unlock()
	r.finish(err)
}

// finish ends the read, once.
func (r *Read) finish(err error) {
	if r.err != nil {
		return
	}
	r.err = err
	if r.detach != nil {
		r.detach()
	}
	if r.idleTimer != nil {
		r.idleTimer.Stop()
	}
	if r.interrupt != nil {
		r.interrupt()
	}
	r.updater.close()
	r.planner.Close()
	r.suppliers.close()
	r.inbox.close()
	if tracer := r.inbox.tracer; tracer != nil {
		r.callbacks = append(r.callbacks, tracer.close)
	}
	r.account.Free(r.block.gathered)
	r.account.close()

	r.metrics.Finished = time.Now()
	if !errors.Is(err, io.EOF) {
		r.metrics.Err = err
	}
	if !r.isPart {
		metrics := r.metricsLocked()
		r.callbacks = append(r.callbacks, func() { r.fetcher.report(metrics, r.options.OnFinish) })
	}
	r.fetcher.unregister(r)
}

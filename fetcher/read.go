package fetcher

import (
	"context"
	"errors"
	"io"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Read yields the blocks of a request. Next, All and the methods of its blocks
// are for one goroutine at a time; any may call the others.
type Read struct {
	fetcher *Fetcher
	request Request
	mode
	inbox inbox
	over  atomic.Bool // tells the lanes to drop what arrives

	mu sync.Mutex // not held while the consumer waits
	plan
	room
	lanes    map[string]*lane // by address
	lastLane *lane
	local    *lane
	staged   []*lane // that have spans to hand over
	arrived  queue   // ready spans that start with a whole block or its first piece
	contents map[int]shuffle.ContentID

	block     *Block
	current   *span // that the block's bytes are in
	position  int   // of the next block in current
	offset    int   // of its bytes
	following *span // the block's next piece

	metrics Metrics
	waited  time.Duration // and not yet put down to an address
	blamed  map[blame]bool
	due     []func() // callbacks, to run without the lock
	detach  func() bool
	err     error // why it ended
}

// A mode is how a read that is part of something larger differs.
type mode struct {
	flags  wire.FetchFlags
	sink   *sink  // where the bytes go, if not to the consumer
	flight *gauge // shared with the other parts; nil for a read on its own
	part   bool   // its metrics are reported by another
}

var errReadClosed = shuffle.ErrClosed.Errorf("the read was closed")

func (f *Fetcher) start(ctx context.Context, request Request, mode mode) (*Read, error) {
	r := &Read{fetcher: f, request: request, mode: mode, lanes: map[string]*lane{}, block: new(Block)}
	sources, err := byMap(&r.request)
	if err != nil {
		return nil, err
	}
	if !request.InOrder {
		spread(sources)
	}
	r.plan = plan{partitions: request.Partitions, sources: sources, guess: firstGuess, maxBlocks: min(wire.MaxSpanBlocks, f.options.MaxBlocksPerAddress)}
	r.measuring = mode.flags&wire.FetchLengths != 0
	if r.flight == nil {
		r.flight = new(gauge)
	}
	r.inbox.wake = make(chan struct{}, 1)
	r.inbox.spans, r.inbox.spare, r.arrived.items = r.list(), r.list(), r.list()
	r.metrics = Metrics{Shuffle: request.Shuffle, Partitions: request.Partitions, Started: time.Now()}
	if err := r.room.open(ctx, &request.ReadOptions); err != nil {
		return nil, err
	}

	r.mu.Lock()
	defer r.unlock()
	if !f.join(r) {
		r.room.close()
		return nil, errClosed
	}
	r.detach = context.AfterFunc(ctx, func() { r.stop(ctx.Err()) })
	r.admit()
	r.room.mayGrow()
	return r, nil
}

// list returns an empty list with room for a usual batch of spans.
func (r *Read) list() []*span { return make([]*span, 0, min(len(r.sources), 256)) }

// unlock releases the lock, and then runs the callbacks that are due.
func (r *Read) unlock() {
	due := r.due
	r.due = nil
	r.mu.Unlock()
	for _, callback := range due {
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
	r.leaveBlock()
	for {
		for s := r.current; s != nil && r.position < len(s.blocks); {
			if r.position++; s.blocks[r.position-1].Length > 0 {
				return r.enterBlock(ctx), nil
			}
		}
		r.leaveSpan()
		if err := r.await(ctx, nil); err != nil {
			return nil, err
		}
	}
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

// await makes the wanted span current once it is ready; if nil, the next one.
func (r *Read) await(ctx context.Context, want *span) error {
	for {
		if r.collect(); r.err != nil {
			return r.err
		}
		next := want
		switch {
		case want != nil:
		case r.head == nil && r.first() == nil:
			r.finish(io.EOF)
			return io.EOF
		case r.request.InOrder:
			next = r.head
		case r.arrived.len() > 0:
			next = r.arrived.pop()
		case r.outstanding == 0:
			next = r.first()
		}
		if next != nil && next.state == ready {
			r.take(next)
			return nil
		}
		if next != nil && next.state == idle {
			if err := r.insist(next); err != nil {
				return err
			}
		} else if r.worthAdmitting() {
			r.admit()
		}
		if err := r.wait(ctx); err != nil {
			return err
		}
	}
}

// take moves a ready span from the plan to the consumer.
func (r *Read) take(s *span) {
	r.current, r.position, r.offset, r.following = s, 0, 0, nil
	if !s.lastPiece() {
		r.following = s.next
	}
	r.unlink(s)
	s.refs = 1
	s.lane.metrics.FetchWait += r.waited
	r.waited = 0
	if r.worthAdmitting() {
		r.admit()
	}
}

func (r *Read) leaveSpan() {
	if r.current != nil {
		r.unref(r.current)
		r.current = nil
	}
}

func (r *Read) unref(s *span) {
	if s.refs--; s.refs == 0 {
		r.discharge(s)
		s.free()
	}
}

// wait blocks, without the lock, until something may have changed.
func (r *Read) wait(ctx context.Context) (err error) {
	start := time.Now()
	r.unlock()
	select {
	case <-r.inbox.wake:
	case <-ctx.Done():
		err = ctx.Err()
	}
	r.mu.Lock()
	if r.err != nil {
		return r.err
	}
	waited := time.Since(start)
	r.metrics.FetchWait += waited
	r.waited += waited
	return err
}

// Attempts returns the attempt of each map that the read takes its blocks from.
// A later lookup can be pinned to them.
func (r *Read) Attempts() map[int]int64 { return attempts(r.request.Sources) }

func attempts(sources []shuffle.Source) map[int]int64 {
	used := make(map[int]int64, len(sources))
	for _, s := range sources {
		used[s.Map] = s.Attempt
	}
	return used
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

// finish ends the read, once. The current block's bytes are left to the garbage
// collector, since the consumer may be looking at them.
func (r *Read) finish(err error) {
	if r.err != nil {
		return
	}
	r.err = err
	r.over.Store(true)
	r.detach()
	for _, l := range r.lanes {
		l.close()
	}
	if r.local != nil {
		r.local.close()
	}
	for s := r.head; s != nil; s = s.next {
		if s.state == ready {
			s.dropBytes()
		}
	}
	r.head, r.tail, r.idle, r.arrived = nil, nil, nil, queue{}
	r.inbox.close()
	r.room.close()

	r.metrics.Finished = time.Now()
	if !errors.Is(err, io.EOF) {
		r.metrics.Err = err
	}
	f := r.fetcher
	f.mu.Lock()
	delete(f.reads, r)
	f.mu.Unlock()
	if !r.part {
		metrics := r.metricsLocked()
		r.due = append(r.due, func() { f.report(metrics, r.request.OnFinish) })
	}
	f.wg.Done()
}

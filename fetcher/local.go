package fetcher

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// maxLocalBatches is how many of a read's batches are read from local disks at once.
const maxLocalBatches = 4

var errLocalMismatch = shuffle.ErrCorrupt.Errorf("the bytes fail their checksum as read from the local disk")

// A localQueue answers one read's batches from the local disks, as a server would: from
// memory where it can, and else through the disk scheduler.
type localQueue struct {
	read   *Read
	memory shuffle.MemoryResolver // nil if the resolver is none
	inline localFiller            // for the batches that need no goroutine
	found  []*shuffle.MemoryOutput

	life context.Context // nil until a batch needs a goroutine
	end  context.CancelFunc

	mu      sync.Mutex
	batches []*plan.Batch
	running int
	disks   map[string]*disk.Queue
}

func newLocalQueue(r *Read) *localQueue {
	q := &localQueue{read: r}
	q.memory, _ = r.fetcher.options.Local.(shuffle.MemoryResolver)
	q.inline = q.newFiller()
	return q
}

func (q *localQueue) newFiller() localFiller {
	id := q.read.shuffle
	return localFiller{queue: q, want: outputs.Want{Key: outputs.Key{Owner: outputs.NativeOwner(id.App), Shuffle: int64(id.Shuffle)}}}
}

func (q *localQueue) close() {
	if q.life != nil {
		q.end()
	}
}

// fetch answers a batch at once if all its outputs are in memory, and else queues it.
// Calls of fetch and close must not overlap.
func (q *localQueue) fetch(b *plan.Batch) {
	traced := q.read.inbox.tracer != nil // a trace must not end under the read's lock
	if !traced && q.fillInline(b) {
		q.deliver(b)
		return
	}
	if q.life == nil {
		q.life, q.end = context.WithCancel(q.read.fetcher.life)
		q.disks = map[string]*disk.Queue{}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.batches = append(q.batches, b)
	if q.running == 0 {
		q.addWorkerLocked()
	}
}

// fillInline answers all of a batch from outputs in memory, or none of it.
func (q *localQueue) fillInline(b *plan.Batch) bool {
	l := &q.inline
	defer func() {
		clear(q.found)
		q.found = q.found[:0]
		l.table.Release()
	}()
	for i := range b.Spans {
		l.want.SetSpan(&b.Spans[i])
		output := outputs.FindInMemory(q.memory, &l.want)
		if output == nil {
			return false
		}
		q.found = append(q.found, output)
	}
	for i, output := range q.found {
		l.table.SetMemory(output)
		l.answer(b, i, func(p []byte, offset int64) bool {
			copy(p, outputs.Slice(output, shuffle.Extent{Offset: offset, Length: int64(len(p))}))
			return true
		})
	}
	return true
}

func (q *localQueue) addWorkerLocked() {
	q.running++
	q.read.fetcher.wg.Go(q.work)
}

// next returns a batch to read. If there is none, the goroutine that asked must end.
func (q *localQueue) next() *plan.Batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.batches) == 0 || q.life.Err() != nil {
		q.running--
		return nil
	}
	b := q.batches[0]
	q.batches = dropFirst(q.batches)
	return b
}

func (q *localQueue) work() {
	filler := q.newFiller()
	for b := q.next(); b != nil; b = q.next() {
		if filler.fill(b) {
			q.deliver(b)
		}
	}
}

func (q *localQueue) deliver(b *plan.Batch) {
	bytes, blocks := b.Received()
	q.read.fetcher.totals.localBytes.Add(bytes)
	q.read.fetcher.totals.localBlocks.Add(blocks)
	q.read.inbox.put(b)
}

// diskQueue returns the read's queue for a disk. Since the caller is about to wait for
// that disk, it has another goroutine go on with the next batch.
func (q *localQueue) diskQueue(name string) *disk.Queue {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.batches) > 0 && q.running < maxLocalBatches {
		q.addWorkerLocked()
	}
	if q.disks[name] == nil {
		f := q.read.fetcher
		q.disks[name] = f.disks.Queue(name, q.read.shuffle.App, &f.diskJobs)
	}
	return q.disks[name]
}

// A localFiller fills one batch at a time.
type localFiller struct {
	queue *localQueue
	want  outputs.Want
	table outputs.Table
	data  wire.Data
}

// fill answers every span of a batch, and reports whether the read still wants it.
func (l *localFiller) fill(b *plan.Batch) bool {
	if b.Cancelled() {
		return false
	}
	var cold []*coldSpan
	now := l.queue.read.fetcher.local.Now()
	for i := range b.Spans {
		l.want.SetSpan(&b.Spans[i])
		if !l.fromMemory(b, i, now) {
			cold = append(cold, l.submit(b, i))
		}
	}
	if len(cold) == 0 {
		return true
	}
	tick := time.NewTicker(disk.StuckAfter / 8)
	defer tick.Stop()
	for _, span := range cold {
		if err := span.wait(l.queue.life, tick.C); err != nil {
			_ = b.Fail(span.index, err) // it has had no other answer
			continue
		}
		l.accept(b, &span.data, func(payload []byte) { copy(payload, span.buf.B) })
		bufpool.Put(span.buf)
	}
	return l.queue.life.Err() == nil
}

// fromMemory answers a span if that takes no wait for a disk.
func (l *localFiller) fromMemory(b *plan.Batch, i int, now time.Duration) bool {
	file := l.queue.read.fetcher.local.Get(&l.want, now, &l.table)
	if file == nil {
		file = outputs.FromMemory(l.queue.memory, &l.want, &l.table)
	}
	if file == nil {
		return false
	}
	defer file.Release()
	return l.answer(b, i, file.ReadNearby)
}

// answer answers a span from the filler's table, unless read cannot have its bytes.
func (l *localFiller) answer(b *plan.Batch, i int, read func(p []byte, offset int64) bool) bool {
	cut, err := l.table.Cut(&b.Spans[i], 0)
	if err != nil {
		_ = b.Fail(i, err) // it has had no other answer
		return true
	}
	if !read(b.NextPayloadBuffer(int(cut.Length)), cut.Offset) {
		return false
	}
	l.table.Describe(&l.data, &b.Spans[i], cut)
	l.data.Span = i
	l.accept(b, &l.data, func([]byte) {})
	return true
}

// accept enters an answer, has write put its payload in place, and checks it.
func (l *localFiller) accept(b *plan.Batch, d *wire.Data, write func(payload []byte)) {
	if err := b.Accept(d); err != nil {
		_ = b.Fail(d.Span, err)
		return
	}
	write(b.PayloadBuffer(d.Payload))
	switch {
	case l.queue.read.fetcher.options.SkipChecksums:
	case !d.Checksums && d.Payload > 0:
		b.Reject(d.Span, errNoChecksums)
	default:
		b.Check(d.Span, errLocalMismatch)
	}
}

// A coldSpan is a span that a disk's worker reads. The worker has a buffer of its own,
// so that the batch can go on without it if the disk hangs.
type coldSpan struct {
	index int
	job   *disk.Job
	done  chan struct{}

	// The worker's, until done is closed.
	data wire.Data
	buf  *bufpool.Buffer
	err  error
}

func (l *localFiller) submit(b *plan.Batch, i int) *coldSpan {
	r, want, span := l.queue.read, l.want, b.Spans[i]
	f, c := r.fetcher, &coldSpan{index: i, done: make(chan struct{})}
	opener := outputs.Resolved{Resolver: f.options.Local, ID: r.shuffle.Output(span.Map, span.Attempt)}
	name, cached := f.local.Disk(&want)
	if !cached {
		name = opener.Disk()
	}
	queue, life := l.queue.diskQueue(name), l.queue.life
	job, err := queue.Submit(func() {
		defer close(c.done)
		c.err = c.load(life, f.local, &want, opener, &span, queue)
	}, disk.StuckAfter)
	if err != nil {
		c.err = err
		close(c.done)
	}
	c.job = job
	return c
}

func (c *coldSpan) load(ctx context.Context, cache *outputs.Cache, want *outputs.Want, opener outputs.Opener, span *wire.Span, queue *disk.Queue) error {
	var table outputs.Table
	file, err := cache.Load(ctx, want, opener, &table)
	if err != nil {
		return err
	}
	defer file.Release()
	cut, err := table.Cut(span, 0)
	if err != nil {
		return err
	}
	if err := file.Warm(cut.Extent, queue); err != nil {
		return err
	}
	table.Describe(&c.data, span, cut)
	c.data.Span = c.index
	c.buf = bufpool.Get(int(cut.Length))
	return file.ReadFull(c.buf.B, cut.Offset)
}

// wait returns the worker's error, or gives up if the disk is stuck or ctx ends.
func (c *coldSpan) wait(ctx context.Context, tick <-chan time.Time) error {
	for {
		select {
		case <-c.done:
			return c.err
		default:
		}
		err := ctx.Err()
		if err == nil {
			err = c.job.Stuck(disk.StuckAfter)
		}
		if err != nil {
			c.job.Cancel()
			return err
		}
		select {
		case <-c.done:
		case <-tick:
		case <-ctx.Done():
		}
	}
}

package plan

import (
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// maxOpenBlocks bounds the blocks that a read has asked for and not handed over,
// since each takes memory that its bytes do not account for.
const maxOpenBlocks = 16384

// few is how many nodes and batches a planner has room for before it allocates.
const few = 4

// A Planner is the state of one read. It is not safe for concurrent use.
type Planner struct {
	config   Config
	sources  *sourceList
	work     workQueue
	router   router
	cursor   cursor
	arrivals arrivals
	survey   *survey // once the read is about to fail

	byAddr map[string][]*source // nil until sourcesAt needs it

	batches []*Batch // that are delayed, sent or ready, in no order
	delayed []*Batch
	// next has the batches that begin a block and can be the consumer's next: those
	// that are ready and, for a read in order, those that are awaited too.
	next    batchHeap
	filling []*Batch // scratch space of Schedule
	toSend  []*Batch // likewise

	firstLists [4][few]*Batch // the memory that batches, next, filling and toSend begin with

	silenceCheck time.Duration // when leaveSilentNodes is due; 0 for never

	held, freed             int64 // bytes that batches have, and have given back since Schedule
	openBlocks, freedBlocks int   // likewise
	changed                 bool  // there is new work, which Schedule should look at soon
	err                     error
}

// New returns the plan of a read that has asked for nothing yet.
func New(config Config) (*Planner, error) {
	list := sourceLists.Get().(*sourceList)
	if err := list.fill(config.Shuffle, config.Partitions, config.Sources); err != nil {
		return nil, err
	}
	sources := list.ordered
	router := router{shuffle: config.Shuffle, localAddr: config.LocalAddr, spread: config.Spread, seed: config.Seed}
	for _, s := range sources {
		s.preferred = router.prefer(s.Locations)
	}
	if config.Follow.Len() > 0 {
		sources = nil // It will grow, and must not do so in the pooled list.
	}
	if !config.InOrder {
		interleave(sources, int64(config.BatchBytes), config.Seed)
	}
	for rank, s := range sources {
		s.rank = rank
	}
	p := &Planner{
		config:  config,
		sources: list,
		work: workQueue{
			partitions: config.Partitions, sources: sources, guess: firstGuess,
			batchBytes: config.BatchBytes, batchBlocks: config.BatchBlocks,
		},
		router:  router,
		changed: true,
	}
	lists := &p.firstLists
	p.batches, p.next, p.filling, p.toSend = lists[0][:0], lists[1][:0], lists[2][:0], lists[3][:0]
	return p, nil
}

// Err returns why the read cannot go on, or nil.
func (p *Planner) Err() error { return p.err }

// Abort ends the read with an error, unless it has one.
func (p *Planner) Abort(err error) {
	if p.err == nil {
		p.err = err
	}
}

// Attempts returns the attempt of each map that the read takes its blocks from.
func (p *Planner) Attempts() map[int]int64 {
	used := make(map[int]int64, len(p.config.Sources))
	for _, s := range p.config.Sources {
		used[s.Map] = s.Attempt
	}
	maps.Copy(used, p.router.taken)
	return used
}

// InFlight reports whether any batch is still to be returned.
func (p *Planner) InFlight() bool {
	return slices.ContainsFunc(p.batches, func(b *Batch) bool { return b.stage == sent })
}

// Evict frees the batch that the consumer will want last, among those that it is not
// reading and that are not in flight. It reports whether there was one. The blocks
// will be fetched again.
func (p *Planner) Evict() bool {
	var last *Batch
	for _, b := range p.batches {
		if b.stage != sent && b != p.cursor.batch && b.retained == 0 && (last == nil || last.key.before(b.key)) {
			last = b
		}
	}
	if last != nil {
		p.requeue(last)
	}
	return last != nil
}

// requeue turns what is left of a batch back into work.
func (p *Planner) requeue(b *Batch) {
	for b.stage == ready && b.seek() {
		a := &b.answers[b.span]
		s := b.spans[b.span]
		s.partition += int32(b.block)
		s.count, s.cap = a.count-int32(b.block), a.length-int32(b.offset)
		s.length, s.verify, s.retry = 0, false, nil
		p.work.push(s)
		b.block = int(a.count)
	}
	if b.stage != ready {
		for _, s := range b.spans {
			p.work.push(s)
		}
	}
	p.remove(b)
}

// remove takes a batch out of the plan. Its memory is freed once the consumer holds
// no block of it.
func (p *Planner) remove(b *Batch) {
	last := p.batches[len(p.batches)-1]
	last.index = b.index
	p.batches[b.index] = last
	p.batches = p.batches[:len(p.batches)-1]
	if b.heapIndex >= 0 {
		heap.Remove(&p.next, b.heapIndex)
	}
	if s := &b.spans[0]; s.long != nil {
		delete(s.long.batches, int(s.piece))
	}
	p.openBlocks -= b.Blocks
	p.freedBlocks += b.Blocks

	switch b.stage {
	case sent:
		b.stage = recalled
		p.uncharge(b, b.charge)
		b.cancelled.Store(true)
		return
	case delayed:
		p.delayed = slices.DeleteFunc(p.delayed, func(other *Batch) bool { return other == b })
	}
	b.stage = consumed
	p.freeIfUnused(b)
}

func (p *Planner) freeIfUnused(b *Batch) {
	if b.stage == consumed && b != p.cursor.batch && b.retained == 0 {
		p.uncharge(b, b.charge)
		b.Discard()
	}
}

func (p *Planner) uncharge(b *Batch, n int64) {
	b.charge -= n
	p.held -= n
	p.freed += n
	p.config.Memory.Free(n)
}

// dropStale removes the batches, but for those in flight, that nobody wants.
func (p *Planner) dropStale() {
	for i := len(p.batches) - 1; i >= 0; i-- {
		if b := p.batches[i]; b.stage != sent && !b.wanted() {
			p.remove(b)
		}
	}
}

func (b *Batch) wanted() bool {
	for i := b.span; i < len(b.spans); i++ {
		if !b.spans[i].stale() {
			return true
		}
	}
	return false
}

// Done reports whether the consumer has had every block.
func (p *Planner) Done() bool {
	return p.survey == nil && !p.AwaitsMaps() && p.work.empty() && !slices.ContainsFunc(p.batches, (*Batch).wanted)
}

// Close must be called once. It cancels what is in flight, and frees all but the
// retained blocks. The bytes that the consumer was last given are left to the garbage
// collector, since it may be looking at them.
func (p *Planner) Close() {
	p.Escape()
	p.LeavePiece()
	for len(p.batches) > 0 {
		p.remove(p.batches[len(p.batches)-1])
	}
	p.work, p.byAddr, p.arrivals = workQueue{}, nil, arrivals{}
	p.sources.free()
}

// TakeLosses returns the copies that were found gone, damaged or out of reach since
// the last call.
func (p *Planner) TakeLosses() []*shuffle.BlockError {
	losses := p.router.losses
	p.router.losses = nil
	return losses
}

package fetcher

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/budget"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Merge is one open [Stream] for each map, for a k-way merge: any of them can
// advance, whatever the others do.
type Merge struct {
	// Streams are in the order of their maps.
	Streams []*Stream

	fetcher  *Fetcher
	request  Request
	account  account
	inFlight gauge
	reads    []*Read
	spool    *spool       // nil if the maps stream from their nodes
	losses   *mergeLosses // nil if they do not
	detach   func()       // from the context and the fetcher

	mu      sync.Mutex
	metrics Metrics
	open    int // streams not yet at their end
}

// Streams opens every map of a request at once, until ctx ends or the Merge is
// closed. If the budget holds a piece of each, they stream from their nodes.
// Otherwise it first fetches everything, and keeps what does not fit in a
// temporary file in SpillDir.
//
// A merge takes what it can of a Budget, up to MaxBytes, but leaves a part of it
// free for others. Until it ends, it keeps a piece for each map that streams, or else
// the memory that the fetched bytes take. To have several open on one Budget, as a join
// does, give each its share as MaxBytes; otherwise the later ones keep more in files.
//
// With a Feed, it fetches the maps in order as they commit, and returns when it has them
// all. If there is a Budget they all go to the file, since their writers may need it.
func (f *Fetcher) Streams(ctx context.Context, request Request) (*Merge, error) {
	followed, err := request.followedMaps()
	if err := cmp.Or(err, plan.Validate(request.Shuffle, request.Partitions, request.Sources)); err != nil {
		return nil, err
	}
	request.Sources = slices.SortedFunc(slices.Values(request.Sources), func(a, b shuffle.Source) int { return a.Map - b.Map })
	m := &Merge{fetcher: f, request: request, open: len(request.Sources) + followed.Len()}
	m.metrics = Metrics{Shuffle: request.Shuffle, Partitions: request.Partitions, Started: time.Now()}
	if request.Feed != nil {
		err = m.account.openEmpty(ctx, &request.ReadOptions)
	} else {
		err = m.account.open(ctx, &request.ReadOptions)
	}
	if err != nil {
		return nil, err
	}
	for mapIndex := followed.Start; mapIndex < followed.End; mapIndex++ {
		m.Streams = append(m.Streams, &Stream{Map: mapIndex, merge: m, ctx: ctx})
	}
	for _, s := range request.Sources {
		m.Streams = append(m.Streams, &Stream{Map: s.Map, Attempt: s.Attempt, merge: m, ctx: ctx})
	}

	// The parts get their memory from the merge's account.
	part := Request{Shuffle: request.Shuffle, Partitions: request.Partitions, Locator: request.Locator, ReadOptions: ReadOptions{InOrder: true, Spread: request.Spread}}
	if request.Feed == nil {
		m.account.drawAll()
	}
	switch {
	case request.Feed != nil && request.Budget != nil:
		err = m.followToFile(ctx, part)
	case request.Feed == nil && int64(len(request.Sources))*shuffle.PieceSize <= m.account.drawn:
		err = m.stream(ctx, part)
	default:
		err = m.fetchAll(ctx, part)
	}
	if err == nil && !f.register(nil) {
		err = errClosed
	}
	if err != nil {
		m.finish(err)
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	byCaller := context.AfterFunc(ctx, func() { m.finish(ctx.Err()) })
	byFetcher := context.AfterFunc(f.life, func() { m.finish(errClosed) })
	m.detach = func() {
		byCaller()
		byFetcher()
		f.unregister(nil)
	}
	return m, nil
}

// stream gives each map a read of its own, with one piece that it never gives up. Its
// read-ahead gives way to others, as that of any read does.
func (m *Merge) stream(ctx context.Context, part Request) (err error) {
	m.losses = &mergeLosses{request: &m.request}
	part.OnLostAll = m.losses.report
	count := int64(len(m.Streams))
	part.MaxBytes = m.account.drawn / max(count, 1)
	m.account.giveBack(count * shuffle.PieceSize)
	news := new(sharedNews)
	for i, s := range m.Streams {
		part.Sources = m.request.Sources[i : i+1]
		if m.request.Locator != nil {
			part.Locator = &streamLocator{Locator: m.request.Locator, news: news}
		}
		s.read, err = m.fetcher.start(ctx, part, &parent{inFlight: &m.inFlight, account: &m.account})
		if err != nil {
			return err
		}
		m.reads = append(m.reads, s.read)
	}
	return nil
}

// fetchAll reads every map into the spool. Half of the memory is the spool's. The other
// half is the read's, and then holds one chunk of the file for each stream.
func (m *Merge) fetchAll(ctx context.Context, part Request) error {
	part.MaxBytes = max(m.account.drawn/2, shuffle.PieceSize)
	m.spool = newSpool(m.fetcher.options.SpillDir, m.account.drawn-part.MaxBytes, part.MaxBytes/2/int64(len(m.Streams)))
	if err := m.fillSpool(ctx, part); err != nil {
		return err
	}
	m.account.giveBack(m.spool.memoryToRead(len(m.Streams)))
	return nil
}

// followToFile reads every map into the spool's file, with a read that draws on the budget
// by itself. The merge takes its own share, for the chunks, only when all maps have come.
func (m *Merge) followToFile(ctx context.Context, part Request) error {
	a := &m.account
	part.MaxBytes, part.Budget = a.limit, a.budget
	m.spool = newSpool(m.fetcher.options.SpillDir, 0, a.limit/4/int64(len(m.Streams)))
	if err := m.fillSpool(ctx, part); err != nil {
		return err
	}
	need := min(m.spool.memoryToRead(len(m.Streams)), a.limit)
	if err := budget.Acquire(ctx, a.budget, need); err != nil {
		return err
	}
	a.drawn = need
	return nil
}

func (m *Merge) fillSpool(ctx context.Context, part Request) error {
	part.Sources, part.Feed = m.request.Sources, m.request.Feed
	part.OnLost, part.OnLostAll = m.request.OnLost, m.request.OnLostAll
	read, err := m.fetcher.start(ctx, part, &parent{inFlight: &m.inFlight})
	if err != nil {
		return err
	}
	m.reads = append(m.reads, read)
	streams := m.Streams
	for block, err := range read.All(ctx) {
		if err != nil {
			return err
		}
		for streams[0].Map != block.ID().Map {
			streams = streams[1:]
		}
		if err := m.spool.begin(&streams[0].spooled); err != nil {
			return err
		}
		if _, err := block.WriteTo(m.spool); err != nil {
			return err
		}
	}
	attempts := read.Attempts()
	for _, s := range m.Streams {
		s.Attempt = attempts[s.Map]
	}
	return m.spool.flush()
}

// ended notes that a stream has, and returns the error to give for it.
func (m *Merge) ended(err error) error {
	if errors.Is(err, io.EOF) {
		m.mu.Lock()
		m.open--
		last := m.open == 0
		m.mu.Unlock()
		if last {
			m.finish(nil)
		}
		return err
	}
	if m.losses != nil {
		err = m.losses.widen(err)
	}
	m.finish(err)
	return cmp.Or(m.Metrics().Err, err)
}

// Close ends the merge, gives back its budget and removes its file. A merge whose
// streams have all returned io.EOF, or one of them an error, is closed already.
func (m *Merge) Close() error {
	if len(m.Streams) == 0 {
		m.finish(nil)
	}
	m.finish(errReadClosed)
	return nil
}

func (m *Merge) finish(err error) {
	m.mu.Lock()
	if !m.metrics.Finished.IsZero() {
		m.mu.Unlock()
		return
	}
	m.metrics.Finished, m.metrics.Err = time.Now(), err
	for _, r := range m.reads {
		r.stop(errReadClosed)
	}
	if m.spool != nil {
		m.spool.close()
	}
	m.account.close()
	if m.detach != nil {
		m.detach()
	}
	m.mu.Unlock()
	m.fetcher.report(m.Metrics(), m.request.OnFinish)
}

// Attempts is as [Read.Attempts].
func (m *Merge) Attempts() map[int]int64 {
	used := make(map[int]int64, len(m.Streams))
	for _, r := range m.reads {
		maps.Copy(used, r.Attempts())
	}
	return used
}

// Metrics returns the figures so far, of all the streams together.
func (m *Merge) Metrics() Metrics {
	m.mu.Lock()
	all := m.metrics
	m.mu.Unlock()
	for _, r := range m.reads {
		part := r.Metrics()
		all.FetchWait, all.PeakBytesHeld = all.FetchWait+part.FetchWait, all.PeakBytesHeld+part.PeakBytesHeld
		all.MapWait += part.MapWait
		all.LocalBytes, all.LocalBlocks = all.LocalBytes+part.LocalBytes, all.LocalBlocks+part.LocalBlocks
		all.Addresses = append(all.Addresses, part.Addresses...)
	}
	if m.spool != nil {
		all.SpilledBytes, all.PeakBytesHeld = m.spool.spilled, all.PeakBytesHeld+m.spool.kept
	}
	all.PeakBytesInFlight = m.inFlight.peak.Load()
	all.sumAddresses()
	return all
}

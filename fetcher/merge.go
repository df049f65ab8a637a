package fetcher

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Merge is one open [Stream] for each map, for a k-way merge: any of them can
// advance, whatever the others do.
type Merge struct {
	// Streams are in the order of their maps.
	Streams []*Stream

	fetcher *Fetcher
	request Request
	room    room
	flight  gauge
	reads   []*Read
	spool   *spool
	detach  func() // from the context and the fetcher

	mu      sync.Mutex
	metrics Metrics
	open    int // streams not yet at their end
}

// A Stream is the blocks of one map, back to back in the order of their
// partitions. Different streams may be read on different goroutines.
type Stream struct {
	Map     int
	Attempt int64

	merge *Merge
	ctx   context.Context
	err   error
	read  *Read // if it streams from its node
	block *Block
	spooled
}

// Streams opens every map of a request at once, until ctx ends or the Merge is
// closed. If the budget holds a piece of each, they stream from their nodes.
// Otherwise it first fetches everything, and keeps what does not fit in a
// temporary file in SpillDir.
//
// A merge takes all of a Budget that is free, up to MaxBytes, until it ends. To
// have several open on one Budget, as a join does, give each its share as MaxBytes.
func (f *Fetcher) Streams(ctx context.Context, request Request) (*Merge, error) {
	sources, err := byMap(&request)
	if err != nil {
		return nil, err
	}
	m := &Merge{fetcher: f, request: request, open: len(sources)}
	m.metrics = Metrics{Shuffle: request.Shuffle, Partitions: request.Partitions, Started: time.Now()}
	if err := m.room.open(ctx, &request.ReadOptions); err != nil {
		return nil, err
	}
	m.room.mayGrow()
	for more := true; more; {
		more = m.room.fits(m.room.drawn + 1) // draws all that is free, up to the limit
	}
	for _, s := range sources {
		m.Streams = append(m.Streams, &Stream{Map: s.Map, Attempt: s.Attempt, merge: m, ctx: ctx})
	}

	part := Request{Shuffle: request.Shuffle, Partitions: request.Partitions, ReadOptions: ReadOptions{OnLost: request.OnLost}}
	if int64(len(sources))*shuffle.PieceSize <= m.room.drawn {
		err = m.stream(ctx, part, sources)
	} else {
		err = m.fetchAll(ctx, part)
	}
	if err == nil && !f.join(nil) {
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
	m.detach = func() { byCaller(); byFetcher(); f.wg.Done() }
	return m, nil
}

func (m *Merge) stream(ctx context.Context, part Request, sources []*shuffle.Source) (err error) {
	for i, s := range m.Streams {
		part.Sources, part.InOrder, part.MaxBytes = []shuffle.Source{*sources[i]}, true, m.room.drawn/int64(len(sources))
		if s.read, err = m.fetcher.start(ctx, part, mode{flight: &m.flight, part: true}); err != nil {
			return err
		}
		m.reads = append(m.reads, s.read)
	}
	return nil
}

func (m *Merge) fetchAll(ctx context.Context, part Request) error {
	part.Sources, part.MaxBytes = m.request.Sources, max(m.room.drawn/2, shuffle.PieceSize)
	m.spool = newSpool(m.fetcher.options.SpillDir, m.room.drawn-part.MaxBytes, part.MaxBytes/int64(len(m.Streams)))
	read, err := m.fetcher.start(ctx, part, mode{flight: &m.flight, part: true})
	if err != nil {
		return err
	}
	m.reads = append(m.reads, read)
	for block, err := range read.All(ctx) {
		if err != nil {
			return err
		}
		i, _ := slices.BinarySearchFunc(m.Streams, block.ID().Map, func(s *Stream, mapIndex int) int { return s.Map - mapIndex })
		if err := m.spool.add(&m.Streams[i].spooled, block); err != nil {
			return err
		}
	}
	for _, s := range m.Streams {
		slices.SortFunc(s.parts, func(a, b spoolPart) int { return a.partition - b.partition })
	}
	return m.spool.flush()
}

// Read implements [io.Reader]. Any error but io.EOF ends the whole Merge.
func (s *Stream) Read(p []byte) (n int, err error) {
	for n == 0 && s.err == nil && len(p) > 0 {
		if n, s.err = s.next(p); s.err != nil {
			s.err = s.merge.ended(s.err)
		}
	}
	return n, s.err
}

func (s *Stream) next(p []byte) (n int, err error) {
	if s.read == nil {
		return s.merge.spool.read(&s.spooled, p)
	}
	if s.block == nil {
		if s.block, err = s.read.Next(s.ctx); err != nil {
			return 0, err
		}
	}
	if n, err = s.block.Read(p); errors.Is(err, io.EOF) {
		s.block, err = nil, nil
	}
	return n, err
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
	m.room.close()
	if m.detach != nil {
		m.detach()
	}
	m.mu.Unlock()
	m.fetcher.report(m.Metrics(), m.request.OnFinish)
}

// Attempts is as [Read.Attempts].
func (m *Merge) Attempts() map[int]int64 { return attempts(m.request.Sources) }

// Metrics returns the figures so far, of all the streams together.
func (m *Merge) Metrics() Metrics {
	m.mu.Lock()
	all := m.metrics
	m.mu.Unlock()
	for _, r := range m.reads {
		part := r.Metrics()
		all.FetchWait, all.PeakBytesHeld = all.FetchWait+part.FetchWait, all.PeakBytesHeld+part.PeakBytesHeld
		all.LocalBytes, all.LocalBlocks = all.LocalBytes+part.LocalBytes, all.LocalBlocks+part.LocalBlocks
		all.Addresses = append(all.Addresses, part.Addresses...)
	}
	if m.spool != nil {
		all.SpilledBytes, all.PeakBytesHeld = m.spool.spilled, all.PeakBytesHeld+m.spool.kept
	}
	all.PeakBytesInFlight = m.flight.peak.Load()
	all.sumAddresses()
	return all
}

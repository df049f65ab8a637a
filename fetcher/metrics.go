package fetcher

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Metrics describe one read. Bytes and blocks are those that the consumer has
// been given, each counted once.
type Metrics struct {
	Shuffle    shuffle.ID
	Partitions shuffle.Range

	FetchWait       time.Duration // for which the consumer was blocked, apart from MapWait
	MapWait         time.Duration // for which it was blocked with nothing to fetch until a map commits
	RemoteFetchTime time.Duration // from sending each request to its last answer, summed

	RemoteBytes, LocalBytes                int64
	RemoteBlocks, LocalBlocks, TotalBlocks int64
	SpilledBytes                           int64 // that a merge wrote to disk
	Records                                int64 // as told to AddRecords
	Retries                                int64

	PeakBytesInFlight int64 // asked of all addresses, and not yet arrived
	PeakBytesHeld     int64 // asked for or buffered: the use of the budget

	Started, Finished time.Time // Finished is zero while it runs
	Err               error     // what ended it, unless it was read to the end

	Addresses []AddressMetrics // sorted
}

// AddressMetrics are one remote address's share of a read.
type AddressMetrics struct {
	Addr                   string
	Bytes, Blocks, Retries int64
	FetchWait              time.Duration // of the consumer, that ended with a block from here
	FetchTime              time.Duration
	PeakBytesInFlight      int64
}

// Metrics returns the figures so far.
func (r *Read) Metrics() Metrics {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.metricsLocked()
}

// AddRecords adds to the count of records in the metrics.
func (r *Read) AddRecords(n int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.metrics.Records += n
}

func (r *Read) metricsLocked() Metrics {
	m := r.metrics
	m.PeakBytesInFlight, m.PeakBytesHeld = r.inFlight.peak.Load(), r.account.peak
	r.suppliers.addTo(&m)
	m.sumAddresses()
	return m
}

// sumAddresses sorts and merges the addresses, and fills in their totals.
func (m *Metrics) sumAddresses() {
	slices.SortFunc(m.Addresses, func(a, b AddressMetrics) int { return cmp.Compare(a.Addr, b.Addr) })
	m.RemoteBytes, m.RemoteBlocks, m.Retries, m.RemoteFetchTime = 0, 0, 0, 0
	merged := m.Addresses[:0]
	for _, a := range m.Addresses {
		m.RemoteBytes, m.RemoteBlocks = m.RemoteBytes+a.Bytes, m.RemoteBlocks+a.Blocks
		m.Retries, m.RemoteFetchTime = m.Retries+a.Retries, m.RemoteFetchTime+a.FetchTime
		if last := len(merged) - 1; last >= 0 && merged[last].Addr == a.Addr {
			b := merged[last]
			merged[last] = AddressMetrics{
				a.Addr, a.Bytes + b.Bytes, a.Blocks + b.Blocks, a.Retries + b.Retries,
				a.FetchWait + b.FetchWait, a.FetchTime + b.FetchTime, max(a.PeakBytesInFlight, b.PeakBytesInFlight),
			}
		} else {
			merged = append(merged, a)
		}
	}
	m.Addresses, m.TotalBlocks = merged, m.RemoteBlocks+m.LocalBlocks
}

// A gauge is a level and the highest that it has been.
type gauge struct{ level, peak atomic.Int64 }

func (g *gauge) add(n int64) {
	level := g.level.Add(n)
	for peak := g.peak.Load(); level > peak && !g.peak.CompareAndSwap(peak, level); {
		peak = g.peak.Load()
	}
}

// Stats are a fetcher's totals since it was made, and its state now. Bytes and
// blocks are counted as they arrive.
type Stats struct {
	ActiveReads               int
	Reads                     int64                  // that have ended
	Errors                    map[shuffle.Kind]int64 // that ended reads; closing and cancelling are none
	FetchWait                 time.Duration          // of the reads that have ended
	MapWait                   time.Duration          // likewise
	RemoteBytes, RemoteBlocks int64
	LocalBytes, LocalBlocks   int64
	Retries                   int64
	Addresses                 []AddressStats // sorted; idle ones are dropped past 1,024
}

// AddressStats describe one address, across all reads.
type AddressStats struct {
	Addr                             string
	Connections                      int
	Bytes, Blocks, Retries           int64
	BytesInFlight, PeakBytesInFlight int64
	BlocksInFlight, RequestsInFlight int
}

type totals struct {
	reads, fetchWait, mapWait, retries                 atomic.Int64
	remoteBytes, remoteBlocks, localBytes, localBlocks atomic.Int64
	errors                                             [256]atomic.Int64
}

// report counts a read that has ended, and tells the callbacks.
func (f *Fetcher) report(m Metrics, onFinish func(Metrics)) {
	f.totals.reads.Add(1)
	f.totals.fetchWait.Add(int64(m.FetchWait))
	f.totals.mapWait.Add(int64(m.MapWait))
	f.totals.errors[shuffle.KindOf(m.Err)].Add(1)
	for _, callback := range []func(Metrics){onFinish, f.options.OnFinish} {
		if callback != nil {
			callback(m)
		}
	}
}

// Stats returns the fetcher's figures.
func (f *Fetcher) Stats() Stats {
	t := &f.totals
	stats := Stats{
		Reads: t.reads.Load(), FetchWait: time.Duration(t.fetchWait.Load()), Retries: t.retries.Load(), Errors: map[shuffle.Kind]int64{},
		MapWait:     time.Duration(t.mapWait.Load()),
		RemoteBytes: t.remoteBytes.Load(), RemoteBlocks: t.remoteBlocks.Load(), LocalBytes: t.localBytes.Load(), LocalBlocks: t.localBlocks.Load(),
	}
	for i := range t.errors {
		if kind, n := shuffle.Kind(i), t.errors[i].Load(); n > 0 && kind != 0 && kind != shuffle.ErrClosed {
			stats.Errors[kind] = n
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	stats.ActiveReads = len(f.reads)
	for _, p := range f.peers {
		stats.Addresses = append(stats.Addresses, p.stats())
	}
	slices.SortFunc(stats.Addresses, func(a, b AddressStats) int { return cmp.Compare(a.Addr, b.Addr) })
	return stats
}

func (p *peer) stats() AddressStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.total
	s.Addr, s.Connections = p.addr, len(p.conns)
	s.BytesInFlight, s.BlocksInFlight, s.RequestsInFlight = p.inFlight.bytes, p.inFlight.blocks, p.inFlight.requests
	return s
}

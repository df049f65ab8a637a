package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/engine/internal/transport"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Stats are an engine's totals since it started, and its state now.
type Stats struct {
	Connections int64 // open now
	Accepted    int64
	Refused     int64 // for being over MaxConnections
	QueuedBytes int64 // of requests and answers that wait
	// Transfers is the number of fetch requests that were received and are not yet sent in
	// full. A request may count until the others on its connection are sent too.
	Transfers int64
	Uploads   UploadStats

	Sent      Sent // on all protocols
	Protocols []ProtocolStats
	Errors    map[shuffle.Kind]int64
	Cache     CacheStats
	Disks     []DiskStats // those that have had work

	// Apps and Clients hold the 1,024 that were served last, most bytes first. A
	// client is a host.
	Apps, Clients []Use
}

// UploadStats describe the uploads that an engine has received.
type UploadStats struct {
	Active     int64 // now
	IndexBytes int64 // the memory that their indexes take
	Done       int64 // committed, or found to be there already
	Failed     int64 // refused or broken
	// Bytes were written to files, also for uploads that then failed. They are the sum of
	// SplicedBytes, which went from the socket to the file within the kernel, and CopiedBytes.
	Bytes, SplicedBytes, CopiedBytes int64
}

// Traffic counts blocks, and their bytes without framing.
type Traffic struct{ Blocks, Bytes int64 }

func (t Traffic) plus(u Traffic) Traffic { return Traffic{t.Blocks + u.Blocks, t.Bytes + u.Bytes} }

// Sent splits traffic by the way it reached the socket.
type Sent struct {
	Sendfile Traffic // large blocks
	Splice   Traffic // runs of medium blocks; large ones, where sendfile is refused
	Gather   Traffic // small blocks, copied into one write because that is faster
	Copy     Traffic // blocks on connections that are encrypted, or not plain sockets
}

// ZeroCopy returns the traffic that never passed through the process.
func (s Sent) ZeroCopy() Traffic { return s.Sendfile.plus(s.Splice) }

// Total returns the traffic on all paths.
func (s Sent) Total() Traffic { return s.ZeroCopy().plus(s.Gather).plus(s.Copy) }

// ProtocolStats are the totals of one protocol.
type ProtocolStats struct {
	Name        string // "native" or "spark"
	Connections int64
	Sent        Sent
	// Runs counts the answers that joined blocks of many maps: the chunks of the gathered
	// reads of Spark's plug-in.
	Runs int64
	// Latency is from reading a request to writing the last byte of its answer,
	// and of those that were queued with it.
	Latency Histogram
}

// A Histogram counts durations. Counts[i] is how many were at most Bounds[i] and
// above the bound before; one more count holds those above the last.
type Histogram struct {
	Bounds []time.Duration
	Counts []int64
	// Seconds is the sum of them all.
	Seconds float64
}

// CacheStats describe the cache of indexes and open data files.
type CacheStats struct {
	Indexes, Bytes, MaxBytes int64
	Files, MaxFiles          int64
	Loads                    int64 // of a whole index, from the resolver
	Reopens                  int64 // of a data file whose index was cached
}

// DiskStats describe the work for one disk.
type DiskStats struct {
	Name            string // as the resolver gives it
	Queued, Workers int
	Finished        int64
	Stuck           bool // it has work, and has finished none for 2 s
}

// Use is what one app or client was sent.
type Use struct {
	Name string
	Traffic
}

// Stats returns the engine's figures. It does not wait for a loop or a disk.
func (e *Engine) Stats() Stats {
	s := e.server
	stats := Stats{
		Connections: s.Connections.Load(), Accepted: s.Accepted.Load(), Refused: s.Refused.Load(), QueuedBytes: s.Queued.Load(),
		Errors: map[shuffle.Kind]int64{}, Cache: CacheStats(s.Cache.Stats()), Apps: ranked(&s.Apps), Clients: ranked(&s.Clients),
	}
	stats.Transfers, stats.Uploads = s.Transfers.Load(), uploadStats(&s.Uploaded)
	for kind := range s.Errors {
		if n := s.Errors[kind].Load(); n > 0 {
			stats.Errors[shuffle.Kind(kind)] = n
		}
	}
	for _, d := range s.Disks.States() {
		stats.Disks = append(stats.Disks, DiskStats(d))
	}
	for _, counters := range s.ByProtocol {
		p, all := protocolStats(counters), stats.Sent
		stats.Protocols = append(stats.Protocols, p)
		stats.Sent = Sent{all.Sendfile.plus(p.Sent.Sendfile), all.Splice.plus(p.Sent.Splice), all.Gather.plus(p.Sent.Gather), all.Copy.plus(p.Sent.Copy)}
	}
	return stats
}

func uploadStats(c *transport.UploadCounters) UploadStats {
	u := UploadStats{
		Active: c.Active.Load(), IndexBytes: c.IndexBytes.Load(), Done: c.Done.Load(), Failed: c.Failed.Load(),
		SplicedBytes: c.Spliced.Load(), CopiedBytes: c.Copied.Load(),
	}
	u.Bytes = u.SplicedBytes + u.CopiedBytes
	return u
}

func protocolStats(c *transport.ProtocolCounters) ProtocolStats {
	on := func(path transport.Path) Traffic { return Traffic{c.Blocks[path].Load(), c.Bytes[path].Load()} }
	p := ProtocolStats{
		Name: c.Name, Connections: c.Connections.Load(), Runs: c.Runs.Load(),
		Sent: Sent{on(transport.PathSendfile), on(transport.PathSplice), on(transport.PathGather), on(transport.PathCopy)},
	}
	p.Latency.Seconds = float64(c.LatencySum.Load()) / 1e6
	for i := range c.Latency {
		p.Latency.Counts = append(p.Latency.Counts, c.Latency[i].Load())
		if i < transport.Buckets-1 {
			p.Latency.Bounds = append(p.Latency.Bounds, transport.FirstBucket<<i)
		}
	}
	return p
}

func ranked(r *transport.Ranking) (uses []Use) {
	r.Each(func(name string, t *transport.Tally) {
		uses = append(uses, Use{name, Traffic{t.Blocks.Load(), t.Bytes.Load()}})
	})
	slices.SortFunc(uses, func(a, b Use) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name)) })
	return uses
}

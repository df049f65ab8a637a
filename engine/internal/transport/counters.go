package transport

import (
	"math/bits"
	"net"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Path is how a block's bytes reached the socket.
type Path uint8

// The paths. The first two copy nothing.
const (
	PathSendfile Path = iota
	PathSplice
	PathGather
	PathCopy
	paths
)

// Latency bucket i ends at FirstBucket << i; the last has no end.
const (
	FirstBucket = 32 * time.Microsecond
	Buckets     = 21
)

// Counters are a server's running totals.
type Counters struct {
	Connections, Accepted, Refused atomic.Int64
	Queued                         atomic.Int64 // bytes that connections hold between turns
	Transfers                      atomic.Int64 // fetches that are not yet answered in full
	Uploaded                       UploadCounters
	Errors                         [256]atomic.Int64
	ByProtocol                     []*ProtocolCounters
	Apps, Clients                  Ranking
}

// ProtocolCounters are the totals of one protocol.
type ProtocolCounters struct {
	Name          string
	Connections   atomic.Int64
	Blocks, Bytes [paths]atomic.Int64
	Runs          atomic.Int64          // answers that joined the blocks of several outputs
	Latency       [Buckets]atomic.Int64 // answers, by the time from request to write
	LatencySum    atomic.Int64          // in microseconds
}

func (c *Counters) init(protocols []Protocol) {
	for _, p := range protocols {
		c.ByProtocol = append(c.ByProtocol, &ProtocolCounters{Name: p.Name()})
	}
}

// Count notes one failure.
func (c *Counters) Count(kind shuffle.Kind) {
	if kind != 0 {
		c.Errors[kind].Add(1)
	}
}

// connCounters gathers a connection's counts, so that shared ones are touched once for
// each write and not for each block.
type connCounters struct {
	protocol      *ProtocolCounters
	blocks, bytes [paths]int64

	owner                   unique.Handle[outputs.Owner]
	app, client             *Tally
	ownerBlocks, ownerBytes int64 // not yet added to app and client

	answers int64         // in the output queue
	oldest  time.Duration // how long before the last read its oldest request came; 0 or less
}

// answered counts a queued answer for its app and its client.
func (u *connCounters) answered(c *Conn, owner unique.Handle[outputs.Owner], blocks int, bytes int64) {
	if owner != u.owner {
		u.flush(c)
		u.owner, u.app = owner, nil
	}
	u.ownerBlocks += int64(blocks)
	u.ownerBytes += bytes
	u.answers++
}

// written is called when the output queue has been emptied.
func (u *connCounters) written(c *Conn) {
	if u.answers > 0 {
		latency := c.now - c.readAt - u.oldest
		u.protocol.Latency[min(bits.Len64(uint64((max(latency, 1)-1)/FirstBucket)), Buckets-1)].Add(u.answers)
		u.protocol.LatencySum.Add(u.answers * latency.Microseconds())
	}
	u.answers, u.oldest = 0, 0
	u.flush(c)
}

func (u *connCounters) flush(c *Conn) {
	for path := range paths {
		if u.blocks[path] != 0 || u.bytes[path] != 0 {
			u.protocol.Blocks[path].Add(u.blocks[path])
			u.protocol.Bytes[path].Add(u.bytes[path])
			u.blocks[path], u.bytes[path] = 0, 0
		}
	}
	if u.ownerBlocks == 0 && u.ownerBytes == 0 {
		return
	}
	if u.app == nil || u.app.evicted.Load() {
		u.app = c.server.Apps.tally(u.owner.Value().App)
	}
	if u.client == nil || u.client.evicted.Load() {
		host, _, err := net.SplitHostPort(c.peer)
		if err != nil {
			host = c.peer
		}
		u.client = c.server.Clients.tally(host)
	}
	u.app.add(u.ownerBlocks, u.ownerBytes, c.now)
	u.client.add(u.ownerBlocks, u.ownerBytes, c.now)
	u.ownerBlocks, u.ownerBytes = 0, 0
}

// MaxTallies is how many names a Ranking keeps. A new one evicts the longest idle.
const MaxTallies = 1024

// A Ranking counts use by name.
type Ranking struct {
	mu      sync.Mutex
	tallies map[string]*Tally
}

// A Tally is one name's use.
type Tally struct {
	Blocks, Bytes atomic.Int64
	last          atomic.Int64
	evicted       atomic.Bool
}

func (t *Tally) add(blocks, bytes int64, now time.Duration) {
	t.Blocks.Add(blocks)
	t.Bytes.Add(bytes)
	t.last.Store(int64(now))
}

func (r *Ranking) tally(name string) *Tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tallies[name]; t != nil {
		return t
	}
	if r.tallies == nil {
		r.tallies = map[string]*Tally{}
	}
	if len(r.tallies) >= MaxTallies {
		var idlest *Tally
		var idlestName string
		for name, t := range r.tallies {
			if idlest == nil || t.last.Load() < idlest.last.Load() {
				idlest, idlestName = t, name
			}
		}
		idlest.evicted.Store(true)
		delete(r.tallies, idlestName)
	}
	r.tallies[name] = new(Tally)
	return r.tallies[name]
}

// Each calls f for every name.
func (r *Ranking) Each(f func(name string, t *Tally)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, t := range r.tallies {
		f(name, t)
	}
}

package fetcher

import (
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/mux"
)

// A window counts what has been asked of an address and has not yet arrived.
type window struct {
	bytes            int64
	blocks, requests int
}

// admits reports whether a batch fits beside what is in flight.
func (w *window) admits(b *plan.Batch, limits *Options) bool {
	return w.bytes+int64(b.Bytes) <= limits.MaxBytesPerAddress &&
		w.blocks+b.Blocks <= limits.MaxBlocksPerAddress && w.requests < limits.MaxRequestsPerAddress
}

// add counts a batch in, or with sign -1 out.
func (w *window) add(b *plan.Batch, sign int) {
	w.bytes += int64(sign * b.Bytes)
	w.blocks += sign * b.Blocks
	w.requests += sign
}

// A peer is one remote address: its window, and the connections and reads that share it.
type peer struct {
	fetcher *Fetcher
	addr    string
	caller  *mux.Caller // for all but fetches, so that those never queue behind data
	users   int         // guarded by Fetcher.mu

	mu       sync.Mutex
	inFlight window
	waiting  []*remoteQueue // that have batches to send, the next in turn first
	conns    []*conn
	total    AddressStats
}

func newPeer(f *Fetcher, addr string) *peer {
	return &peer{fetcher: f, addr: addr, caller: mux.NewCaller(addr, f.config)}
}

// A remoteQueue is one read's batches for one address.
type remoteQueue struct {
	peer *peer
	read *Read

	// Guarded by peer.mu.
	unsent         []*plan.Batch
	firstUnsent    [1]*plan.Batch // the memory that unsent begins with
	listed         bool           // in peer.waiting
	inFlight, peak int64
	fetchTime      time.Duration
}

// A request is a batch on a connection.
type request struct {
	batch  *plan.Batch
	queue  *remoteQueue
	sentAt time.Time
}

func (q *remoteQueue) open(p *peer, r *Read) {
	q.peer, q.read, q.unsent = p, r, q.firstUnsent[:0]
}

func (q *remoteQueue) fetch(b *plan.Batch) {
	p := q.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	q.unsent = append(q.unsent, b)
	if !q.listed {
		q.listed = true
		p.waiting = append(p.waiting, q)
	}
	p.sendLocked()
}

func (q *remoteQueue) close() {
	p := q.peer
	p.mu.Lock()
	q.unsent = nil
	p.sendLocked()
	p.mu.Unlock()
	p.fetcher.release(p)
}

// sendLocked sends batches, the reads taking turns, until the next does not fit in the
// window. No read is passed over, or large pieces would starve.
func (p *peer) sendLocked() {
	for len(p.waiting) > 0 && p.fetcher.life.Err() == nil {
		q := p.waiting[0]
		if len(q.unsent) > 0 {
			if b := q.unsent[0]; !b.Cancelled() {
				if !p.inFlight.admits(b, &p.fetcher.options) {
					return
				}
				p.connLocked().sendLocked(request{b, q, time.Now()})
			}
			q.unsent = dropFirst(q.unsent)
		}
		p.waiting = dropFirst(p.waiting)
		q.listed = len(q.unsent) > 0
		if q.listed {
			p.waiting = append(p.waiting, q)
		}
	}
}

// dropFirst removes the head of a queue. An empty queue keeps its last slot, so that
// one that never holds more than one item does not allocate.
func dropFirst[T any](queue []*T) []*T {
	queue[0] = nil
	if len(queue) == 1 {
		return queue[:0]
	}
	return queue[1:]
}

// countLocked adds a request to what is in flight, or with sign -1 takes it out.
func (p *peer) countLocked(c *conn, r request, sign int) {
	q, bytes := r.queue, int64(sign*r.batch.Bytes)
	p.inFlight.add(r.batch, sign)
	c.inFlight.add(r.batch, sign)
	q.inFlight += bytes
	q.read.inFlight.add(bytes)
	p.total.PeakBytesInFlight = max(p.total.PeakBytesInFlight, p.inFlight.bytes)
	q.peak = max(q.peak, q.inFlight)
}

// finishLocked frees the window of a request, and hands its batch back to the read.
func (p *peer) finishLocked(c *conn, r request) {
	bytes, blocks := r.batch.Received()
	p.total.Bytes += bytes
	p.total.Blocks += blocks
	p.fetcher.totals.remoteBytes.Add(bytes)
	p.fetcher.totals.remoteBlocks.Add(blocks)
	r.queue.fetchTime += time.Since(r.sentAt)
	p.countLocked(c, r, -1)
	r.queue.read.inbox.putTraced(r.batch)
}

// connLocked returns the connection with the least to do, a new one if allowed.
func (p *peer) connLocked() *conn {
	var best *conn
	for _, c := range p.conns {
		if best == nil || c.inFlight.bytes < best.inFlight.bytes {
			best = c
		}
	}
	if best == nil || best.inFlight.requests > 0 && len(p.conns) < p.fetcher.options.ConnectionsPerAddress {
		best = newConn(p)
		p.conns = append(p.conns, best)
		p.fetcher.wg.Go(best.run)
	}
	return best
}

package fetcher

import (
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
)

// suppliers are the addresses that a read fetches from, and the local disk. They carry
// its batches, and count what each has given. Read.mu guards them.
type suppliers struct {
	read *Read
	all  []supplier // by plan.Node.Index

	// The memory of the first few, so that a short read does not allocate for each.
	first       [fewSuppliers]supplier
	firstQueues [fewSuppliers]remoteQueue
}

const fewSuppliers = 4

type supplier struct {
	remote  *remoteQueue // one of these two is set once it has had a batch
	local   *localQueue
	metrics AddressMetrics
}

func (s *suppliers) of(node *plan.Node) *supplier {
	for len(s.all) <= node.Index {
		s.all = append(s.all, supplier{})
	}
	return &s.all[node.Index]
}

func (s *suppliers) fetch(b *plan.Batch) {
	from, f := s.of(b.Node), s.read.fetcher
	s.read.inbox.tracer.begin(b)
	if b.Node.Local {
		if from.local == nil {
			from.local = newLocalQueue(s.read)
		}
		from.local.fetch(b)
		return
	}
	if from.remote == nil {
		if b.Node.Index < fewSuppliers {
			from.remote = &s.firstQueues[b.Node.Index]
		} else {
			from.remote = new(remoteQueue)
		}
		from.remote.open(f.acquire(b.Node.Addr), s.read)
	}
	if s.read.options.PrefetchMetadata {
		s.read.prefetchMetadata(b)
	}
	from.remote.fetch(b)
}

func (s *suppliers) close() {
	for _, from := range s.all {
		if from.remote != nil {
			from.remote.close()
		}
		if from.local != nil {
			from.local.close()
		}
	}
}

// countRetry is the planner's OnRetry.
func (s *suppliers) countRetry(node *plan.Node, cause error, pause time.Duration) {
	r, from := s.read, s.of(node)
	r.fetcher.totals.retries.Add(1)
	from.metrics.Retries++
	if from.remote != nil {
		p := from.remote.peer
		p.mu.Lock()
		p.total.Retries++
		p.mu.Unlock()
	}
	if pause > 0 {
		r.callbacks = append(r.callbacks, func() {
			r.fetcher.options.Logger.Warn("fetch failed, and will be retried", "addr", node.Addr, "wait", pause, "error", cause)
		})
	}
}

// addTo fills in the read's figures for each address, and for the local disk.
func (s *suppliers) addTo(m *Metrics) {
	m.Addresses = make([]AddressMetrics, 0, len(s.all))
	for _, from := range s.all {
		if from.local != nil {
			m.LocalBytes, m.LocalBlocks = from.metrics.Bytes, from.metrics.Blocks
		}
		if q := from.remote; q != nil {
			a := from.metrics
			q.peer.mu.Lock()
			a.Addr, a.FetchTime, a.PeakBytesInFlight = q.peer.addr, q.fetchTime, q.peak
			q.peer.mu.Unlock()
			m.Addresses = append(m.Addresses, a)
		}
	}
}

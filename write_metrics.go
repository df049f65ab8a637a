package sluice

import (
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
)

// WriteMetrics say what one writer has done. Its CommitTime is all the time spent
// in Commit, uploads and the tracker included.
type WriteMetrics struct {
	blockstore.WriteMetrics
	Uploads       int   // copies that were sent to other nodes
	UploadedBytes int64 // in those
	Committed     bool
}

// Metrics returns the writer's figures so far, also after its end.
func (w *Writer) Metrics() WriteMetrics {
	m := WriteMetrics{WriteMetrics: w.writer.Metrics(), Committed: w.committed}
	m.CommitTime = w.commitTime
	if w.job != nil {
		m.Uploads, m.UploadedBytes = w.job.Uploads, int64(w.job.Uploads)*w.job.Bytes()
	}
	return m
}

// finish adds the writer to the node's totals, the first time that it is called.
func (w *Writer) finish(committed bool) {
	if w.finished {
		return
	}
	w.finished, w.committed = true, committed
	w.node.writes.add(w.Metrics())
}

// WriteStats are the totals of a node's writers that have ended. The store's Stats
// have their bytes and spills.
type WriteStats struct {
	Committed, Aborted     int64
	CommitTime             time.Duration
	Uploads, UploadedBytes int64
}

// WriteStats returns the totals since the node started.
func (n *Node) WriteStats() WriteStats {
	n.writes.mu.Lock()
	defer n.writes.mu.Unlock()
	return n.writes.WriteStats
}

type writeTotals struct {
	mu sync.Mutex
	WriteStats
}

func (t *writeTotals) add(m WriteMetrics) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.Committed {
		t.Committed++
	} else {
		t.Aborted++
	}
	t.CommitTime += m.CommitTime
	t.Uploads += int64(m.Uploads)
	t.UploadedBytes += m.UploadedBytes
}

package blockstore

import (
	"sync"
	"time"
)

// WriteMetrics describe the work of one writer, or of all of a store's.
type WriteMetrics struct {
	Bytes        int64 // that were appended
	Spills       int64 // how often the buffers were full, and written to a spill file
	SpilledBytes int64 // written to spill files, in all passes of the merge too
	// CommitTime was spent in Stage and Commit.
	CommitTime time.Duration
}

// Stats are a store's totals since it was opened, and the memory that it uses now.
type Stats struct {
	// Writes sums up the writers that have ended, in whatever way.
	Writes WriteMetrics
	// Commits counts the writers that committed, and Aborts all others that ended.
	Commits, Aborts int64
	// MemoryCommits counts those of Commits whose output stayed in memory.
	MemoryCommits int64
	// Imports counts the copies that Import stored, and ImportedBytes their data.
	Imports, ImportedBytes int64

	MemoryOutputs int64 // that are in memory
	MemoryBytes   int64 // that those and the unfinished ones take of MemoryLimit
	MemoryLimit   int64 // Options.MemoryBytes
}

type totals struct {
	mu    sync.Mutex
	stats Stats
}

func (t *totals) update(change func(*Stats)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.stats)
}

func (t *totals) addWriter(m WriteMetrics, committed bool) {
	t.update(func(s *Stats) {
		s.Writes.Bytes += m.Bytes
		s.Writes.Spills += m.Spills
		s.Writes.SpilledBytes += m.SpilledBytes
		s.Writes.CommitTime += m.CommitTime
		if committed {
			s.Commits++
		} else {
			s.Aborts++
		}
	})
}

// Stats returns the figures of the moment. It does not wait for a disk.
func (s *Store) Stats() Stats {
	s.totals.mu.Lock()
	stats := s.totals.stats
	s.totals.mu.Unlock()
	stats.MemoryOutputs = s.table.inMemory.Load()
	stats.MemoryBytes = s.table.used.Load()
	stats.MemoryLimit = s.table.limit
	return stats
}

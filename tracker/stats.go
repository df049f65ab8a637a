package tracker

import (
	"sync/atomic"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// Stats is a snapshot of a [Registry], for metrics. Counts run from Open.
type Stats struct {
	// Calls counts requests by name: register, describe, shuffles, add, lookup,
	// missing, totals, wait, addresses, remove_output, remove_executor,
	// remove_host, remove_shuffle, remove_app, poll, nodes, fates, clear, locate,
	// remove_outputs, retire, lease, follow, place, add_copies, repairs and purge.
	// Every name is always there.
	Calls map[string]uint64
	// Errors counts the requests that failed, by the kinds that have occurred.
	Errors map[shuffle.Kind]uint64

	Shuffles     int
	Outputs      int   // attempts and copies included
	ShortOutputs int   // that have fewer copies than they should
	Waiting      int   // waits whose answer is being held back
	Following    int   // followers whose answer is being held back
	Bytes        int64 // memory held or set aside for shuffles
	MaxBytes     int64

	Nodes         int // that have joined and are in touch
	DrainingNodes int // among those
	SilentNodes   int
	Leases        int

	Commits uint64 // writes to Options.Dir; concurrent changes share one
	// DiskError is why the last write to Options.Dir failed, or nil if it did not.
	DiskError error
}

type counts struct {
	calls  [len(callNames)]atomic.Uint64
	errors [256]atomic.Uint64
}

const firstKind = wire.KindTrackerRegister

var callNames = [...]string{
	wire.KindTrackerRegister - firstKind:       "register",
	wire.KindTrackerDescribe - firstKind:       "describe",
	wire.KindTrackerShuffles - firstKind:       "shuffles",
	wire.KindTrackerAdd - firstKind:            "add",
	wire.KindTrackerLookup - firstKind:         "lookup",
	wire.KindTrackerMissing - firstKind:        "missing",
	wire.KindTrackerTotals - firstKind:         "totals",
	wire.KindTrackerWait - firstKind:           "wait",
	wire.KindTrackerAddresses - firstKind:      "addresses",
	wire.KindTrackerRemoveOutput - firstKind:   "remove_output",
	wire.KindTrackerRemoveExecutor - firstKind: "remove_executor",
	wire.KindTrackerRemoveHost - firstKind:     "remove_host",
	wire.KindTrackerRemoveShuffle - firstKind:  "remove_shuffle",
	wire.KindTrackerRemoveApp - firstKind:      "remove_app",
	wire.KindTrackerPoll - firstKind:           "poll",
	wire.KindTrackerNodes - firstKind:          "nodes",
	wire.KindTrackerFates - firstKind:          "fates",
	wire.KindTrackerClear - firstKind:          "clear",
	wire.KindTrackerLocate - firstKind:         "locate",
	wire.KindTrackerRemoveOutputs - firstKind:  "remove_outputs",
	wire.KindTrackerRetire - firstKind:         "retire",
	wire.KindTrackerLease - firstKind:          "lease",
	wire.KindTrackerFollow - firstKind:         "follow",
	wire.KindTrackerPlace - firstKind:          "place",
	wire.KindTrackerAddCopies - firstKind:      "add_copies",
	wire.KindTrackerRepairs - firstKind:        "repairs",
	wire.KindTrackerPurge - firstKind:          "purge",
}

// Stats returns the registry's counters. It never waits for the disk.
func (r *Registry) Stats() Stats {
	s := Stats{Calls: map[string]uint64{}, Errors: map[shuffle.Kind]uint64{}, MaxBytes: r.options.MaxBytes}
	for i, name := range callNames {
		s.Calls[name] = r.counts.calls[i].Load()
	}
	for kind := range r.counts.errors {
		if n := r.counts.errors[kind].Load(); n > 0 && kind > 0 {
			s.Errors[shuffle.Kind(kind)] = n
		}
	}
	if r.journal != nil {
		s.Commits, s.DiskError = r.journal.Status()
	}
	s.Nodes, s.DrainingNodes, s.SilentNodes = r.members.count()
	r.mu.RLock()
	defer r.mu.RUnlock()
	s.Shuffles, s.Outputs, s.Bytes = r.state.Held()
	s.Leases, s.ShortOutputs = r.state.Leases(), r.state.Short()
	r.parked.each(func(key waitersKey, calls int) {
		if key.what == completion {
			s.Waiting += calls
		} else {
			s.Following += calls
		}
	})
	return s
}

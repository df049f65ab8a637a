// Package plan decides what a read asks for, from where and when, and in which order
// its consumer gets the answers. It is a state machine: it has no socket, lock or
// clock, and its caller passes the time in.
//
// Every span of a read is in exactly one place, and moves like this:
//
//	            Schedule           Return            NextBlock, NextPiece
//	workQueue ----------> sent Batch ----> ready Batch ----------> consumer
//	    ^                     |                 |
//	    +--- failed, or ------+---- Evict ------+
//	         longer than its hint
//
// Work is scheduled strictly in the order of reading, so what the consumer waits for
// is not behind later blocks that fill the memory. Where wrong hints, retries or
// retained blocks upset that, ready batches are evicted and fetched again later.
//
// A read that follows its maps gets its sources from Add. One that is lost before any of
// it was yielded leaves its place vacant, until Add or Relocate brings another output.
package plan

import (
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Config says what to read, and within which limits.
type Config struct {
	Shuffle    shuffle.ID
	Partitions shuffle.Range
	Sources    []shuffle.Source // in any order; the planner does not change them
	Follow     shuffle.Range    // the maps that Add will bring, in place of Sources
	Spread     bool             // prefer a copy that Seed picks, not the first
	InOrder    bool             // yield by map and partition, not as batches arrive
	Seed       uint64           // picks the address that an unordered read begins with

	Memory      Memory
	BatchBytes  int    // the most in a batch of several blocks; under a piece
	BatchBlocks int    // the most in a batch
	LocalAddr   string // whose outputs are first sought on the local disk; "" for none
	Retry       RetryPolicy
	// CanLocate says that the caller answers TakeLocate with Relocate.
	CanLocate bool
	// OnRetry is told of each retry. If pause is not zero, the whole node waits.
	OnRetry func(node *Node, cause error, pause time.Duration)
}

// A RetryPolicy says how long a node that fails is tried.
type RetryPolicy struct {
	Retries     int // in a row, each after Wait
	Wait        time.Duration
	Redials     int           // in a row, at once, of connections that had worked
	BusyTimeout time.Duration // for which a node may answer nothing but "busy"
}

// Memory grants the bytes for batches, from when they are asked for until the
// consumer is done with them.
type Memory interface {
	// Reserve takes n bytes if it can without waiting. They are needed if the consumer
	// is blocked until it has them, and else for read-ahead.
	Reserve(n int64, needed bool) bool
	// Free gives n bytes back.
	Free(n int64)
}

// Package sluice moves the outputs of map tasks to reducers, fast, and never
// returns a wrong or missing byte in silence.
//
// A [Node] joins the parts: a block store, an engine that serves it, a fetcher,
// and a client of the tracker. One node hosts the tracker, or it runs on its own.
// Each part also works alone; see docs/embedding.md.
package sluice

import "github.com/sluice-shuffle/sluice/shuffle"

// The words that a first program needs. The others, and the errors, are in
// package shuffle.
type (
	// An ID names a shuffle.
	ID = shuffle.ID
	// A Range is the partitions, or maps, from Start up to but not including End.
	Range = shuffle.Range
)

// Partition returns the range that holds partition p alone.
func Partition(p int) Range { return shuffle.Partition(p) }

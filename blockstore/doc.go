// Package blockstore keeps map outputs on local disks, and small ones in memory:
// it writes, commits, finds, lists and removes them.
//
// An output is one data file, in which the blocks lie back to back, and one
// index. It appears whole or not at all, and never changes. But for outputs in
// memory, the directories are the only state, so any number of processes can share them, and one can serve
// what another wrote after that one has gone.
//
// Errors hold a [shuffle.Kind]. The files are described in docs/storage.md.
package blockstore

// Package blockstore keeps map outputs on local disks: it writes, commits,
// finds, lists and removes them.
//
// An output is one data file, in which the blocks lie back to back, and one
// index. It appears whole or not at all, and never changes. The directories are
// the only state, so any number of processes can share them, and one can serve
// what another wrote after that one has gone.
//
// Errors hold a [shuffle.Kind]. The files are described in docs/storage.md.
package blockstore

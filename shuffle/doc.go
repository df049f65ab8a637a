// Package shuffle holds the words that every other Sluice package shares: ids,
// locations, map statuses, errors, keys and the memory budget.
//
// A shuffle moves data from M map tasks to R reduce partitions. Each attempt of
// a map commits one output, a data file with an index. A block is one partition
// of one output, and travels in pieces of at most [PieceSize] bytes.
package shuffle

// PieceSize is the unit in which blocks are checksummed and sent.
const PieceSize = 1 << 20

// Limits that hold in every package and on the wire. Past one, a call fails
// with [ErrLimit].
const (
	MaxAppLen     = 128     // bytes in an app name
	MaxNameLen    = 255     // bytes in an executor id or an address
	MaxMaps       = 1 << 22 // maps in a shuffle
	MaxPartitions = 1 << 20 // partitions in a shuffle
	MaxMetadata   = 1 << 20 // bytes of metadata in an index
	MaxCopies     = 16      // outputs, attempts and copies together, of one map
)

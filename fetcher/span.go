package fetcher

import (
	"cmp"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A span is the unit that is asked for, charged and answered: neighbouring
// blocks of one output, or one piece of a block.
type span struct {
	// The read's alone.
	rank       int   // of its source, in the order of asking
	length     int64 // of its first block: a hint until exact; 0 if not looked at yet
	exact      bool
	cut        bool // Count and Cap are settled
	unwanted   bool // it is out, and will be dropped when it returns
	state      spanState
	charged    int64
	prev, next *span
	heapIndex  int
	copy       int    // the location that it was last sent to
	failed     uint32 // a bit for each location that cannot serve it
	refs       int    // the read's, and the keepers
	keepers    int    // retained blocks

	// The lane's, while the span is out.
	wire.Span
	lane      *lane
	impatient bool // there is another copy to try, so do not wait for this one
	verify    bool // its bytes came wrong once
	busySince time.Time
	answer
}

// An answer is what came back for a span.
type answer struct {
	buf      *bufpool.Buffer
	blocks   []wire.Block
	content  shuffle.ContentID
	left     int64 // the length of the first block left out
	bytes    int   // that came
	finished int   // blocks whose last piece came
	damaged  int   // the position of the block that failed its checksum
	err      error
	moveOn   bool // err is passing; try another copy first
}

type spanState uint8

const (
	idle  spanState = iota // waits for room in the budget
	out                    // with a lane
	ready                  // arrived and checked
)

var spans = sync.Pool{New: func() any { return new(span) }}

func (s *span) free() {
	const keptBlocks = 64
	bufpool.Put(s.buf)
	blocks := s.blocks[:0]
	if cap(blocks) > keptBlocks {
		blocks = nil
	}
	*s = span{}
	s.blocks = blocks
	spans.Put(s)
}

func (s *span) dropBytes() {
	bufpool.Put(s.buf)
	s.buf = nil
}

func (s *span) payload() (n int) {
	for _, block := range s.blocks {
		n += block.PieceLen(s.Piece)
	}
	return n
}

// continues reports whether s is a later piece of the block that first starts.
func (s *span) continues(first *span) bool {
	return s != nil && s.Piece > 0 && s.rank == first.rank && s.Partition == first.Partition
}

// lastPiece reports whether no piece of its first block follows it.
func (s *span) lastPiece() bool { return s.length <= int64(s.Piece+1)*shuffle.PieceSize }

// intact checks the bytes against their checksums.
func (s *span) intact(b []byte) bool {
	for i, block := range s.blocks {
		n := block.PieceLen(s.Piece)
		if n > 0 && shuffle.Checksum(b[:n]) != block.Checksum {
			s.damaged = i
			return false
		}
		b = b[n:]
	}
	return true
}

// A spanHeap yields the idle span that comes first in the read.
type spanHeap []*span

func (h spanHeap) Len() int { return len(h) }

func (h spanHeap) Less(i, j int) bool {
	return cmp.Or(h[i].rank-h[j].rank, h[i].Partition-h[j].Partition, h[i].Piece-h[j].Piece) < 0
}

func (h spanHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *spanHeap) Push(x any) {
	s := x.(*span)
	s.heapIndex, *h = len(*h), append(*h, s)
}

func (h *spanHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	*h = (*h)[:last]
	return s
}

// A queue is spans, first in, first out.
type queue struct {
	items []*span
	head  int
}

func (q *queue) len() int     { return len(q.items) - q.head }
func (q *queue) all() []*span { return q.items[q.head:] }
func (q *queue) pop() *span   { q.head++; return q.items[q.head-1] }

func (q *queue) push(spans ...*span) {
	if q.head > len(q.items)/2 {
		q.items, q.head = q.items[:copy(q.items, q.all())], 0
	}
	q.items = append(q.items, spans...)
}

func (q *queue) pushFront(spans []*span) {
	q.items, q.head = append(spans[:len(spans):len(spans)], q.all()...), 0
}

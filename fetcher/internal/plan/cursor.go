package plan

import (
	"container/heap"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Piece is what the consumer is given: a whole block, or one piece of a long one.
type Piece struct {
	Source    *shuffle.Source
	Content   shuffle.ContentID // as the source gives it or, if that is zero, as answered
	Partition int
	Length    int64 // of the whole block
	Location  *shuffle.Location
	Node      *Node
	Data      []byte // valid until the consumer leaves the piece
}

// A cursor is the consumer's place in a read.
type cursor struct {
	batch *Batch     // that holds the piece in its hands, if any
	long  *longBlock // that it is in the middle of, if any
	piece int        // of long, that it gets next
}

// NextBlock gives the first piece of the next block that is not empty, and reports
// whether one was ready. The block before must have been left.
func (p *Planner) NextBlock(piece *Piece) bool {
	for len(p.next) > 0 {
		b := p.next[0]
		if b.stage != ready {
			return false
		}
		if b.spans[b.span].stale() {
			p.advance(b)
			continue
		}
		if p.config.InOrder {
			if queued := p.work.firstBegun(); queued != nil && queued.before(b.key) || p.work.isBehindGap(b.key) {
				return false
			}
		}
		if long := b.spans[b.span].long; long != nil {
			long.started = true
			p.cursor.long, p.cursor.piece = long, 1
		}
		p.yield(b, piece)
		return true
	}
	return false
}

// NextPiece gives the next piece of the current block, and reports whether it was
// ready. The piece before must have been left.
func (p *Planner) NextPiece(piece *Piece) bool {
	b := p.cursor.long.batches[p.cursor.piece]
	if b == nil || b.stage != ready {
		return false
	}
	p.cursor.piece++
	p.yield(b, piece)
	return true
}

func (p *Planner) yield(b *Batch, piece *Piece) {
	s, a := &b.spans[b.span], &b.answers[b.span]
	block := b.table[int(a.first)+b.block]
	start := int(a.offset) + b.offset
	end := start + block.PieceLen(int(s.piece))
	*piece = Piece{
		Source: s.source.Source, Content: s.source.content, Partition: int(s.partition) + b.block, Length: block.Length,
		Location: &s.source.Locations[s.copy], Node: b.Node, Data: b.buffer.B[start:end:end],
	}
	s.source.yielded = true
	p.cursor.batch = b
	b.block++
	b.offset += end - start
	p.advance(b)
}

// advance moves a ready batch on to its next block, or removes it if it has none.
func (p *Planner) advance(b *Batch) {
	if !b.seek() {
		p.remove(b)
		return
	}
	if p.config.InOrder {
		b.key = b.position()
		heap.Fix(&p.next, b.heapIndex)
	}
}

// LeavePiece says that the consumer is done with the bytes that it was last given.
func (p *Planner) LeavePiece() {
	if b := p.cursor.batch; b != nil {
		p.cursor.batch = nil
		p.freeIfUnused(b)
	}
}

// LeaveBlock is LeavePiece, and also drops the pieces of the block that are to come.
func (p *Planner) LeaveBlock() {
	p.LeavePiece()
	if long := p.cursor.long; long != nil {
		p.cursor.long = nil
		long.left = true
		p.dropPieces(long)
	}
}

// Rewind leaves the current piece of a long block, which NextPiece will then give again.
func (p *Planner) Rewind() {
	p.work.push(p.cursor.batch.spans[0])
	p.cursor.piece--
	p.LeavePiece()
}

// InHand returns the memory that the current piece keeps from being freed: that of
// its whole batch. It is 0 if there is no such piece.
func (p *Planner) InHand() int64 {
	if p.cursor.batch == nil {
		return 0
	}
	return p.cursor.batch.charge
}

// Escape keeps the current piece's bytes valid for as long as anything refers to
// them, without charging for them.
func (p *Planner) Escape() {
	if p.cursor.batch != nil {
		p.cursor.batch.escaped = true
	}
}

// IsRetained reports whether the batch of the current piece is retained already.
func (p *Planner) IsRetained() bool { return p.cursor.batch != nil && p.cursor.batch.retained > 0 }

// Retain keeps the batch of the current piece until Release. It also returns the
// memory that this newly keeps, which is 0 if the batch was retained already.
func (p *Planner) Retain() (b *Batch, bytes int64) {
	b = p.cursor.batch
	if b.retained == 0 {
		bytes = b.charge
	}
	b.retained++
	return b, bytes
}

// Release undoes one Retain, and returns the memory that is no longer retained. It may
// be called after Close.
func (p *Planner) Release(b *Batch) (bytes int64) {
	b.retained--
	if b.retained == 0 {
		bytes = b.charge
	}
	p.freeIfUnused(b)
	return bytes
}

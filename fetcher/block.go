package fetcher

import (
	"context"
	"io"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Block is one partition of one map's output. It streams in checked pieces, so
// that it may be larger than any budget. Next, Read, WriteTo and Bytes all take
// from the same place in it. It is valid until the read advances, unless it is
// retained.
type Block struct {
	read    *Read
	ctx     context.Context // of the call that yielded it, for Read and WriteTo
	id      shuffle.BlockID
	from    *shuffle.Location
	content shuffle.ContentID
	length  int64
	data    []byte // in hand, and not yet taken
	left    int64  // not yet in hand

	whole    int64 // what is charged for a buffer that Bytes made
	retained bool
	span     *span // that a retained block's bytes are in
}

// ID names the block.
func (b *Block) ID() shuffle.BlockID { return b.id }

// Location says which copy the block's latest bytes came from.
func (b *Block) Location() shuffle.Location { return *b.from }

// Content returns the content id of the block's source, which is zero if unknown.
func (b *Block) Content() shuffle.ContentID { return b.content }

// Len returns the length of the whole block.
func (b *Block) Len() int64 { return b.length }

// enterBlock presents the block before r.position.
func (r *Read) enterBlock(ctx context.Context) *Block {
	s, b := r.current, r.block
	*b = Block{read: r, ctx: ctx, content: r.sources[s.rank].Content, length: s.blocks[r.position-1].Length}
	b.id = r.request.Shuffle.Output(s.Map, s.Attempt).Block(s.Partition + r.position - 1)
	b.left = b.length
	s.lane.metrics.Blocks++
	r.enterPiece(b)
	return b
}

func (r *Read) enterPiece(b *Block) {
	s := r.current
	n := s.blocks[r.position-1].PieceLen(s.Piece)
	if s.buf != nil {
		b.data = s.buf.B[r.offset : r.offset+n : r.offset+n]
	}
	b.from = r.location(s)
	r.offset += n
	b.left -= int64(n)
	s.lane.metrics.Bytes += int64(n)
}

// leaveBlock drops what the consumer did not read of the block.
func (r *Read) leaveBlock() {
	for s := r.following; s != nil; {
		next := s.next
		if !next.continues(s) {
			next = nil
		}
		r.drop(s)
		s = next
	}
	r.held -= r.block.whole
	r.freed += r.block.whole
	r.following, r.block.whole, r.block.data, r.block.read = nil, 0, nil, nil
}

var errLeft = shuffle.ErrClosed.Errorf("the block was released; retain it to keep it")

// Next returns the next bytes of the block, at most one piece, or [io.EOF]. They
// are valid until the next call on the block or its read.
func (b *Block) Next(ctx context.Context) ([]byte, error) {
	if err := b.fill(ctx); err != nil {
		return nil, err
	}
	n := min(len(b.data), shuffle.PieceSize)
	data := b.data[:n:n]
	b.data = b.data[n:]
	return data, nil
}

// fill makes sure that there are bytes in hand.
func (b *Block) fill(ctx context.Context) error {
	r := b.read
	switch {
	case r == nil:
		return errLeft
	case len(b.data) > 0:
		return nil
	case b.left == 0:
		return io.EOF
	}
	r.mu.Lock()
	defer r.unlock()
	return r.nextPiece(ctx, b)
}

func (r *Read) nextPiece(ctx context.Context, b *Block) error {
	if r.err != nil {
		return r.err
	}
	r.leaveSpan()
	if err := r.await(ctx, r.following); err != nil {
		return err
	}
	r.position = 1
	r.enterPiece(b)
	return nil
}

// Read implements [io.Reader], under the context of the call that yielded the block.
func (b *Block) Read(p []byte) (int, error) {
	if err := b.fill(b.ctx); err != nil {
		return 0, err
	}
	n := copy(p, b.data)
	b.data = b.data[n:]
	return n, nil
}

// WriteTo implements [io.WriterTo], under the same context as Read.
func (b *Block) WriteTo(w io.Writer) (total int64, err error) {
	for len(b.data) > 0 || b.left > 0 || b.read == nil {
		if err := b.fill(b.ctx); err != nil {
			return total, err
		}
		n, err := w.Write(b.data)
		total, b.data = total+int64(n), b.data[n:]
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// Bytes returns all of the block that was not yet taken, valid for as long as
// the block is. A block of one piece is not copied. A longer one is gathered in
// memory, and fails with [shuffle.ErrLimit] unless the read's budget holds it and
// one more piece; it can then still be streamed.
func (b *Block) Bytes(ctx context.Context) ([]byte, error) {
	if err := b.gather(ctx); err != nil {
		return nil, err
	}
	return b.data, nil
}

// gather brings the rest of the block in hand.
func (b *Block) gather(ctx context.Context) error {
	r := b.read
	if r == nil {
		return errLeft
	}
	if b.left == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.unlock()
	whole := b.data // has the room already, if an earlier call failed halfway
	if size := int64(len(b.data)) + b.left; int64(cap(whole)) < size {
		if err := r.reserve(ctx, b, size); err != nil {
			return err
		}
		whole = append(make([]byte, 0, size), b.data...)
	}
	defer func() { b.data = whole }() // after a failure too, so that no byte is skipped
	for b.left > 0 {
		if err := r.nextPiece(ctx, b); err != nil {
			return err
		}
		whole = append(whole, b.data...)
	}
	r.leaveSpan()
	return nil
}

// reserve charges size bytes for gathering a block, if that leaves room for its
// pieces to arrive in.
func (r *Read) reserve(ctx context.Context, b *Block, size int64) error {
	if size+shuffle.PieceSize > r.limit {
		return shuffle.ErrLimit.Errorf("block %v has %d bytes, too many to hold in a budget of %d; read it in pieces", b.id, size, r.limit)
	}
	r.held, r.freed, b.whole = r.held-b.whole, r.freed+b.whole, 0 // an earlier buffer was read to its end
	need := size
	if r.current == nil { // else the next piece takes the place of this one
		need += shuffle.PieceSize
	}
	for fits := false; !fits; {
		if r.collect(); r.err != nil {
			return r.err
		}
		var err error
		if fits, err = r.makeRoom(need); err == nil && !fits {
			err = r.wait(ctx)
		}
		if err != nil {
			return err
		}
	}
	r.hold(size)
	b.whole, r.gathered = size, max(r.gathered, size)
	return nil
}

// Retain keeps the block, and its share of the budget, until Release, even past
// the end of the read. It gathers a long block as Bytes does.
func (b *Block) Retain(ctx context.Context) error {
	if err := b.gather(ctx); err != nil || b.retained {
		return err
	}
	r := b.read
	r.mu.Lock()
	defer r.unlock()
	if r.err != nil {
		return r.err
	}
	b.retained, r.block = true, new(Block)
	r.kept += b.whole
	if s := r.current; s != nil {
		if b.span, s.refs, s.keepers = s, s.refs+1, s.keepers+1; s.keepers == 1 {
			r.kept += s.charged
		}
	}
	return nil
}

// Release gives a retained block back. Any goroutine may call it, once nothing
// uses the bytes. On another block it does nothing.
func (b *Block) Release() {
	if !b.retained {
		return
	}
	r := b.read
	r.mu.Lock()
	defer r.unlock()
	r.kept, r.held, r.freed = r.kept-b.whole, r.held-b.whole, r.freed+b.whole
	if s := b.span; s != nil {
		if s.keepers--; s.keepers == 0 {
			r.kept -= s.charged
		}
		r.unref(s)
	}
	*b = Block{id: b.id, from: b.from, content: b.content, length: b.length}
	if r.err != nil {
		r.room.close()
	}
	r.inbox.poke()
}

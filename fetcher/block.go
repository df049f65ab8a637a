package fetcher

import (
	"context"
	"io"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Block is one partition of one map's output. It streams in checked pieces, so
// that it may be larger than any budget. Next, Read, WriteTo and Bytes all take
// from the same place in it. It is valid until the read advances, unless it is
// retained.
type Block struct {
	read    *Read           // nil once it is released
	ctx     context.Context // of the call that yielded it, for Read and WriteTo
	id      shuffle.BlockID
	from    *shuffle.Location
	content shuffle.ContentID
	length  int64
	source  *shuffle.Source
	stored  shuffle.ContentID // of the output that the bytes came from, even if content is zero

	data    []byte // what the consumer can take without waiting: the bytes "in hand"
	left    int64  // bytes that are not yet in hand
	skip    int    // bytes of the next piece that were taken before it was given up
	exposed bool   // the consumer has been given a slice of the current piece

	gathered int64 // what is charged for the buffer that holds the pieces together

	// A retained block has its bytes in that buffer, in a copy, or in a batch.
	retained bool
	copy     *bufpool.Buffer
	batch    *plan.Batch
}

// ID names the block.
func (b *Block) ID() shuffle.BlockID { return b.id }

// Location says which copy the block's latest bytes came from.
func (b *Block) Location() shuffle.Location { return *b.from }

// Content returns the content id of the block's source, which is zero if unknown.
func (b *Block) Content() shuffle.ContentID { return b.content }

// Len returns the length of the whole block.
func (b *Block) Len() int64 { return b.length }

// enter makes b the block whose first piece is in Read.piece.
func (b *Block) enter(ctx context.Context, r *Read) {
	p := &r.piece
	b.read, b.ctx = r, ctx
	b.id = r.shuffle.Output(p.Source.Map, p.Source.Attempt).Block(p.Partition)
	b.content, b.length, b.left = p.Source.Content, p.Length, p.Length
	b.source, b.stored = p.Source, p.Content
	b.enterPiece().Blocks++
}

// enterPiece takes the read's current piece in hand. It returns the metrics of the
// address that it came from.
func (b *Block) enterPiece() *AddressMetrics {
	r := b.read
	b.data, b.from = r.piece.Data[b.skip:], r.piece.Location
	b.left -= int64(len(b.data))
	m := &r.suppliers.of(r.piece.Node).metrics
	m.Bytes += int64(len(b.data))
	m.FetchWait += r.unattributedWait
	r.unattributedWait = 0
	b.skip, b.exposed = 0, false
	return m
}

// leave releases the block, and drops what the consumer did not read of it.
func (b *Block) leave(r *Read) {
	r.planner.LeaveBlock()
	if b.gathered > 0 {
		r.account.Free(b.gathered)
		r.account.headroom = max(r.account.headroom, b.gathered)
		r.planner.MarkDue()
	}
	b.read, b.data, b.skip, b.gathered = nil, nil, 0, 0
}

var errReleased = shuffle.ErrClosed.Errorf("the block was released; retain it to keep it")

// Next returns the next bytes of the block, at most one piece, or [io.EOF]. They
// are valid until the next call on the block or its read.
func (b *Block) Next(ctx context.Context) ([]byte, error) {
	if err := b.fill(ctx); err != nil {
		return nil, err
	}
	n := min(len(b.data), shuffle.PieceSize)
	data := b.data[:n:n]
	b.data = b.data[n:]
	b.exposed = true
	return data, nil
}

// fill makes sure that there are bytes in hand.
func (b *Block) fill(ctx context.Context) error {
	r := b.read
	switch {
	case r == nil:
		return errReleased
	case len(b.data) > 0:
		return nil
	case b.left == 0:
		return io.EOF
	}
	r.mu.Lock()
	defer r.unlock()
	return b.nextPiece(ctx)
}

func (b *Block) nextPiece(ctx context.Context) error {
	r := b.read
	if r.err != nil {
		return r.err
	}
	r.planner.LeavePiece()
	if err := r.await(ctx, (*plan.Planner).NextPiece); err != nil {
		return err
	}
	b.enterPiece()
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
		total += int64(n)
		b.data = b.data[n:]
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// Bytes returns all of the block that was not yet taken, valid for as long as
// the block is. A block of one piece is not copied. A longer one is gathered in
// memory, and fails with [shuffle.ErrLimit] unless the read's budget holds it and
// one more piece; it can then still be streamed. If others have that much of a shared
// Budget, it waits for them, for at most the fetcher's Timeout.
func (b *Block) Bytes(ctx context.Context) ([]byte, error) {
	if err := b.gather(ctx); err != nil {
		return nil, err
	}
	if !b.retained { // Several goroutines may be reading a retained block.
		b.exposed = true
	}
	return b.data, nil
}

package blockstore

import (
	"cmp"
	"context"
	"math/bits"

	"github.com/sluice-shuffle/sluice/internal/budget"
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	defaultWriterBytes = 32 << 20
	minWriterBytes     = 4 << 10
	maxWriterBytes     = 2 << 30 // an arena's addresses have 32 bits
	firstOutBuffer     = 16 << 10
	maxOutBuffer       = 256 << 10
	basePages          = 4 // the pages that a writer can always count on
)

// A memory is one writer's share of a budget: a buffer for writing files and,
// unless the writer is in order, pages to gather blocks in.
type memory struct {
	budget   shuffle.Budget  // nil for none
	out      *bufpool.Buffer // see buffer
	outSize  int
	pageSize int // a power of two
	maxPages int
	pages    []*bufpool.Buffer
	base     int64 // bytes taken at the start: out and basePages
}

func acquire(ctx context.Context, opts WriterOptions) (memory, error) {
	limit := min(cmp.Or(opts.MaxBytes, defaultWriterBytes), maxWriterBytes)
	if opts.Budget != nil {
		limit = min(limit, opts.Budget.Limit())
	}
	if limit < minWriterBytes {
		return memory{}, shuffle.ErrLimit.Errorf("a writer needs at least %d bytes of memory, and is allowed %d", minWriterBytes, limit)
	}
	outSize := min(1<<(bits.Len64(uint64(limit/4))-1), maxOutBuffer)
	m := memory{budget: opts.Budget, outSize: outSize, pageSize: outSize / basePages, base: int64(outSize)}
	if !opts.InOrder {
		m.base += int64(basePages * m.pageSize)
		m.maxPages = int((limit - int64(outSize)) / int64(m.pageSize))
	}
	if m.budget != nil {
		if err := budget.Acquire(ctx, m.budget, m.base); err != nil {
			return memory{}, err
		}
	}
	return m, nil
}

// buffer returns the buffer for writing files, with the given bytes of it still at its
// start. It is small for as long as the n bytes that are to follow them fit.
func (m *memory) buffer(kept []byte, n int) []byte {
	size := min(firstOutBuffer, m.outSize)
	if len(kept)+n > size {
		size = m.outSize
	}
	if m.out == nil || len(m.out.B) < size {
		larger := bufpool.Get(size)
		copy(larger.B, kept)
		bufpool.Put(m.out)
		m.out = larger
	}
	return m.out.B[:len(kept)]
}

// grow returns one more page, or nil if the limit or the budget allows none.
func (m *memory) grow() []byte {
	n := len(m.pages)
	if n == m.maxPages || n >= basePages && m.budget != nil && !budget.TryGrow(m.budget, int64(m.pageSize)) {
		return nil
	}
	m.pages = append(m.pages, bufpool.Get(m.pageSize))
	return m.pages[n].B
}

// shrink gives back all pages, so that other users of the budget get a turn.
func (m *memory) shrink() {
	if extra := len(m.pages) - basePages; extra > 0 && m.budget != nil {
		m.budget.Release(int64(extra) * int64(m.pageSize))
	}
	for _, page := range m.pages {
		bufpool.Put(page)
	}
	clear(m.pages)
	m.pages = m.pages[:0]
}

func (m *memory) release() {
	m.shrink()
	bufpool.Put(m.out)
	if m.budget != nil {
		m.budget.Release(m.base)
	}
	*m = memory{}
}

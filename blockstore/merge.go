package blockstore

import (
	"container/heap"
	"context"
	"encoding/binary"
	"hash/crc32"

	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	minRunBuffer = 4 << 10 // below this, another pass costs less than the small reads
	maxFanIn     = 1024
)

// runBuffers returns a read buffer for each of the runs, or for as many as
// memory allows, but at least basePages.
func runBuffers(mem *memory, runs int) (buffers [][]byte) {
	runs = min(runs, maxFanIn)
	for len(mem.pages) < runs {
		if mem.grow() == nil {
			break
		}
	}
	size := mem.pageSize
	for size > minRunBuffer && len(mem.pages)*(mem.pageSize/size) < runs {
		size /= 2
	}
	for _, page := range mem.pages {
		for b := page.B; len(b) > 0 && len(buffers) < runs; b = b[size:] {
			buffers = append(buffers, b[:size])
		}
	}
	return buffers
}

// merge copies runs to a sink in partition order, and within one partition in
// the order of the runs. It needs a buffer for each.
func (s *spill) merge(ctx context.Context, runs []run, buffers [][]byte, partitions int, to sink) error {
	queue := make(cursors, 0, len(runs))
	for i, r := range runs {
		c := &cursor{spill: s, run: r, offset: r.start, space: buffers[i]}
		if more, err := c.advance(ctx, partitions); err != nil {
			return err
		} else if more {
			queue = append(queue, c)
		}
	}
	heap.Init(&queue)
	for len(queue) > 0 {
		c := queue[0]
		if err := c.copySection(ctx, to); err != nil {
			return err
		}
		if more, err := c.advance(ctx, partitions); err != nil {
			return err
		} else if more {
			heap.Fix(&queue, 0)
		} else {
			heap.Pop(&queue)
		}
	}
	return nil
}

// A cursor reads one run. The index's checksums are taken from what it reads, so
// it must itself notice if the disk has changed a byte.
type cursor struct {
	partition int // of the current section
	run       run
	length    int64 // of the current section
	spill     *spill
	offset    int64  // of the first byte not yet read
	sum       uint32 // of the bytes read
	space     []byte
	unread    []byte // within space
}

func (c *cursor) damaged() error {
	return shuffle.ErrCorrupt.Errorf("spill file %q did not read back as it was written", c.spill.file.file.OS.Name())
}

// need reads on until n bytes are at hand.
func (c *cursor) need(ctx context.Context, n int) error {
	if len(c.unread) >= n {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	kept := copy(c.space, c.unread)
	c.unread = c.space[:min(int64(len(c.space)), int64(kept)+c.run.end-c.offset)]
	if len(c.unread) < n {
		return c.damaged()
	}
	fresh := c.unread[kept:]
	if _, err := c.spill.file.file.ReadAt(fresh, c.offset); err != nil {
		return c.spill.file.blame(err)
	}
	c.offset, c.sum = c.offset+int64(len(fresh)), crc32.Update(c.sum, c.spill.table, fresh)
	return nil
}

// advance moves to the next section, if there is one.
func (c *cursor) advance(ctx context.Context, partitions int) (more bool, err error) {
	if len(c.unread) == 0 && c.offset == c.run.end {
		if c.sum != c.run.sum {
			return false, c.damaged()
		}
		return false, nil
	}
	if err := c.need(ctx, sectionHeader); err != nil {
		return false, err
	}
	p := binary.LittleEndian.Uint32(c.unread)
	if p >= uint32(partitions) || int(p) < c.partition {
		return false, c.damaged()
	}
	c.partition, c.length = int(p), int64(binary.LittleEndian.Uint32(c.unread[4:]))
	c.unread = c.unread[sectionHeader:]
	return true, nil
}

func (c *cursor) copySection(ctx context.Context, to sink) error {
	err := to.begin(c.partition, c.length)
	for left := c.length; left > 0 && err == nil; {
		if err = c.need(ctx, 1); err == nil {
			n := min(left, int64(len(c.unread)))
			err = to.write(c.unread[:n])
			c.unread, left = c.unread[n:], left-n
		}
	}
	return err
}

// cursors is a heap of the runs that have sections left.
type cursors []*cursor

func (h cursors) Len() int      { return len(h) }
func (h cursors) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)   { *h = append(*h, c.(*cursor)) }

func (h cursors) Less(i, j int) bool {
	a, b := h[i], h[j]
	return a.partition < b.partition || a.partition == b.partition && a.run.start < b.run.start
}

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

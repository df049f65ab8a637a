package loadgen

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// A window bounds what is in flight from one of Spark's servers. Spark's protocol
// never splits a block, so one that is larger than the bound travels alone.
type window struct {
	maxBytes, maxBlocks     int64
	bytes, blocks, requests *semaphore.Weighted

	mu             sync.Mutex
	turns          int
	inFlight, peak int64 // bytes
}

func newWindow(bytes, blocks, requests int64) *window {
	return &window{
		maxBytes: bytes, maxBlocks: blocks,
		bytes: semaphore.NewWeighted(bytes), blocks: semaphore.NewWeighted(blocks), requests: semaphore.NewWeighted(requests),
	}
}

// batch returns how many blocks of a size to ask for at once: as in Spark, a
// fifth of the bound.
func (w *window) batch(size int64) int {
	const mostInOneFrame = 10_000
	return int(max(1, min(w.maxBytes/5/size, w.maxBlocks, mostInOneFrame)))
}

// do calls fetch, with a number that counts the calls, once there is room.
func (w *window) do(ctx context.Context, blocks, size int64, fetch func(turn int) error) error {
	for _, need := range [...]struct {
		room *semaphore.Weighted
		n    int64
	}{{w.requests, 1}, {w.blocks, blocks}, {w.bytes, min(blocks*size, w.maxBytes)}} {
		if err := need.room.Acquire(ctx, need.n); err != nil {
			return err
		}
		defer need.room.Release(need.n)
	}
	w.mu.Lock()
	w.turns, w.inFlight = w.turns+1, w.inFlight+blocks*size
	w.peak = max(w.peak, w.inFlight)
	turn := w.turns
	w.mu.Unlock()

	err := fetch(turn)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.inFlight -= blocks * size
	return err
}

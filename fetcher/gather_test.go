package fetcher_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// halfArrived returns a block of three pieces, whose later ones are held back
// until resume is called, and a context that has ended.
func halfArrived(c *cluster, options fetcher.ReadOptions, timeout time.Duration) (_ *fetcher.Block, ended context.Context, resume func()) {
	gate, resume := context.WithCancel(c.ctx)
	c.add(1, 3*piece)
	_, addr := c.serveTapped(func(b []byte) bool {
		if !bytes.HasPrefix(c.outputs[0].Blocks[0], b) {
			<-gate.Done()
		}
		return false
	})
	c.t.Cleanup(resume)
	request := c.request(addr)
	request.ReadOptions, request.Sources[0].Sizes = options, nil // so that the first piece is asked for alone
	block, err := c.start(c.fetcher(fetcher.Options{Timeout: timeout, ConnectionsPerAddress: 1}), request).Next(c.ctx)
	must(c.t, err)
	ended, cancel := context.WithCancel(c.ctx)
	cancel()
	return block, ended, resume
}

func TestBytesCanBeRepeatedInTheSameRoom(t *testing.T) {
	c := newCluster(t)
	block, ended, resume := halfArrived(c, fetcher.ReadOptions{MaxBytes: 6 * piece}, 0)
	for range 3 {
		if _, err := block.Bytes(ended); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	}
	resume()
	if got, err := block.Bytes(c.ctx); err != nil || !bytes.Equal(got, c.outputs[0].Blocks[0]) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

// A contested budget has a rival, who takes all that is given back.
type contested struct{ shuffle.Budget }

func (contested) Release(int64) {}

func TestGatheringKeepsRoomForTheNextPiece(t *testing.T) {
	c := newCluster(t).add(1, 3*piece)
	request := c.request(c.serve())
	request.Budget = contested{shuffle.NewBudget(4*piece + piece/2)}
	request.Sources[0].Sizes[0] = shuffle.SizeOf(piece + 1)
	block, err := c.start(c.fetcher(fetcher.Options{Timeout: time.Second}), request).Next(c.ctx)
	must(t, err)
	got, err := block.Bytes(c.ctx)
	if errors.Is(err, shuffle.ErrLimit) {
		got, err = io.ReadAll(block)
	}
	if err != nil || !bytes.Equal(got, c.outputs[0].Blocks[0]) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestABlockThatFindsNoRoomBetweenPiecesCanStillBeStreamed(t *testing.T) {
	c, budget := newCluster(t), shuffle.NewBudget(3*piece)
	must(t, budget.Acquire(c.ctx, piece))
	block, ended, resume := halfArrived(c, fetcher.ReadOptions{Budget: budget}, time.Second)
	_, err := block.Next(c.ctx)
	must(t, err)
	if _, err := block.Next(ended); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	resume()
	if _, err := block.Bytes(c.ctx); !errors.Is(err, shuffle.ErrLimit) {
		t.Fatalf("got %v", err)
	}
	if got, err := io.ReadAll(block); err != nil || !bytes.Equal(got, c.outputs[0].Blocks[0][piece:]) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestAppendingToAPieceLeavesTheNextAlone(t *testing.T) {
	c := newCluster(t).add(1, 2*piece)
	block, err := c.start(c.fetcher(fetcher.Options{}), c.request(c.serve())).Next(c.ctx)
	must(t, err)
	must(t, block.Retain(c.ctx))
	defer block.Release()
	first, err := block.Next(c.ctx)
	must(t, err)
	_ = append(first, "a trailer"...)
	if got, err := io.ReadAll(block); err != nil || !bytes.Equal(got, c.outputs[0].Blocks[0][piece:]) {
		t.Errorf("the second piece changed: %v", err)
	}
}

func TestGatheringDoesNotFetchEverythingTwice(t *testing.T) {
	const maps, size, room = 24, 2 * piece, 8 * piece
	c := newCluster(t).add(maps, size)
	f, request := c.fetcher(fetcher.Options{}), c.request(c.serve())
	request.MaxBytes = room
	for block, err := range c.start(f, request).All(c.ctx) {
		must(t, err)
		_, err = block.Bytes(c.ctx)
		must(t, err)
	}
	if got := f.Stats().RemoteBytes; got > maps*size+2*room {
		t.Errorf("%d bytes were fetched for %d", got, maps*size)
	}
}

package fetcher

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Stream is the blocks of one map, back to back in the order of their
// partitions. Different streams may be read on different goroutines.
type Stream struct {
	Map int
	// Attempt can change until the first Read has returned, if there is a Locator.
	Attempt int64

	merge *Merge
	ctx   context.Context
	err   error

	read    *Read // if it streams from its node
	block   *Block
	spooled spooled // if it does not
}

// Read implements [io.Reader]. Any error but io.EOF ends the whole Merge.
func (s *Stream) Read(p []byte) (n int, err error) {
	for n == 0 && s.err == nil && len(p) > 0 {
		n, err = s.next(p)
		if err != nil {
			s.err = s.merge.ended(err)
		}
	}
	return n, s.err
}

func (s *Stream) next(p []byte) (n int, err error) {
	if s.read == nil {
		return s.merge.spool.read(&s.spooled, p)
	}
	if s.block == nil {
		s.block, err = s.read.Next(s.ctx)
		if errors.Is(err, io.EOF) {
			// A standby attempt that is empty has no block to name it.
			if attempt := s.read.Attempts()[s.Map]; attempt != s.Attempt {
				s.Attempt = attempt
			}
		}
		if err != nil {
			return 0, err
		}
		if attempt := s.block.ID().Attempt; attempt != s.Attempt {
			s.Attempt = attempt
		}
	}
	n, err = s.block.Read(p)
	if errors.Is(err, io.EOF) {
		s.block, err = nil, nil
	}
	return n, err
}

// mergeLosses reports the lost copies of a merge whose streams have a read each. A read
// knows only its own map, but an address that is out of reach has lost all of its maps.
type mergeLosses struct {
	request *Request

	mu       sync.Mutex
	reported map[lostCopy]bool
}

type lostCopy struct {
	mapIndex int
	attempt  int64
	addr     string
}

// report is the OnLostAll of each read.
func (l *mergeLosses) report(losses []*shuffle.BlockError) {
	if first := losses[0]; errors.Is(first, shuffle.ErrUnavailable) {
		for _, s := range l.request.Sources {
			for _, location := range s.Locations {
				if location.Addr == first.Location.Addr {
					block := l.request.Shuffle.Output(s.Map, s.Attempt).Block(l.request.Partitions.Start)
					losses = append(losses, &shuffle.BlockError{Block: block, Location: location, Content: s.Content, Err: first.Err})
				}
			}
		}
	}
	l.mu.Lock()
	if l.reported == nil {
		l.reported = map[lostCopy]bool{}
	}
	losses = slices.DeleteFunc(losses, func(loss *shuffle.BlockError) bool {
		key := lostCopy{loss.Block.Map, loss.Block.Attempt, loss.Location.Addr}
		known := l.reported[key]
		l.reported[key] = true
		return known
	})
	l.mu.Unlock()
	l.request.reportLost(losses)
}

// widen has the error of one stream name every map that has no copy left but at the
// same address.
func (l *mergeLosses) widen(err error) error {
	failure, ok := errors.AsType[*shuffle.BlockError](err)
	if !ok {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	maps := []int{failure.Block.Map}
	for _, s := range l.request.Sources {
		hasCopy := slices.ContainsFunc(s.Locations, func(at shuffle.Location) bool { return !l.reported[lostCopy{s.Map, s.Attempt, at.Addr}] })
		if s.Map != failure.Block.Map && !hasCopy && l.reported[lostCopy{s.Map, s.Attempt, failure.Location.Addr}] {
			maps = append(maps, s.Map)
		}
	}
	return failure.WithMaps(maps)
}

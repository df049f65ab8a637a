package sluicetest_test

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/sluicetest"
	"github.com/sluice-shuffle/sluice/tracker"
)

func takeUploads(o *sluice.Options) { o.Uploads = true }

// follow starts a following read of the whole shuffle. It tells of each block on the
// first channel, and of its end on the second.
func (s *scene) follow(node int) (<-chan int, <-chan error) {
	read, err := s.Node(node).Read(s.ctx, id, sluice.Range{End: partitions}, sluice.ReadOptions{Follow: true, ReportLost: true})
	s.must(err)
	blocks := make(chan int, maps*partitions)
	return blocks, background(func() error {
		defer close(blocks)
		return verify(s.ctx, read, func(n int) { blocks <- n })
	})
}

func awaitBlocks(blocks <-chan int, count int) {
	for n := range blocks {
		if n == count {
			return
		}
	}
}

func TestAFollowingReadOutlastsALostNodeAndATrackerRestart(t *testing.T) {
	inBothModes(t, nil, func(s *scene) {
		s.write(1, mapsOf(1), 0, sluice.WriteOptions{})
		s.Wipe(1)
		blocks, done := s.follow(0)
		s.write(2, mapsOf(2), 0, sluice.WriteOptions{})
		awaitBlocks(blocks, len(mapsOf(2))*partitions)

		_, err := s.Node(0).Tracker().RemoveExecutor(s.ctx, id.App, s.Node(1).Location().Executor)
		s.must(err)
		s.Restart(sluicetest.Tracker)
		if s.bubble {
			time.Sleep(10 * time.Minute)
		}
		s.write(2, mapsOf(1), 1, sluice.WriteOptions{})
		s.write(0, mapsOf(0), 0, sluice.WriteOptions{})
		s.must(<-done)
	})
}

func TestCopiesOutliveOneNodeAndThenAnother(t *testing.T) {
	inBothModes(t, takeUploads, func(s *scene) {
		s.writeAll(sluice.WriteOptions{Copies: 2})
		s.Wipe(1)
		began := time.Now()
		s.must(s.read(0, sluice.ReadOptions{}))
		if took := time.Since(began); s.bubble && took > time.Second {
			s.t.Errorf("the read waited for %v", took)
		}

		if !s.bubble { // in a bubble, the tracker is left to notice the silence
			_, err := s.Node(0).Tracker().RemoveHost(s.ctx, "", s.Node(1).Addr())
			s.must(err)
		}
		s.awaitCopiesOn(0)
		s.Wipe(2)
		s.must(s.read(0, sluice.ReadOptions{}))
	})
}

// awaitCopiesOn polls until a node holds every map.
func (s *scene) awaitCopiesOn(node int) {
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		found, err := s.Node(node).Tracker().Lookup(s.ctx, tracker.Query{Shuffle: id, Partitions: sluice.Partition(0)})
		s.must(err)
		held := 0
		for _, source := range found.Sources {
			if slices.Contains(source.Locations, s.Node(node).Location()) {
				held++
			}
		}
		if held == maps {
			return
		}
	}
	s.t.Fatal("the copies were not repaired")
}

func TestEveryNodeIsDrainedAndReplacedInTurn(t *testing.T) {
	inBothModes(t, takeUploads, func(s *scene) {
		s.writeAll(sluice.WriteOptions{})
		for node := range 3 {
			reading := background(func() error { return s.read(sluicetest.Tracker, sluice.ReadOptions{}) })
			s.must(s.Node(node).Drain(s.ctx, sluice.DrainOptions{}))
			s.Wipe(node)
			s.Restart(node)
			s.must(<-reading)
		}
		s.must(s.read(0, sluice.ReadOptions{}))
	})
}

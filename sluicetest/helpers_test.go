package sluicetest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/sluicetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const maps, partitions = 60, 3

var id = sluice.ID{App: "test"}

// A scene is a cluster of three nodes, with one shuffle registered.
type scene struct {
	*sluicetest.Cluster
	t      *testing.T
	ctx    context.Context
	bubble bool
}

// inBothModes plays a scene in real time, and then in a bubble. Only real time shortens
// the pause between retries.
func inBothModes(t *testing.T, configure func(*sluice.Options), play func(*scene)) {
	run := func(t *testing.T, bubble bool) {
		cluster := sluicetest.Start(t, sluicetest.Options{Node: func(_ int, o *sluice.Options) {
			if !bubble {
				o.RetryWait = 20 * time.Millisecond
			}
			if configure != nil {
				configure(o)
			}
		}})
		s := &scene{cluster, t, t.Context(), bubble}
		s.must(s.Node(sluicetest.Tracker).Register(s.ctx, id, maps, partitions))
		play(s)
	}
	t.Run("real", func(t *testing.T) { run(t, false) })
	t.Run("synctest", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { run(t, true) }) })
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// content is what a block holds. A few blocks are larger than a connection's buffer
// and than a piece.
func content(m, p int) []byte {
	b := make([]byte, 100+m*37+p)
	if m == 31 {
		b = make([]byte, 1200<<10)
	}
	_, _ = rand.NewChaCha8([32]byte{byte(m), byte(p)}).Read(b)
	return b
}

// mapsOf lists the maps that writeAll runs on a node.
func mapsOf(node int) (list []int) {
	for m := node; m < maps; m += 3 {
		list = append(list, m)
	}
	return list
}

func (s *scene) writeAll(options sluice.WriteOptions) {
	s.t.Helper()
	for node := range 3 {
		s.write(node, mapsOf(node), 0, options)
	}
}

func (s *scene) write(node int, list []int, attempt int64, options sluice.WriteOptions) {
	s.t.Helper()
	for _, m := range list {
		w, err := s.Node(node).Create(s.ctx, id.Output(m, attempt), options)
		s.must(err)
		for p := range partitions {
			s.must(w.Append(p, content(m, p)))
		}
		_, err = w.Commit(s.ctx)
		s.must(err)
	}
}

// read reads the whole shuffle on a node, and fails unless it gets each block once.
func (s *scene) read(node int, options sluice.ReadOptions) error {
	read, err := s.Node(node).Read(s.ctx, id, sluice.Range{End: partitions}, options)
	if err != nil {
		return err
	}
	return verify(s.ctx, read, func(int) {})
}

// verify consumes a read of the whole shuffle, and tells progress of each block.
func verify(ctx context.Context, read *fetcher.Read, progress func(blocks int)) error {
	seen := map[[2]int]bool{}
	for block, err := range read.All(ctx) {
		if err != nil {
			return err
		}
		got, err := io.ReadAll(block)
		if err != nil {
			return err
		}
		m, p := block.ID().Map, block.ID().Partition
		if seen[[2]int{m, p}] || !bytes.Equal(got, content(m, p)) {
			return fmt.Errorf("block %v is wrong, or came twice", block.ID())
		}
		seen[[2]int{m, p}] = true
		progress(len(seen))
	}
	if len(seen) != maps*partitions {
		return fmt.Errorf("the read ended after %d blocks", len(seen))
	}
	return nil
}

// wantLost checks that a read failed for the loss of exactly one node's maps.
func (s *scene) wantLost(err error, node int, unreachable bool) {
	s.t.Helper()
	lost, ok := errors.AsType[*shuffle.BlockError](err)
	if !ok || !errors.Is(err, shuffle.ErrLost) || errors.Is(err, shuffle.ErrUnavailable) != unreachable {
		s.t.Fatalf("the read ended with %v", err)
	}
	if lost.Location != s.Node(node).Location() || !slices.Equal(lost.Maps(), mapsOf(node)) {
		s.t.Fatalf("maps %v are lost at %v", lost.Maps(), lost.Location)
	}
}

func (s *scene) missing() []int {
	s.t.Helper()
	missing, err := s.Node(sluicetest.Tracker).Tracker().Missing(s.ctx, id)
	s.must(err)
	return missing
}

// background runs f on a goroutine, and returns a channel that brings its result.
func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

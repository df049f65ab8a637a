package sluicetest_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/sluicetest"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestAKilledNodeComesBackWithItsFiles(t *testing.T) {
	inBothModes(t, nil, func(s *scene) {
		s.writeAll(sluice.WriteOptions{})
		s.must(s.read(0, sluice.ReadOptions{}))
		s.Kill(1)
		began := time.Now()
		s.wantLost(s.read(0, sluice.ReadOptions{}), 1, true)
		if took := time.Since(began); s.bubble && (took < 15*time.Second || took > 20*time.Second) {
			s.t.Errorf("three retries, 5 s apart, took %v", took)
		}
		s.Restart(1)
		s.must(s.read(0, sluice.ReadOptions{}))
		s.must(s.read(1, sluice.ReadOptions{}))
	})
}

func TestAReadGoesOnThroughRestarts(t *testing.T) {
	patient := func(o *sluice.Options) { o.Retries = 1000 }
	inBothModes(t, patient, func(s *scene) {
		s.writeAll(sluice.WriteOptions{})
		read, err := s.Node(0).Read(s.ctx, id, sluice.Range{End: partitions}, sluice.ReadOptions{InOrder: true, MaxBytes: 1 << 20})
		s.must(err)
		s.must(verify(s.ctx, read, func(blocks int) {
			if blocks%47 == 0 {
				s.Restart(1)
				s.Restart(2)
			}
		}))
	})
}

func TestAWipedNodesMapsRunAgain(t *testing.T) {
	inBothModes(t, nil, func(s *scene) {
		s.writeAll(sluice.WriteOptions{})
		s.Wipe(2)
		s.wantLost(s.read(0, sluice.ReadOptions{}), 2, true)
		s.Restart(2)
		s.wantLost(s.read(0, sluice.ReadOptions{ReportLost: true}), 2, false)
		if missing := s.missing(); !slices.Equal(missing, mapsOf(2)) {
			s.t.Fatalf("maps %v are missing", missing)
		}
		s.write(2, mapsOf(2), 1, sluice.WriteOptions{})
		s.must(s.read(0, sluice.ReadOptions{}))
	})
}

func TestASilentNodeIsNoticedOnlyByTimeouts(t *testing.T) {
	inBothModes(t, nil, func(s *scene) {
		s.writeAll(sluice.WriteOptions{})
		s.must(s.read(0, sluice.ReadOptions{}))
		s.Silence(1)

		short, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
		defer cancel()
		if _, err := s.Node(1).Tracker().Missing(short, id); !errors.Is(err, context.DeadlineExceeded) {
			s.t.Fatalf("the silent node's call to the tracker ended with %v", err)
		}
		if s.bubble {
			began := time.Now()
			s.wantLost(s.read(0, sluice.ReadOptions{}), 1, true)
			if took := time.Since(began); took < 30*time.Second {
				s.t.Errorf("the read gave up after %v", took)
			}
			time.Sleep(5 * time.Minute)
			if state := s.state(1); state != tracker.NodeSilent {
				s.t.Errorf("the silent node is %s", state)
			}
		}

		done := background(func() error { return s.read(2, sluice.ReadOptions{}) })
		select {
		case err := <-done:
			s.t.Fatalf("a read of the silent node's maps ended with %v", err)
		case <-time.After(100 * time.Millisecond):
		}
		s.Hear(1)
		s.must(<-done)
		s.must(s.read(1, sluice.ReadOptions{}))
		if s.bubble {
			time.Sleep(time.Minute)
		}
		if state := s.state(1); state != tracker.NodeUp {
			s.t.Errorf("the node that is heard again is %s", state)
		}
	})
}

func (s *scene) state(node int) tracker.NodeState {
	for _, info := range s.Node(sluicetest.Tracker).Registry().Nodes() {
		if info.Location == s.Node(node).Location() {
			return info.State
		}
	}
	return "unknown"
}

func TestAReadStopsWaitingForASilentNodeThatIsDeclaredLost(t *testing.T) {
	patient := func(o *sluice.Options) { o.Fetcher.Timeout = 24 * time.Hour }
	inBothModes(t, patient, func(s *scene) {
		s.writeAll(sluice.WriteOptions{})
		s.write(2, mapsOf(1), 1, sluice.WriteOptions{}) // standbys
		s.Silence(1)
		s.Kill(1)
		read, err := s.Node(0).Read(s.ctx, id, sluice.Range{End: partitions}, sluice.ReadOptions{})
		s.must(err)
		began := time.Now()
		_, err = s.Node(sluicetest.Tracker).Tracker().RemoveExecutor(s.ctx, id.App, s.Node(1).Location().Executor)
		s.must(err)
		s.must(verify(s.ctx, read, func(int) {}))
		if took := time.Since(began); s.bubble && took > 5*time.Second {
			s.t.Errorf("the read waited for %v", took)
		}
	})
}

func TestTheTrackerKeepsItsStateUntilItIsWiped(t *testing.T) {
	inBothModes(t, nil, func(s *scene) {
		s.writeAll(sluice.WriteOptions{})
		s.Kill(sluicetest.Tracker)
		if err := s.read(0, sluice.ReadOptions{}); !errors.Is(err, shuffle.ErrUnavailable) {
			s.t.Fatalf("with no tracker, the read ended with %v", err)
		}
		s.Restart(sluicetest.Tracker)
		s.must(s.read(0, sluice.ReadOptions{}))

		s.Wipe(sluicetest.Tracker)
		s.Restart(sluicetest.Tracker)
		if err := s.read(0, sluice.ReadOptions{}); !errors.Is(err, shuffle.ErrNotRegistered) {
			s.t.Fatalf("with a wiped tracker, the read ended with %v", err)
		}
		// Announce finds every map only if Restart has waited for the nodes to join.
		driver := s.Node(sluicetest.Tracker)
		s.must(driver.Register(s.ctx, id, maps, partitions))
		_, err := driver.Announce(s.ctx, id, nil)
		s.must(err)
		s.must(s.read(0, sluice.ReadOptions{}))
	})
}

func TestOutputsInMemoryDoNotSurviveAKill(t *testing.T) {
	for name, configure := range map[string]func(*sluice.Options){
		"no Dirs":   func(o *sluice.Options) { o.Dirs = nil },
		"with Dirs": func(o *sluice.Options) { o.MemoryBytes = 256 << 20 },
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, configure, func(s *scene) {
				s.writeAll(sluice.WriteOptions{})
				s.must(s.read(0, sluice.ReadOptions{}))
				s.Restart(2)
				s.wantLost(s.read(0, sluice.ReadOptions{}), 2, false)
			})
		})
	}
}

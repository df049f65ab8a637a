package spark

import (
	"context"
	"time"
)

// SweepAfter sweeps as if this much time had passed.
func (s *Store) SweepAfter(d time.Duration) error {
	return s.sweep(context.Background(), time.Now().Add(d))
}

// Idle has every executor look unused for this long.
func (s *Store) Idle(d time.Duration) {
	for _, e := range s.executors {
		e.used.Add(-int64(d))
	}
}

// Hang has the disk of a root stop answering, until release is closed.
func (s *Store) Hang(path string, release <-chan struct{}) error {
	_, err := probe(s.rootOf(path), func() (struct{}, error) { return <-release, nil })
	return err
}

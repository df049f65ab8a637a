package spark

import (
	"context"
	"time"
)

// SweepAfter sweeps as if this much time had passed.
func (s *Store) SweepAfter(d time.Duration) error {
	return s.sweep(context.Background(), time.Now().Add(d))
}

// Hang has the disk of a root stop answering, until release is closed.
func (s *Store) Hang(path string, release <-chan struct{}) error {
	_, err := probe(s.rootOf(path), func() (struct{}, error) { return <-release, nil })
	return err
}

package records

import (
	"context"
	"errors"
	"iter"
)

// A Stream calls yield for each of its records, one call at a time. It stops at
// the first error, its own or yield's, and returns it.
//
// The streams that this package returns do their work when called, and can be
// called once.
type Stream[K, V any] func(yield func(key K, value V) error) error

// A Record is one key with its value.
type Record[K, V any] struct {
	Key   K
	Value V
}

// From returns the pairs of seq as a Stream.
func From[K, V any](seq iter.Seq2[K, V]) Stream[K, V] {
	return func(yield func(K, V) error) error {
		for key, value := range seq {
			if err := yield(key, value); err != nil {
				return err
			}
		}
		return nil
	}
}

// All returns the stream for a range loop. An error is the last pair.
func (s Stream[K, V]) All() iter.Seq2[Record[K, V], error] {
	return func(yield func(Record[K, V], error) bool) {
		var stop error
		err := s(func(key K, value V) error {
			if stop == nil && !yield(Record[K, V]{key, value}, nil) {
				stop = errors.New("the loop has ended")
			}
			return stop
		})
		if err != nil && stop == nil {
			yield(Record[K, V]{}, err)
		}
	}
}

// A rawFunc takes one encoded record, which is valid until it returns.
type rawFunc = func(key, value []byte) error

// A pacer looks at a context once in a while, as looking for each record would
// cost more than the record.
type pacer struct {
	ctx  context.Context
	left int
}

// step counts a record of n bytes. It fails once the context has ended.
func (p *pacer) step(n int) error {
	if p.left -= n + 64; p.left >= 0 {
		return nil
	}
	p.left = 64 << 10
	return p.ctx.Err()
}

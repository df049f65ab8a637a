package records

import (
	"cmp"
	"context"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Schema says how the records of one shuffle become blocks. Its maps and its
// reducers must use the same; a reader with another gets [shuffle.ErrInvalid].
// A Schema holds no state, so any number of tasks can share it.
type Schema[K, V any] struct {
	Keys        Codec[K]
	Values      Codec[V]
	Partitioner Partitioner[K]
	Compression Compression
}

// An Output takes the blocks of one map, a few bytes for one partition at a time
// and in any order. It must not keep b. The writers of a sluice.Node and of a
// blockstore.Store are Outputs, unless they were created InOrder.
type Output interface {
	Append(partition int, b []byte) error
}

// SamePartitioning reports whether two schemas put every key in the same
// partition. If so, what was read with one needs no shuffle for the other.
func SamePartitioning[K, V, W any](a Schema[K, V], b Schema[K, W]) bool {
	p, q := a.Partitioner, b.Partitioner
	return p.validate(a.Keys) == nil && q.validate(b.Keys) == nil &&
		p.partitions == q.partitions && p.id == q.id && a.Keys.Name == b.Keys.Name
}

func (s *Schema[K, V]) validate() error {
	if !s.Compression.known() {
		return shuffle.ErrInvalid.Errorf("%v is not none, lz4 or zstd", s.Compression)
	}
	return cmp.Or(s.Keys.validate("keys"), s.Values.validate("values"), s.Partitioner.validate(s.Keys))
}

func (s *Schema[K, V]) format() format {
	return format{compression: s.Compression, keys: s.Keys.Name, values: s.Values.Name, partitioner: s.Partitioner.id}
}

// Write puts the records of in into their partitions of out. Within a partition
// they keep their order. If it succeeds, out has them all and is ready to commit;
// if it fails, abort out.
func (s Schema[K, V]) Write(ctx context.Context, out Output, in Stream[K, V], opts Options) error {
	return run(ctx, opts, func(t *task) error {
		if err := cmp.Or(s.validate(), validateOutput(out)); err != nil {
			return err
		}
		e := newEncoder(out, s.format(), s.Partitioner.partitions, &t.mem, &t.metrics)
		defer e.close()
		var encoded []byte
		err := s.consume(t, in, func(k K, key []byte, value V) error {
			partition, err := s.Partitioner.of(k, key)
			if err != nil {
				return err
			}
			if encoded, err = s.Values.Append(encoded[:0], value); err != nil {
				return s.Values.encodeError(err)
			}
			return e.add(partition, key, encoded)
		})
		if err != nil {
			return err
		}
		return e.flush()
	})
}

func validateOutput(out Output) error {
	if out == nil {
		return shuffle.ErrInvalid.Errorf("the output is nil")
	}
	return nil
}

// consume runs the caller's stream and encodes its keys. The first failure stands
// even if the stream ignores it, so that a dropped record is never a success.
func (s *Schema[K, V]) consume(t *task, in Stream[K, V], use func(k K, key []byte, value V) error) error {
	if in == nil {
		return shuffle.ErrInvalid.Errorf("the input stream is nil")
	}
	var key []byte
	var failed error
	defer func() { failed = shuffle.ErrClosed.Errorf("a record was yielded after its stream returned") }()
	err := in(func(k K, value V) error {
		if failed != nil {
			return failed
		}
		t.metrics.RecordsRead++
		var err error
		if key, err = s.Keys.Append(key[:0], k); err != nil {
			err = s.Keys.encodeError(err)
		} else if err = t.step(len(key)); err == nil {
			err = use(k, key, value)
		}
		if err != nil {
			failed = err
		}
		return err
	})
	return cmp.Or(err, failed, t.ctx.Err())
}

// consumePartition is consume for records that must all lie in one partition.
func (s *Schema[K, V]) consumePartition(t *task, want int, in Stream[K, V], use func(key []byte, value V) error) error {
	if err := shuffle.Partition(want).Validate(s.Partitioner.partitions); err != nil {
		return err
	}
	return s.consume(t, in, func(k K, key []byte, value V) error {
		got, err := s.Partitioner.of(k, key)
		if err != nil {
			return err
		}
		if got != want {
			return shuffle.ErrInvalid.Errorf("key %.64q belongs in partition %d, not %d: this input needs a shuffle", key, got, want)
		}
		return use(key, value)
	})
}

// A source yields encoded records from blocks of the given format.
type source func(t *task, f format, yield rawFunc) error

// once returns a Stream that runs work as a task. A second call fails, as it
// would otherwise look like an empty partition.
func once[K, V any](ctx context.Context, opts Options, validate func() error, work func(*task, func(K, V) error) error) Stream[K, V] {
	called := false
	return func(yield func(K, V) error) error {
		if called {
			return shuffle.ErrClosed.Errorf("this stream of records has been read already")
		}
		called = true
		if err := validate(); err != nil {
			return err
		}
		return run(ctx, opts, func(t *task) error { return work(t, yield) })
	}
}

func (s *Schema[K, V]) read(ctx context.Context, from source) Stream[K, V] {
	return once(ctx, Options{}, s.validate, func(t *task, yield func(K, V) error) error {
		return from(t, s.format(), s.decoding(t, yield))
	})
}

func (s *Schema[K, V]) readSorted(ctx context.Context, from source, opts Options) Stream[K, V] {
	return once(ctx, opts, s.validate, func(t *task, yield func(K, V) error) error {
		sorter := newSorter(t)
		defer sorter.close()
		if err := from(t, s.format(), sorter.add); err != nil {
			return err
		}
		return sorter.finish(func(c cursor) error { return drain(t, c, s.decoding(t, yield)) })
	})
}

// decoding returns a function that decodes records for yield.
func (s *Schema[K, V]) decoding(t *task, yield func(K, V) error) rawFunc {
	return func(key, value []byte) error {
		k, err := s.Keys.Decode(key)
		if err != nil {
			return s.Keys.decodeError(err)
		}
		v, err := s.Values.Decode(value)
		if err != nil {
			return s.Values.decodeError(err)
		}
		t.metrics.RecordsWritten++
		return yield(k, v)
	}
}

package records

import (
	"bytes"
	"cmp"
	"context"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An Aggregation combines the values of each key into one combiner of type C.
// Like a Schema it holds no state, and maps and reducers must use the same.
//
// The values of a key are combined in the order they arrive, and Add and Merge
// may change and return their first argument. Values reach Create and Add as the
// input stream yielded them: if these keep one, the stream must not reuse it.
type Aggregation[K, V, C any] struct {
	Schema Schema[K, V]
	// Combiners encodes combiners for spill files and, with MapSide, for blocks.
	Combiners Codec[C]

	Create func(first V) C
	Add    func(c C, next V) C
	Merge  func(earlier, later C) C

	// MapSide combines in each map as well, so that fewer records travel. It pays
	// when keys repeat within a map and combiners stay small.
	MapSide bool
	// Sorted yields the results in key order. Otherwise the order is not promised.
	Sorted bool

	// Size returns the bytes of memory that a combiner refers to, and is called
	// after each change. If it is nil, reflection measures combiners now and then.
	// Set it if they point to shared data, or grow by much more than their values.
	Size func(C) int
}

// ReduceByKey returns the Aggregation that folds the values of each key with an
// associative function, in the maps as well. It keeps the first value of each key.
func ReduceByKey[K, V any](schema Schema[K, V], reduce func(V, V) V) Aggregation[K, V, V] {
	return Aggregation[K, V, V]{Schema: schema, Combiners: schema.Values, Create: same[V], Add: reduce, Merge: reduce, MapSide: true}
}

func same[T any](v T) T { return v }

func (a *Aggregation[K, V, C]) validate() error {
	if a.Create == nil || a.Add == nil || a.Merge == nil {
		return shuffle.ErrInvalid.Errorf("an Aggregation needs Create, Add and Merge")
	}
	return cmp.Or(a.Schema.validate(), a.Combiners.validate("combiners"))
}

func (a *Aggregation[K, V, C]) format() format {
	f := a.Schema.format()
	if a.MapSide {
		f.combined, f.values = true, a.Combiners.Name
	}
	return f
}

// Write is [Schema.Write] for blocks that [Aggregation.Read] will read. It never
// spills: when memory is full it writes out the combiners it has, and starts anew.
func (a Aggregation[K, V, C]) Write(ctx context.Context, out Output, in Stream[K, V], opts Options) error {
	if err := cmp.Or(a.validate(), validateOutput(out)); err != nil {
		return err
	}
	if !a.MapSide {
		return a.Schema.Write(ctx, out, in, opts)
	}
	return run(ctx, opts, func(t *task) error {
		partitions := a.Schema.Partitioner.partitions
		t.frames = t.mem.split(min(t.mem.limit/4, int64(partitions+2)*compressedFrameSize))
		e := newEncoder(out, a.format(), partitions, &t.frames, &t.metrics)
		defer e.close()
		table := newTable(&t.mem, a.Create, a.Add, a.Size)
		defer table.close()
		write := a.encoding(a.partitioning(e))
		table.overflow = func() error { return table.each(t, false, write) }

		if err := a.Schema.consume(t, in, func(_ K, key []byte, value V) error { return table.add(key, value) }); err != nil {
			return err
		}
		if err := table.overflow(); err != nil {
			return err
		}
		return e.flush()
	})
}

// partitioning returns a function that adds encoded records to their partitions.
func (a *Aggregation[K, V, C]) partitioning(e *encoder) rawFunc {
	p, keys := &a.Schema.Partitioner, a.Schema.Keys
	if p.ofBytes != nil {
		return func(key, value []byte) error { return e.add(p.ofBytes(key), key, value) }
	}
	return func(key, value []byte) error {
		k, err := keys.Decode(key)
		if err != nil {
			return keys.decodeError(err)
		}
		partition, err := p.of(k, key)
		if err != nil {
			return err
		}
		return e.add(partition, key, value)
	}
}

// encoding returns a function that encodes combiners for yield.
func (a *Aggregation[K, V, C]) encoding(yield rawFunc) func(key []byte, c C) error {
	var encoded []byte
	return func(key []byte, c C) (err error) {
		if encoded, err = a.Combiners.Append(encoded[:0], c); err != nil {
			return a.Combiners.encodeError(err)
		}
		return yield(key, encoded)
	}
}

// InPlace combines records that are partitioned already, with no shuffle: in must
// hold all the records of one partition. A key of another partition is an error.
func (a Aggregation[K, V, C]) InPlace(ctx context.Context, partition int, in Stream[K, V], opts Options) Stream[K, C] {
	return once(ctx, opts, a.validate, func(t *task, yield func(K, C) error) error {
		table := newTable(&t.mem, a.Create, a.Add, a.Size)
		return combine(t, &a, table, yield, func() error { return a.Schema.consumePartition(t, partition, in, table.add) })
	})
}

func (a *Aggregation[K, V, C]) read(ctx context.Context, from source, opts Options) Stream[K, C] {
	return once(ctx, opts, a.validate, func(t *task, yield func(K, C) error) error {
		if a.MapSide {
			table := newTable(&t.mem, same[C], a.Merge, a.Size)
			return combine(t, a, table, yield, func() error { return from(t, a.format(), adding(a.Combiners, table)) })
		}
		table := newTable(&t.mem, a.Create, a.Add, a.Size)
		return combine(t, a, table, yield, func() error { return from(t, a.format(), adding(a.Schema.Values, table)) })
	})
}

// adding returns a function that decodes values into a table.
func adding[T, C any](codec Codec[T], table *table[T, C]) rawFunc {
	return func(key, value []byte) error {
		v, err := codec.Decode(value)
		if err != nil {
			return codec.decodeError(err)
		}
		return table.add(key, v)
	}
}

// combine lets fill add to a table that spills, then yields one combiner per key.
func combine[K, V, C, T any](t *task, a *Aggregation[K, V, C], table *table[T, C], yield func(K, C) error, fill func() error) error {
	defer table.close()
	spills := newSpills(t)
	defer func() { spills.file.close() }()
	table.entryCost = itemSize
	table.overflow = func() error {
		return spills.write(func(add rawFunc) error { return table.each(t, true, a.encoding(add)) })
	}
	if err := fill(); err != nil {
		return err
	}
	result := func(key []byte, c C) error {
		k, err := a.Schema.Keys.Decode(key)
		if err != nil {
			return a.Schema.Keys.decodeError(err)
		}
		t.metrics.RecordsWritten++
		return yield(k, c)
	}
	if spills.file == nil {
		return table.each(t, a.Sorted, result)
	}
	if err := table.empty(); err != nil {
		return err
	}
	table.close()
	return spills.merge(func(c cursor) error { return a.mergeEqual(t, c, result) })
}

// mergeEqual merges the neighbouring combiners that share a key.
func (a *Aggregation[K, V, C]) mergeEqual(t *task, from cursor, yield func(key []byte, c C) error) error {
	var current []byte
	var merged C
	started := false
	err := drain(t, from, func(key, value []byte) error {
		c, err := a.Combiners.Decode(value)
		if err != nil {
			return a.Combiners.decodeError(err)
		}
		if started && bytes.Equal(key, current) {
			merged = a.Merge(merged, c)
			return nil
		}
		if started {
			err = yield(current, merged)
		}
		current, merged, started = append(current[:0], key...), c, true
		return err
	})
	if err != nil || !started {
		return err
	}
	return yield(current, merged)
}

package records

import (
	"bytes"
	"context"
	"iter"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Grouping brings the values of each key together. It yields the keys in order,
// each with an iterator over its values, so one key may have more of them than
// fit in memory.
//
// The values come in the order they arrived. Their iterator is valid until yield
// returns, and can be ranged over once; what is left unread is skipped.
type Grouping[K, V any] struct{ schema Schema[K, V] }

// GroupByKey returns the Grouping for records of the given schema.
func GroupByKey[K, V any](schema Schema[K, V]) Grouping[K, V] { return Grouping[K, V]{schema} }

// Write is [Schema.Write]: grouping in the maps would save nothing.
func (g Grouping[K, V]) Write(ctx context.Context, out Output, in Stream[K, V], opts Options) error {
	return g.schema.Write(ctx, out, in, opts)
}

// InPlace groups records that are partitioned already, with no shuffle: in must
// hold all the records of one partition. A key of another partition is an error.
func (g Grouping[K, V]) InPlace(ctx context.Context, partition int, in Stream[K, V], opts Options) Stream[K, iter.Seq2[V, error]] {
	return g.group(ctx, opts, func(t *task, add rawFunc) error {
		var encoded []byte
		return g.schema.consumePartition(t, partition, in, func(key []byte, value V) (err error) {
			if encoded, err = g.schema.Values.Append(encoded[:0], value); err != nil {
				return g.schema.Values.encodeError(err)
			}
			return add(key, encoded)
		})
	})
}

func (g Grouping[K, V]) read(ctx context.Context, from source, opts Options) Stream[K, iter.Seq2[V, error]] {
	return g.group(ctx, opts, func(t *task, add rawFunc) error { return from(t, g.schema.format(), add) })
}

func (g Grouping[K, V]) group(ctx context.Context, opts Options, fill func(*task, rawFunc) error) Stream[K, iter.Seq2[V, error]] {
	return once(ctx, opts, g.schema.validate, func(t *task, yield func(K, iter.Seq2[V, error]) error) error {
		sorter := newSorter(t)
		defer sorter.close()
		if err := fill(t, sorter.add); err != nil {
			return err
		}
		return sorter.finish(func(c cursor) error {
			return (&groups[K, V]{task: t, schema: &g.schema, from: c}).each(yield)
		})
	})
}

// groups cuts sorted records where the key changes.
type groups[K, V any] struct {
	task   *task
	schema *Schema[K, V]
	from   cursor

	key, value []byte // the record at hand, if ok
	ok         bool
	err        error

	current []byte // the key of the group
	unread  int64  // the number of the group whose values may be ranged over, or 0
}

func (g *groups[K, V]) advance() {
	if g.key, g.value, g.ok, g.err = g.from.next(); g.ok {
		g.err = g.task.step(len(g.key) + len(g.value))
	}
}

func (g *groups[K, V]) inGroup() bool { return g.ok && g.err == nil && bytes.Equal(g.key, g.current) }

func (g *groups[K, V]) each(yield func(K, iter.Seq2[V, error]) error) error {
	defer func() { g.unread = 0 }()
	for g.advance(); g.ok && g.err == nil; {
		g.current = append(g.current[:0], g.key...)
		key, err := g.schema.Keys.Decode(g.current)
		if err != nil {
			return g.schema.Keys.decodeError(err)
		}
		g.task.metrics.RecordsWritten++
		g.unread = g.task.metrics.RecordsWritten
		if err := yield(key, g.values(g.unread)); err != nil {
			return err
		}
		for g.inGroup() {
			g.advance()
		}
	}
	return g.err
}

func (g *groups[K, V]) values(group int64) iter.Seq2[V, error] {
	return func(yield func(V, error) bool) {
		var none V
		if g.unread != group {
			yield(none, shuffle.ErrClosed.Errorf("the values of a key can be read once, before the next key"))
			return
		}
		for g.unread = 0; g.inGroup(); g.advance() {
			value, err := g.schema.Values.Decode(g.value)
			if err != nil {
				g.err = g.schema.Values.decodeError(err)
				break
			}
			if !yield(value, nil) {
				return
			}
		}
		if g.err != nil {
			yield(none, g.err)
		}
	}
}

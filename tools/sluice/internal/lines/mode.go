package lines

import (
	"context"
	"strconv"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/records"
)

// A mode says how lines become records, and records the lines of a part.
type mode struct {
	write func(ctx context.Context, out records.Output, lines lineStream, opts records.Options) error
	read  func(ctx context.Context, read *fetcher.Read, out *part, opts records.Options) error
}

type lineStream = func(yield func(line []byte) error) error

func newMode(ctx context.Context, opts Options, p plan, inputs []input) (mode, error) {
	if !opts.Sort {
		if opts.Count {
			return counting(records.ByHash[[]byte](p.partitions()), opts), nil
		}
		return moving(p.partitions(), opts.Compression), nil
	}
	samples := min(max(64*p.partitions(), 2048), 1<<16)
	keys, err := sampleKeys(ctx, inputs, p.bytes, samples, int(min(max(p.reduceBytes/4/int64(samples), 32), sampleWindow)))
	if err != nil {
		return mode{}, err
	}
	if !opts.Count {
		// A bound with no rest never comes between two lines of one key.
		for i, key := range keys {
			keys[i] = appendSortKey(nil, key, nil)
		}
	}
	bounds, err := records.Bounds(borrowed(), keys, p.partitions())
	if err != nil {
		return mode{}, err
	}
	if opts.Count {
		return counting(records.ByRange(borrowed(), bounds), opts), nil
	}
	return sorting(records.ByRange(borrowed(), bounds), opts.Compression), nil
}

// moving sends each line, whole, to the partition of its key.
func moving(partitions int, compression records.Compression) mode {
	schema := records.Schema[[]byte, struct{}]{
		Keys: borrowed(), Values: records.Empty(), Compression: compression,
		Partitioner: records.ByFunc("key of line", partitions, func(line []byte) int {
			return records.HashPartition(keyOf(line), partitions)
		}),
	}
	return mode{
		write: func(ctx context.Context, out records.Output, lines lineStream, opts records.Options) error {
			return schema.Write(ctx, out, func(yield func([]byte, struct{}) error) error {
				return lines(func(line []byte) error { return yield(line, struct{}{}) })
			}, opts)
		},
		read: func(ctx context.Context, read *fetcher.Read, out *part, _ records.Options) error {
			return schema.Read(ctx, read)(func(line []byte, _ struct{}) error {
				out.buf = append(out.buf, line...)
				return out.endLine(1)
			})
		},
	}
}

// sorting sends each line as its sort key, with the length of its BOM as the value.
func sorting(partitioner records.Partitioner[[]byte], compression records.Compression) mode {
	schema := records.Schema[[]byte, int]{Keys: borrowed(), Values: records.Int[int](), Partitioner: partitioner, Compression: compression}
	return mode{
		write: func(ctx context.Context, out records.Output, lines lineStream, opts records.Options) error {
			return schema.Write(ctx, out, func(yield func([]byte, int) error) error {
				var sortKey []byte
				return lines(func(line []byte) error {
					start, end := keyBounds(line)
					sortKey = appendSortKey(sortKey[:0], line[start:end], line[end:])
					return yield(sortKey, start)
				})
			}, opts)
		},
		read: func(ctx context.Context, read *fetcher.Read, out *part, opts records.Options) error {
			return schema.ReadSorted(ctx, read, opts)(func(sortKey []byte, marked int) error {
				if marked > 0 {
					out.buf = append(out.buf, bom...)
				}
				out.buf = appendLine(out.buf, sortKey)
				return out.endLine(1)
			})
		},
	}
}

// counting sends keys alone, counted in each map and again in each reducer.
func counting(partitioner records.Partitioner[[]byte], opts Options) mode {
	schema := records.Schema[[]byte, int64]{Keys: borrowed(), Values: records.Int[int64](), Partitioner: partitioner, Compression: opts.Compression}
	sum := records.ReduceByKey(schema, func(a, b int64) int64 { return a + b })
	sum.Sorted = opts.Sort
	return mode{
		write: func(ctx context.Context, out records.Output, lines lineStream, opts records.Options) error {
			return sum.Write(ctx, out, func(yield func([]byte, int64) error) error {
				return lines(func(line []byte) error { return yield(keyOf(line), 1) })
			}, opts)
		},
		read: func(ctx context.Context, read *fetcher.Read, out *part, opts records.Options) error {
			return sum.Read(ctx, read, opts)(func(key []byte, n int64) error {
				out.buf = strconv.AppendInt(append(append(out.buf, key...), '\t'), n, 10)
				return out.endLine(n)
			})
		},
	}
}

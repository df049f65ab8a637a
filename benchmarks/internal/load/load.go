// Package load runs reducers against a client, the same way whatever the client is.
package load

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
)

// A Client fetches the blocks of one set.
type Client interface {
	// Read hands the tally its partition of every map. Reducers are numbered from
	// zero, and each makes one call at a time.
	Read(ctx context.Context, reducer int, tally *dataset.Tally) error
	Close() error
}

// A Plan says how much to fetch.
type Plan struct {
	Reducers int
	// Duration is for how long reducers begin new reads, going round the
	// partitions; each makes at least one. Zero means every partition once.
	Duration time.Duration
	// First is the partition to begin with.
	First int
	// Random takes the partitions in a random order, which is the same in every run.
	Random bool
	// Thorough sums every byte, on top of any check that the client makes.
	Thorough bool
}

// order returns the partitions in the order in which reducers take them.
func (p Plan) order(partitions int) []int {
	if p.Random {
		return rand.New(rand.NewPCG(1, 2)).Perm(partitions)
	}
	order := make([]int, partitions)
	for i := range order {
		order[i] = i
	}
	return order
}

// A Result is what one run did.
type Result struct {
	Blocks  int64
	Elapsed time.Duration
	CPU     time.Duration // of the process that fetched
	P99     time.Duration // of a whole read
}

// Rate returns blocks per second.
func (r Result) Rate() float64 { return float64(r.Blocks) / r.Elapsed.Seconds() }

// Run follows the plan, and fails if any block is missing or wrong.
func Run(ctx context.Context, client Client, set *dataset.Set, plan Plan) (Result, error) {
	tallies, times := make([]*dataset.Tally, plan.Reducers), make([][]time.Duration, plan.Reducers)
	for i := range tallies {
		tallies[i] = set.NewTally(plan.Thorough)
	}
	order := plan.order(set.Partitions)
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	cpu, start := ProcessCPU(), time.Now()
	for i, tally := range tallies {
		group.Go(func() error {
			for ctx.Err() == nil {
				n, began := int(taken.Add(1)-1), time.Now()
				if plan.Duration == 0 && n >= set.Partitions {
					return nil
				}
				tally.Reset(order[(plan.First+n)%set.Partitions])
				if err := client.Read(ctx, i, tally); err != nil {
					return err
				}
				if err := tally.Check(); err != nil {
					return err
				}
				if times[i] = append(times[i], time.Since(began)); plan.Duration > 0 && time.Since(start) >= plan.Duration {
					return nil
				}
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	result := Result{Elapsed: time.Since(start), CPU: ProcessCPU() - cpu}
	all := slices.Concat(times...)
	result.Blocks, result.P99 = int64(len(all)*set.Maps), P99(all)
	return result, nil
}

// P99 returns the 99th percentile by nearest rank, and sorts times.
func P99(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[int(math.Ceil(0.99*float64(len(times))))-1]
}

// Median returns the median of at least one value.
func Median[T ~float64 | ~int64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// ownBudget is a caller's Budget. It has no queue: whoever fits goes first.
type ownBudget struct {
	limit int64

	mu    sync.Mutex
	used  int64
	freed chan struct{}
}

func (b *ownBudget) Limit() int64 { return b.limit }

func (b *ownBudget) try(n int64) (ok bool, freed <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ok = b.used+n <= b.limit
	if ok {
		b.used += n
	}
	return ok, b.freed
}

func (b *ownBudget) TryAcquire(n int64) bool { ok, _ := b.try(n); return ok }

func (b *ownBudget) Acquire(ctx context.Context, n int64) error {
	for {
		ok, freed := b.try(n)
		if ok {
			return nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b *ownBudget) Release(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= n
	close(b.freed)
	b.freed = make(chan struct{})
}

// withBothBudgets runs a test with our Budget and with a caller's, and checks that all
// is given back.
func withBothBudgets(t *testing.T, limit int64, test func(*testing.T, shuffle.Budget)) {
	for name, budget := range map[string]shuffle.Budget{"ours": shuffle.NewBudget(limit), "own": &ownBudget{limit: limit, freed: make(chan struct{})}} {
		t.Run(name, func(t *testing.T) {
			test(t, budget)
			if !budget.TryAcquire(limit) || budget.TryAcquire(1) {
				t.Error("the budget is not as it began")
			}
		})
	}
}

// inTasks runs tasks at once. Each calls meet to wait until all have come that far.
func inTasks(t *testing.T, tasks int, task func(i int, meet func()) error) {
	var met, done sync.WaitGroup
	met.Add(tasks)
	for i := range tasks {
		done.Go(func() {
			arrive := sync.OnceFunc(met.Done)
			defer arrive()
			if err := task(i, func() { arrive(); met.Wait() }); err != nil {
				t.Errorf("task %d: %v", i, err)
			}
		})
	}
	done.Wait()
}

// countRest reads to the end, and fails unless that many bytes were left.
func countRest(ctx context.Context, read *fetcher.Read, want int64) error {
	for block, err := range read.All(ctx) {
		if err != nil {
			return err
		}
		n, err := block.WriteTo(io.Discard)
		if err != nil {
			return err
		}
		want -= n
	}
	if want != 0 {
		return errors.New("the read gave too many bytes, or too few")
	}
	return nil
}

func TestTasksWithSeveralReadsAndWritersAllFinish(t *testing.T) {
	const tasks, maps = 4, 64
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, maps, piece)
	for name, second := range map[string]func(i int, budget shuffle.Budget) error{
		"read": func(_ int, budget shuffle.Budget) error {
			read, err := c.reader.Read(c.ctx, job, sluice.Partition(0), sluice.ReadOptions{Budget: budget, Maps: &sluice.Range{End: 8}})
			if err != nil {
				return err
			}
			return countRest(c.ctx, read, 8*piece)
		},
		"merge": func(_ int, budget shuffle.Budget) error {
			return c.readStreams(c.reader, sluice.Partition(0), sluice.ReadOptions{Budget: budget, Maps: &sluice.Range{End: 4}})
		},
		"writer": func(i int, budget shuffle.Budget) error {
			w, err := c.reader.Create(c.ctx, job.Output(i, 1), sluice.WriteOptions{Budget: budget})
			if err != nil {
				return err
			}
			defer w.Abort()
			return w.Append(0, make([]byte, 8*piece))
		},
		"the task's own memory": func(_ int, budget shuffle.Budget) error {
			need := budget.Limit() / 2
			if _, own := budget.(*ownBudget); own {
				need = budget.Limit() / 4 // with no queue, nothing shows that more is waited for
			}
			if err := budget.Acquire(c.ctx, need); err != nil {
				return err
			}
			budget.Release(need)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			withBothBudgets(t, 128*piece, func(t *testing.T, budget shuffle.Budget) {
				inTasks(t, tasks, func(i int, meet func()) error {
					first, err := c.reader.Read(c.ctx, job, sluice.Partition(0), sluice.ReadOptions{Budget: budget})
					if err != nil {
						return err
					}
					defer first.Close()
					if _, err := first.Next(c.ctx); err != nil {
						return err
					}
					meet()
					if err := second(i, budget); err != nil {
						return err
					}
					return countRest(c.ctx, first, (maps-1)*piece)
				})
			})
		})
	}
}

func TestOpenReadsThatFillTheBudgetGiveWay(t *testing.T) {
	const tasks = 4
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, 3, piece)
	withBothBudgets(t, tasks*piece, func(t *testing.T, budget shuffle.Budget) {
		inTasks(t, tasks, func(_ int, meet func()) error {
			options := sluice.ReadOptions{Budget: budget}
			first, err := c.reader.Read(c.ctx, job, sluice.Partition(0), options)
			if err != nil {
				return err
			}
			meet()
			return errors.Join(c.read(c.reader, sluice.Partition(0), options), c.drain(first, sluice.Partition(0)))
		})
	})
}

func TestWritersLeaveRoomForTheirTasksReads(t *testing.T) {
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, 4, medium)
	withBothBudgets(t, 16*piece, func(t *testing.T, budget shuffle.Budget) {
		inTasks(t, 4, func(i int, meet func()) error {
			w, err := c.reader.Create(c.ctx, job.Output(i, 1), sluice.WriteOptions{Budget: budget})
			if err != nil {
				return err
			}
			defer w.Abort()
			if err := w.Append(0, make([]byte, 4*piece-300<<10)); err != nil {
				return err
			}
			meet()
			return c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{Budget: budget})
		})
	})
}

func TestReducersThatGatherBlocksWaitForEachOther(t *testing.T) {
	const maps, length = 24, 2_000_000
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, maps, length)
	want := make([][]byte, maps)
	for i := range want {
		want[i] = c.owed(job.Output(i, 0), sluice.Partition(0))
	}
	for reducers, limit := range map[int]int64{4: 64 * piece, 8: 5 * piece} {
		withBothBudgets(t, limit, func(t *testing.T, budget shuffle.Budget) {
			inTasks(t, reducers, func(i int, _ func()) error {
				read, err := c.reader.Read(c.ctx, job, sluice.Partition(0), sluice.ReadOptions{Budget: budget})
				if err != nil {
					return err
				}
				for block, err := range read.All(c.ctx) {
					head, rest := make([]byte, 10*i), []byte(nil)
					if err == nil {
						_, err = io.ReadFull(block, head)
					}
					if err == nil {
						rest, err = block.Bytes(c.ctx)
					}
					if err != nil {
						return err
					}
					if whole := want[block.ID().Map]; !bytes.Equal(head, whole[:len(head)]) || !bytes.Equal(rest, whole[len(head):]) {
						t.Errorf("block %v is wrong", block.ID())
					}
				}
				if m := read.Metrics(); m.RemoteBytes != maps*length {
					t.Errorf("%+v", m)
				}
				return nil
			})
		})
	}
}

// A join holds a block of one read while it waits for the other. It finishes as long as
// the blocks in hand leave a piece of the budget free.
func TestJoinsFinishWithOnePieceToSpare(t *testing.T) {
	const tasks, maps = 3, 3
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, maps, piece)
	withBothBudgets(t, (tasks+1)*piece, func(t *testing.T, budget shuffle.Budget) {
		inTasks(t, tasks, func(_ int, meet func()) error {
			options := sluice.ReadOptions{Budget: budget}
			outer, err := c.reader.Read(c.ctx, job, sluice.Partition(0), options)
			if err != nil {
				return err
			}
			for _, err := range outer.All(c.ctx) {
				meet()
				if err == nil {
					err = c.read(c.reader, sluice.Partition(0), options)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
}

func TestManyMoreTasksThanTheBudgetHasPiecesAllFinish(t *testing.T) {
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, 4, medium)
	withBothBudgets(t, 4*piece, func(t *testing.T, budget shuffle.Budget) {
		inTasks(t, 32, func(i int, _ func()) error {
			options := sluice.ReadOptions{Budget: budget}
			later, err := c.reader.Read(c.ctx, job, sluice.Partition(0), options)
			if err != nil {
				return err
			}
			first := c.read
			if i%2 == 0 {
				first = c.readStreams
			}
			return errors.Join(first(c.reader, sluice.Partition(0), options), c.drain(later, sluice.Partition(0)))
		})
	})
}

func TestTasksThatEachHaveAMergeOpenCanOpenAnother(t *testing.T) {
	const tasks = 5
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, 2, medium)
	withBothBudgets(t, 16*piece, func(t *testing.T, budget shuffle.Budget) {
		var oneAtATime sync.Mutex // so that the first merge takes all that it can
		inTasks(t, tasks, func(_ int, meet func()) error {
			options := sluice.ReadOptions{Budget: budget}
			oneAtATime.Lock()
			first, err := c.reader.Streams(c.ctx, job, sluice.Partition(0), options)
			oneAtATime.Unlock()
			if err != nil {
				return err
			}
			defer first.Close()
			meet()
			return c.readStreams(c.reader, sluice.Partition(0), options)
		})
	})
}

func TestAWriterLeavesAWholePieceOfASmallBudget(t *testing.T) {
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, 1, medium)
	withBothBudgets(t, 2*piece, func(t *testing.T, budget shuffle.Budget) {
		w, err := c.reader.Create(c.ctx, job.Output(0, 1), sluice.WriteOptions{Budget: budget})
		if err != nil {
			t.Fatal(err)
		}
		defer w.Abort()
		if err := w.Append(0, make([]byte, piece)); err != nil {
			t.Fatal(err)
		}
		if err := c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{Budget: budget}); err != nil {
			t.Error(err)
		}
	})
}

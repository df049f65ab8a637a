package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	// perPass is how many outputs are taken from the tracker's list at a time.
	perPass = 256
	// movers is how many outputs are copied at once.
	movers = 8
	// minCharge is the least that a copy counts against the repair rate. It bounds
	// the rate of small outputs, which cost operations and not bytes.
	minCharge = 256 << 10
	// The pause after a pass that copied nothing doubles between these.
	minRepairPause = 250 * time.Millisecond
	maxRepairPause = 10 * time.Second
)

// A mover copies the outputs that the tracker says this node holds and others
// should. That serves repair and draining alike, since to the tracker a copy on a
// draining node is as good as lost.
type mover struct {
	Config
	sender  Sender
	passing chan struct{} // full during a pass
	hurry   chan struct{} // closed when a drain begins, which lifts the rate
	hurried sync.Once
	next    time.Time // when the rate allows the next copy; guarded by passing

	outputs, bytes atomic.Int64 // that have been copied
	left           atomic.Int64 // outputs on the tracker's list
	// dropped counts outputs that were gone or damaged here, and had no other copy.
	dropped atomic.Int64
}

func newMover(config Config) *mover {
	return &mover{
		Config: config, sender: Sender{Tracker: config.Tracker, Uploader: config.Uploader},
		passing: make(chan struct{}, 1), hurry: make(chan struct{}),
	}
}

// beginDraining lifts the rate, and counts from zero.
func (m *mover) beginDraining() {
	m.hurried.Do(func() {
		m.outputs.Store(0)
		m.bytes.Store(0)
		m.dropped.Store(0)
		close(m.hurry)
	})
}

func (m *mover) draining() bool {
	select {
	case <-m.hurry:
		return true
	default:
		return false
	}
}

// repairUntilClosed works off the tracker's list each time that it is prompted.
func (m *mover) repairUntilClosed(ctx context.Context, prompts <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-prompts:
		}
		for pause := time.Duration(0); sleep(ctx, pause) == nil; {
			result := m.pass(ctx)
			if result.listed == 0 && result.err == nil || errors.Is(result.err, shuffle.ErrClosed) {
				break
			}
			if result.settled > 0 {
				pause = 0
				continue
			}
			if pause == 0 && ctx.Err() == nil {
				m.Logger.Warn("cannot restore copies, and trying again", "outputs", result.listed, "error", result.err)
			}
			pause = min(max(2*pause, minRepairPause), maxRepairPause)
		}
	}
}

// A passResult says what one pass over the tracker's list did.
type passResult struct {
	listed  int   // outputs that lacked copies when it began
	settled int   // of those, the ones that gained a copy, or were dropped or removed
	sole    int   // of those that it failed on, the ones that no other node has
	err     error // the first failure
}

// pass copies the first outputs on the tracker's list.
func (m *mover) pass(ctx context.Context) (result passResult) {
	select {
	case m.passing <- struct{}{}:
		defer func() { <-m.passing }()
	case <-ctx.Done():
		return passResult{err: ctx.Err()}
	}
	var repairs []tracker.Repair
	if repairs, result.listed, result.err = m.Tracker.Repairs(ctx, "", m.Addr, perPass); result.err != nil {
		return result
	}
	m.left.Store(int64(result.listed))
	// If time runs out, it should be on outputs that have another copy.
	slices.SortStableFunc(repairs, func(a, b tracker.Repair) int { return cmp.Compare(len(a.Holders), len(b.Holders)) })

	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(movers)
	for _, repair := range repairs {
		if m.awaitRate(ctx) != nil {
			break
		}
		charge := time.Duration(float64(max(repair.Bytes, minCharge)) * float64(repair.Need) / float64(m.RepairRate) * float64(time.Second))
		m.next = time.Now().Add(charge)
		group.Go(func() error {
			settled, err := m.move(ctx, repair)
			if m.wasRemoved(ctx, repair.Output.ID, err) {
				settled, err = true, nil
			}
			mu.Lock()
			defer mu.Unlock()
			if settled {
				result.settled++
				m.left.Add(-1)
			} else if len(repair.Holders) <= 1 {
				result.sole++
			}
			if err != nil {
				result.err = cmp.Or(result.err, fmt.Errorf("copying %v: %w", repair.Output, err))
			}
			return nil
		})
	}
	_ = group.Wait()
	result.err = cmp.Or(ctx.Err(), result.err)
	return result
}

func (m *mover) awaitRate(ctx context.Context) error {
	select {
	case <-time.After(time.Until(m.next)):
	case <-m.hurry:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// move copies one output. It is settled if it gained a copy, or this node turned
// out to have none.
func (m *mover) move(ctx context.Context, repair tracker.Repair) (settled bool, _ error) {
	file, index, err := m.Store.Open(ctx, repair.Output)
	if isGone(err) {
		return m.drop(ctx, repair, err)
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	if repair.Content == 0 {
		return false, shuffle.ErrUnsupported.Errorf("it has no content id, so a copy could not be told from other bytes")
	}
	if index.Content != repair.Content {
		return m.drop(ctx, repair, shuffle.ErrLost.Errorf("other bytes have its name"))
	}
	job := &Job{ID: repair.Output, Epoch: repair.Epoch, File: file, Index: index, Holders: append(repair.Holders, m.Addr)}
	err = m.sender.upload(ctx, job, repair.Need)
	if len(job.Stored) == 0 {
		if errors.Is(err, shuffle.ErrCorrupt) {
			if damaged, _ := blockstore.Verify(ctx, file, index); len(damaged) > 0 {
				return m.drop(ctx, repair, shuffle.ErrCorrupt.Errorf("partition %d fails its checksum", damaged[0]))
			}
		}
		return false, err
	}
	added, registerErr := m.sender.register(ctx, job, 0)
	if registerErr != nil || added.Ignored {
		return false, registerErr
	}
	m.outputs.Add(1)
	m.bytes.Add(job.Bytes() * int64(job.Uploads))
	return true, err
}

// isGone reports whether a store's error means that it has no usable copy.
func isGone(err error) bool {
	return errors.Is(err, shuffle.ErrLost) || errors.Is(err, shuffle.ErrCorrupt) || errors.Is(err, shuffle.ErrRemoved)
}

// wasRemoved reports whether a copy failed because the tracker has removed its shuffle.
// A node's word for that is not enough, since the output would stay on the list.
func (m *mover) wasRemoved(ctx context.Context, id shuffle.ID, failure error) bool {
	if !errors.Is(failure, shuffle.ErrRemoved) {
		return false
	}
	_, err := m.Tracker.Describe(ctx, id)
	return errors.Is(err, shuffle.ErrRemoved)
}

// drop has the tracker forget this node's copy of an output, so that another holder
// repairs it, or else its map runs again.
func (m *mover) drop(ctx context.Context, repair tracker.Repair, cause error) (settled bool, _ error) {
	id := repair.Output
	sources, err := member.Locate(ctx, m.Tracker, wire.TrackerLocate{Shuffle: id.ID, Partitions: shuffle.Partition(0), Maps: []int{id.Map}})
	if errors.Is(err, shuffle.ErrRemoved) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	for _, source := range sources {
		for _, at := range source.Locations {
			if source.Attempt != id.Attempt || source.Content != repair.Content || at.Addr != m.Addr {
				continue
			}
			if _, err := m.Tracker.RemoveOutput(ctx, id, at, repair.Content); err != nil {
				return false, err
			}
			m.Logger.Warn("dropped a registered output that is gone or damaged here", "output", id.String(), "other_copies", len(source.Locations)-1, "error", cause)
			if len(source.Locations) == 1 {
				m.dropped.Add(1)
			}
			settled = true
		}
	}
	return settled, nil
}

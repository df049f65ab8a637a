// Package replica lets outputs outlive their machine. A [Sender] uploads an output
// to other nodes and registers the copies. A [Keeper] is the other half, on each
// node: it takes uploads, restores copies that were lost, and drains the node.
package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/uploader"
	"github.com/sluice-shuffle/sluice/wire"
)

// MaxCopies is the most copies that a write can ask for.
const MaxCopies = 8

const (
	// rejoinTime is how long nodes take to join a tracker that has restarted. A
	// shortage of nodes is believed once it has lasted that long.
	rejoinTime = 3 * time.Second
	minPause   = 20 * time.Millisecond
	maxPause   = time.Second
	// maxFailures is how many nodes may fail an output before it is given up, or
	// tried again after a pause. It keeps a bad output from visiting every node.
	maxFailures = 2 * MaxCopies
)

// ErrTooFewCopies is in the error of a commit that could not make all its copies.
var ErrTooFewCopies = errors.New("too few copies")

// A Sender makes copies of outputs. It is safe for concurrent use.
type Sender struct {
	// Tracker may be nil if every job names its addresses. Nothing is then registered.
	Tracker  *tracker.Client
	Uploader *uploader.Uploader
	// Patience is how long nodes that are busy or out of reach are tried again,
	// when no other node can take their place.
	Patience time.Duration
}

// Commit returns once the output has the given number of copies and they are
// registered. The tracker keeps that number, and has lost copies restored.
func (s *Sender) Commit(ctx context.Context, job *Job, copies int) (tracker.Added, error) {
	// A copy does not count if its node has begun to drain, or was declared lost,
	// by the time that it is registered. Only the tracker can tell.
	for counted := len(job.Stored); ; {
		before := len(job.Stored)
		if err := s.upload(ctx, job, copies-counted); err != nil {
			return tracker.Added{}, fmt.Errorf("%w of output %v, %d of %d: %w", ErrTooFewCopies, job.ID, counted+len(job.Stored)-before, copies, err)
		}
		if s.Tracker == nil {
			return tracker.Added{Current: job.ID.Attempt, Copies: len(job.Stored)}, nil
		}
		added, err := s.register(ctx, job, copies)
		if err == nil && added.Ignored {
			err = s.checkRegistration(ctx, job)
		}
		if err != nil || added.Copies >= copies {
			return added, err
		}
		counted = added.Copies
	}
}

func (s *Sender) register(ctx context.Context, job *Job, want int) (tracker.Added, error) {
	added, err := s.Tracker.AddCopies(ctx, job.ID.ID, job.Status(), job.Stored, want)
	job.Registered = job.Registered || err == nil && !added.Ignored
	job.InDoubt = job.InDoubt || err != nil && !errors.Is(err, shuffle.ErrRemoved)
	return added, err
}

// checkRegistration fails unless the shuffle is still the one that the map began under.
func (s *Sender) checkRegistration(ctx context.Context, job *Job) error {
	_, err := member.Locate(ctx, s.Tracker, wire.TrackerLocate{Shuffle: job.ID.ID, Epoch: job.Epoch, Partitions: shuffle.Partition(0), Maps: []int{job.ID.Map}})
	if errors.Is(err, shuffle.ErrRemoved) {
		return shuffle.ErrLost.Errorf("the tracker ignored output %v: it began before the shuffle was registered anew", job.ID)
	}
	return err
}

// upload adds need places to job.Stored, or as many as it can.
func (s *Sender) upload(ctx context.Context, job *Job, need int) error {
	goal := len(job.Stored) + need
	var deadline time.Time
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		failures, err := s.tryNodes(ctx, job, goal)
		if err != nil || len(job.Stored) >= goal {
			return err
		}
		patience, cause := s.judge(job, failures)
		if deadline.IsZero() {
			deadline = time.Now().Add(patience)
		}
		if patience == 0 || !time.Now().Before(deadline) {
			return cause
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// judge says why too few nodes took an output, and how long it is worth trying again.
func (s *Sender) judge(job *Job, failures []error) (time.Duration, error) {
	passing := func(err error) bool { return errors.Is(err, shuffle.ErrUnavailable) || errors.Is(err, shuffle.ErrBusy) }
	switch {
	case slices.ContainsFunc(failures, passing):
		return s.Patience, errors.Join(failures...)
	case len(failures) > 0:
		return 0, errors.Join(failures...)
	case len(job.Among) > 0:
		return 0, shuffle.ErrUnavailable.Errorf("no other named address is left; those that drain or were declared lost do not count")
	}
	return min(s.Patience, rejoinTime), shuffle.ErrUnavailable.Errorf("no other node that has joined the tracker takes uploads, is up and has room")
}

// tryNodes uploads to one node after another, each at most once, until job.Stored
// has goal places or no node is left. It returns an error only if other nodes
// would not help.
func (s *Sender) tryNodes(ctx context.Context, job *Job, goal int) (failures []error, _ error) {
	var failed []string
	for len(job.Stored) < goal && len(failed) < maxFailures {
		targets, err := s.choose(ctx, job, goal-len(job.Stored), failed)
		if err != nil || len(targets) == 0 {
			return failures, err
		}
		results := make([]error, len(targets))
		var uploads sync.WaitGroup
		for i, target := range targets {
			uploads.Go(func() { results[i] = s.Uploader.Upload(ctx, target.Addr, job.ID, job.File, job.Index) })
		}
		uploads.Wait()
		var fatal error
		for i, err := range results {
			switch {
			case err == nil:
				job.Stored = append(job.Stored, targets[i])
				job.Uploads++
			case ctx.Err() != nil || errors.Is(err, shuffle.ErrRemoved) || errors.Is(err, shuffle.ErrClosed):
				fatal = err
			default:
				failed, failures = append(failed, targets[i].Addr), append(failures, err)
			}
		}
		if fatal != nil {
			return failures, fatal
		}
	}
	return failures, nil
}

// choose returns up to count places that neither have the output nor have failed.
func (s *Sender) choose(ctx context.Context, job *Job, count int, failed []string) ([]shuffle.Location, error) {
	holders := slices.Clone(job.Holders)
	for _, at := range job.Stored {
		holders = append(holders, at.Addr)
	}
	if len(job.Among) == 0 {
		return s.Tracker.Place(ctx, tracker.Placement{App: job.ID.App, Count: count, Bytes: job.Bytes(), Holders: holders, Exclude: failed})
	}
	var targets []shuffle.Location
	for i := range job.Among {
		// Starting from the map's number spreads a shuffle, and sends a repeated upload to the same place.
		addr := job.Among[(job.ID.Map+i)%len(job.Among)]
		if len(targets) < count && !slices.Contains(holders, addr) && !slices.Contains(failed, addr) {
			targets, holders = append(targets, ServiceAt(addr)), append(holders, addr)
		}
	}
	return targets, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

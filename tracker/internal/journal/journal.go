// Package journal keeps the tracker's records in a bbolt database. Changes that
// arrive while one commit is under way share the next.
package journal

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker/internal/state"
)

// maxQueued bounds the bytes of changes that wait for the disk.
const maxQueued = 256 << 20

// A Journal writes changes in the order of their versions. After a failed commit
// it keeps them, and tries again whenever a caller needs them stored.
type Journal struct {
	db      *database
	commit  func([]state.Change) error
	log     *slog.Logger
	wake    chan struct{} // holds one signal; closed by Close
	stopped chan struct{}

	mu               sync.Mutex
	queue            []state.Change // not yet being written
	queued           int            // bytes not yet stored, those being written included
	appended, stored uint64         // versions
	writing, next    *round         // writing is nil between commits
	err              error          // of the last commit
	commits          uint64
	closed           bool
}

// A round is one try at a commit.
type round struct {
	upTo uint64
	done chan struct{}
	err  error
}

func newRound() *round { return &round{done: make(chan struct{})} }

// Open opens or creates the database in dir, and locks it.
func Open(dir string, log *slog.Logger) (*Journal, error) {
	db, err := openDatabase(dir)
	if err != nil {
		return nil, err
	}
	j := &Journal{db: db, commit: db.commit, log: log, wake: make(chan struct{}, 1), stopped: make(chan struct{}), next: newRound()}
	go j.run()
	return j, nil
}

// Intercept has before called ahead of each commit, which fails with its error. It
// lets tests make the disk hang or fail, and must not be called during a commit.
func (j *Journal) Intercept(before func() error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.commit = func(changes []state.Change) error {
		if err := before(); err != nil {
			return err
		}
		return j.db.commit(changes)
	}
}

// Each calls record for every stored record, in the order of their keys. The
// slices are valid only during the call.
func (j *Journal) Each(record func(key, value []byte) error) error { return j.db.each(record) }

// Ready reports whether more changes may be made. They may not while too many
// are waiting, or while those of a failed commit still cannot be written.
func (j *Journal) Ready(ctx context.Context) error {
	j.mu.Lock()
	failed, queued, version := j.err != nil, j.queued, j.appended
	j.mu.Unlock()
	switch {
	case failed:
		return j.Wait(ctx, version)
	case queued > maxQueued:
		return shuffle.ErrBusy.Errorf("%d bytes of changes are waiting for the tracker's disk", queued)
	}
	return nil
}

// Append queues the changes that lead to a version. They are stored together or
// not at all. It must not be called after Close.
func (j *Journal) Append(changes []state.Change, version uint64) {
	if len(changes) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.queue = append(j.queue, changes...)
	j.queued += size(changes)
	j.appended = version
	j.signal()
}

func size(changes []state.Change) (n int) {
	const overhead = 64
	for _, c := range changes {
		n += overhead + len(c.Key) + len(c.Value)
	}
	return n
}

func (j *Journal) signal() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

// Wait returns nil once all that was appended up to a version is on the disk.
func (j *Journal) Wait(ctx context.Context, version uint64) error {
	j.mu.Lock()
	version = min(version, j.appended)
	r := j.next
	switch {
	case version <= j.stored:
		j.mu.Unlock()
		return nil
	case j.writing != nil && version <= j.writing.upTo:
		r = j.writing
	case !j.closed:
		j.signal()
	}
	j.mu.Unlock()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Status returns how many commits succeeded, and the error of the last one.
func (j *Journal) Status() (commits uint64, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.commits, j.err
}

const retryPause = time.Second

func (j *Journal) run() {
	defer close(j.stopped)
	for open := true; open; j.flush() {
		// A tracker that is not ready may get no call to prompt another try.
		var retry <-chan time.Time
		if _, err := j.Status(); err != nil {
			retry = time.After(retryPause)
		}
		select {
		case _, open = <-j.wake:
		case <-retry:
		}
	}
	j.next.err = j.err
	close(j.next.done)
}

func (j *Journal) flush() {
	j.mu.Lock()
	r, changes, wasFailing := j.next, j.queue, j.err != nil
	if len(changes) == 0 {
		j.mu.Unlock()
		return
	}
	r.upTo = j.appended
	j.writing, j.next, j.queue = r, newRound(), nil
	j.mu.Unlock()

	r.err = j.commit(changes)

	j.mu.Lock()
	j.writing, j.err = nil, r.err
	if r.err == nil {
		j.stored = r.upTo
		j.queued -= size(changes)
		j.commits++
	} else {
		j.queue = append(changes, j.queue...)
	}
	j.mu.Unlock()
	if r.err != nil && !wasFailing {
		j.log.Error("the tracker cannot write its database, and refuses changes until it can", "error", r.err)
	} else if r.err == nil && wasFailing {
		j.log.Info("the tracker can write its database again")
	}
	close(r.done)
}

// Close writes what is queued and closes the database. Call it once.
func (j *Journal) Close() error {
	j.mu.Lock()
	j.closed = true
	close(j.wake)
	j.mu.Unlock()
	<-j.stopped
	if err := j.db.close(); err != nil {
		return err
	}
	_, err := j.Status()
	return err
}

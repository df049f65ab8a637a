// Package member keeps a node in touch with the tracker. One long poll tells the
// tracker that the node is alive, and brings back news of removals and losses.
package member

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// Config says who joins, and where.
type Config struct {
	Tracker *tracker.Client
	Timeout time.Duration // the tracker client's; zero for its default
	Store   *blockstore.Store
	// Location is what the node announces. Without an address it only listens.
	Location shuffle.Location
	// Uploads says that the node takes uploads.
	Uploads bool
	// Forget drops what the node has cached of outputs that were deleted.
	Forget func(shuffle.Scope)
	Logger *slog.Logger
}

const (
	// The pause after a failed poll doubles from minPause to maxPause. It is
	// longer if the tracker refuses the call or the key, which it counts as an error.
	minPause        = 50 * time.Millisecond
	maxPause        = 2 * time.Second
	minRefusedPause = 10 * time.Second
	maxRefusedPause = 5 * time.Minute
	// maxPolls allows one poll, and the next one that makes the tracker answer it.
	maxPolls = 2
	// clearPause is how long the poll after news of a removal waits for the cleaner.
	// It can then say that the files are gone, and no further poll is needed for that.
	clearPause = 5 * time.Millisecond
)

// A Member is a node's session with the tracker.
type Member struct {
	config  Config
	cleaner *cleaner
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	changed chan struct{} // holds one signal, that there is something new to tell

	repairs  chan struct{} // holds one signal, that the node has copies to make
	joined   chan struct{} // closed at the first news
	draining atomic.Bool

	mu          sync.Mutex
	watches     map[wire.TrackerWatch]*watch
	unsupported bool // the tracker lacks the poll
	refusal     *wire.Error
}

// Join starts to poll in the background, and goes on through every fault until Close.
func Join(config Config) *Member {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	m := &Member{
		config: config, changed: make(chan struct{}, 1), repairs: make(chan struct{}, 1), joined: make(chan struct{}),
		watches: map[wire.TrackerWatch]*watch{},
	}
	m.life, m.end = context.WithCancel(context.Background())
	m.cleaner = newCleaner(config, func() { signal(m.changed) })
	m.running.Go(m.pollUntilClosed)
	m.running.Go(func() { m.cleaner.run(m.life) })
	return m
}

// Close ends the session, and the calls of Wait.
func (m *Member) Close() error {
	m.end()
	m.running.Wait()
	return nil
}

// Refusal returns why the tracker refuses the node's address, or nil.
func (m *Member) Refusal() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refusal == nil {
		return nil
	}
	return m.refusal
}

// SetDraining tells the tracker, now and after each of its restarts, that the node drains.
func (m *Member) SetDraining() {
	m.draining.Store(true)
	signal(m.changed)
}

// Repairs returns a channel that gets a signal when the tracker wants copies of
// outputs that the node holds.
func (m *Member) Repairs() <-chan struct{} { return m.repairs }

// Joined returns a channel that is closed once the tracker has answered a poll.
func (m *Member) Joined() <-chan struct{} { return m.joined }

// Recheck has a shuffle's files deleted soon if the tracker says that it was removed.
func (m *Member) Recheck(id shuffle.ID) {
	m.cleaner.add([]shuffle.Scope{shuffle.ShuffleScope(id)}, false)
}

// Check is Recheck at once.
func (m *Member) Check(ctx context.Context, id shuffle.ID) error {
	return m.cleaner.check(ctx, []shuffle.ID{id})
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// An exchange is one poll and its outcome.
type exchange struct {
	request wire.TrackerPoll
	sent    time.Time
	news    wire.TrackerNews
	err     error
}

func (m *Member) pollUntilClosed() {
	next := wire.TrackerPoll{Session: rand.Uint64(), Millis: max(1, (cmp.Or(m.config.Timeout, mux.DefaultTimeout) / 3).Milliseconds())}
	ended := make(chan *exchange, maxPolls)
	var pause time.Duration
	var retry <-chan time.Time    // not nil during a pause
	var clearing <-chan time.Time // not nil during a clearPause
	for open, due := 0, true; ; {
		if due && open < maxPolls && retry == nil {
			next.Sequence++
			next.Node, next.Cleared, next.Watches = m.describe(), m.cleaner.position(), m.watching()
			e := &exchange{request: next, sent: time.Now()}
			m.running.Go(func() {
				e.err = m.config.Tracker.Call(m.life, wire.KindTrackerPoll, &e.request, &e.news)
				ended <- e
			})
			open++
			due, clearing = false, nil
		}
		select {
		case <-m.life.Done():
			return
		case <-m.changed:
			due = true
		case <-clearing:
			due, clearing = true, nil
		case <-retry:
			retry = nil
		case e := <-ended:
			open--
			latest := e.request.Sequence == next.Sequence
			if latest && e.err == nil && len(e.news.Removed) > 0 {
				clearing = time.After(clearPause)
			} else {
				due = due || latest
			}
			if e.err == nil {
				if pause > 0 {
					m.config.Logger.Info("in touch with the tracker")
				}
				pause = 0
				m.hear(e, &next.Heard)
			} else if latest && m.life.Err() == nil {
				pause = m.fail(e.err, pause)
				retry = time.After(pause/2 + rand.N(pause/2))
			}
		}
	}
}

// hear acts on the news, and advances heard.
func (m *Member) hear(e *exchange, heard *wire.TrackerStamp) {
	select {
	case <-m.joined:
	default:
		close(m.joined)
	}
	m.cleaner.addNews(&e.news, e.sent)
	if e.news.Repairs {
		signal(m.repairs)
	}
	if e.news.Heard != e.request.Heard {
		*heard = e.news.Heard
		m.cleaner.advance(*heard)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.news.Refusal != nil && m.refusal == nil {
		m.config.Logger.Error("the tracker refuses this node's address", "error", e.news.Refusal)
	}
	m.unsupported, m.refusal = false, e.news.Refusal
	for _, change := range e.news.Changes {
		if change.Watch >= len(e.request.Watches) {
			continue
		}
		key := e.request.Watches[change.Watch]
		var err error
		if change.Removed {
			err = shuffle.ErrRemoved.Errorf("shuffle %v was removed", key.Shuffle)
		}
		m.finishLocked(key, e.news.Epoch, err)
	}
}

// fail notes a failed poll, and returns the pause before the next.
func (m *Member) fail(err error, lastPause time.Duration) time.Duration {
	if lastPause == 0 {
		m.config.Logger.Warn("out of touch with the tracker, and trying again", "error", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsupported = errors.Is(err, shuffle.ErrUnsupported)
	if m.unsupported {
		for key := range m.watches {
			m.finishLocked(key, 0, errNoNews)
		}
	}
	if m.unsupported || errors.Is(err, shuffle.ErrUnauthorized) {
		return min(max(2*lastPause, minRefusedPause), maxRefusedPause)
	}
	return min(max(2*lastPause, minPause), maxPause)
}

// describe returns what the node tells the tracker about itself.
func (m *Member) describe() wire.TrackerNode {
	node := wire.TrackerNode{Location: m.config.Location, Condition: wire.TrackerNodeFailing, Uploads: m.config.Uploads, Draining: m.draining.Load()}
	for _, disk := range m.config.Store.Disks() {
		node.Free += disk.Free
		node.Total += disk.Total
		if disk.Err == nil {
			node.Condition = wire.TrackerNodeSound
		} else if errors.Is(disk.Err, shuffle.ErrNoSpace) && node.Condition != wire.TrackerNodeSound {
			node.Condition = wire.TrackerNodeFull
		}
	}
	return node
}

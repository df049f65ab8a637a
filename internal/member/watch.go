package member

import (
	"context"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

var errNoNews = shuffle.ErrUnsupported.Errorf("the tracker is of a release that sends no news")

// A watch is shared by the callers that wait for the same news.
type watch struct {
	callers int
	done    chan struct{}
	// These are set before done is closed.
	epoch uint64
	err   error
}

// Wait blocks until the tracker has news for a watch. After a loss it returns the
// epoch to watch from next. It fails with [shuffle.ErrRemoved] if the registration
// was removed, and with [shuffle.ErrUnsupported] if the tracker sends no news.
func (m *Member) Wait(ctx context.Context, key wire.TrackerWatch) (uint64, error) {
	m.mu.Lock()
	if m.unsupported {
		m.mu.Unlock()
		return 0, errNoNews
	}
	w := m.watches[key]
	if w == nil {
		w = &watch{done: make(chan struct{})}
		m.watches[key] = w
		signal(m.changed)
	}
	w.callers++
	m.mu.Unlock()

	defer m.leave(key, w)
	select {
	case <-w.done:
		return w.epoch, w.err
	case <-ctx.Done():
		return 0, ctx.Err()
	case <-m.life.Done():
		return 0, shuffle.ErrClosed.Errorf("the node was closed")
	}
}

func (m *Member) leave(key wire.TrackerWatch, w *watch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w.callers--
	if w.callers == 0 && m.watches[key] == w {
		delete(m.watches, key)
	}
}

func (m *Member) finishLocked(key wire.TrackerWatch, epoch uint64, err error) {
	if w := m.watches[key]; w != nil {
		w.epoch, w.err = epoch, err
		close(w.done)
		delete(m.watches, key)
	}
}

// watching returns the watches for the next poll. If there are more than fit,
// each poll carries a random choice of them.
func (m *Member) watching() []wire.TrackerWatch {
	m.mu.Lock()
	defer m.mu.Unlock()
	var keys []wire.TrackerWatch
	for key := range m.watches {
		if len(keys) == wire.TrackerMaxItems {
			break
		}
		keys = append(keys, key)
	}
	return keys
}

package tracker

import (
	"context"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker/internal/state"
	"github.com/sluice-shuffle/sluice/wire"
)

// A poll is a node's long poll while the tracker holds its answer back.
type poll struct {
	*wire.TrackerPoll
	app    string // that the node's key is confined to, or ""
	member *member
	wake   chan struct{} // holds one signal
}

func (p *poll) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// poll answers a node's long poll once there is news that cannot wait, or its
// time is up.
func (r *Registry) poll(ctx context.Context, m *wire.TrackerPoll, c *call) (*wire.TrackerNews, error) {
	for _, w := range m.Watches {
		if err := c.permit(w.Shuffle.App); err != nil {
			return nil, err
		}
	}
	news := new(wire.TrackerNews)
	if m.Node.Location.Addr != "" {
		if err := checkAddress(m.Node.Location, c.Peer); err != nil {
			// The node is not listed, but it may still read, and so needs its news.
			news.Refusal = wire.ErrorOf(err)
			m.Node.Location = shuffle.Location{}
		}
	}
	p := &poll{TrackerPoll: m, app: c.App, wake: make(chan struct{}, 1)}
	if err := r.members.begin(p); err != nil {
		return nil, err
	}
	defer func() { r.members.end(p, ctx.Err() != nil) }()
	hold := time.NewTimer(holdTime(m.Millis))
	defer hold.Stop()
	for timeUp := false; ; {
		var version uint64
		err := r.peek(func() error {
			news.Epoch, news.Changes, version = r.state.Epoch(), r.state.Changes(m.Watches), r.state.Version()
			news.Repairs = r.state.HasRepairs(state.NodeKey{App: p.app, Addr: m.Node.Location.Addr})
			return nil
		})
		if err == nil && len(news.Changes) > 0 {
			err = r.awaitStored(ctx, version)
		}
		if err != nil {
			return nil, err
		}
		if r.members.answer(p, news, timeUp || len(news.Changes) > 0) {
			news.Fates = r.fatesOfFew(ctx, news.Removed)
			return news, nil
		}
		select {
		case <-p.wake:
		case <-hold.C:
			timeUp = true
		case <-r.closing:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// holdTime returns how long to hold a poll back. It takes off up to a tenth, so
// that the polls of idle nodes end together: waking the process for each by itself
// costs several times as much as answering it.
func holdTime(millis int64) time.Duration {
	hold := holdOf(millis)
	now := time.Now()
	return now.Add(hold).Truncate(hold / 10).Sub(now)
}

// begin notes what a poll says, and makes it the one that its node waits for.
func (ms *members) begin(p *poll) error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	now, key := time.Now(), sessionKey{p.app, p.Session}
	m := ms.bySession[key]
	if m == nil {
		if len(ms.bySession) >= maxMembers {
			ms.forgetLocked(now)
		}
		if len(ms.bySession) >= maxMembers {
			return shuffle.ErrLimit.Errorf("%d nodes are in touch with the tracker, which is the limit", maxMembers)
		}
		m = &member{node: p.Node}
		ms.bySession[key] = m
	}
	p.member = m
	if p.Sequence < m.sequence {
		return nil // A later poll has overtaken this one.
	}
	m.wake()
	m.poll, m.sequence, m.heard = p, p.Sequence, now
	// A session keeps the address that it began with, so it is listed only once.
	p.Node.Location = m.node.Location
	m.node = p.Node
	if addr := m.node.Location.Addr; addr != "" {
		at := state.NodeKey{App: p.app, Addr: addr}
		if last := ms.byAddr[at]; last != nil {
			m.reported = last.reported
		} else {
			m.reported = state.NodeUnknown
		}
		ms.byAddr[at] = m
		ms.reportLocked(at, m, m.status(now, ms.repairAfter))
	}
	if p.Cleared.Incarnation == ms.incarnation {
		m.cleared = p.Cleared.Version
	}
	if m.progress != nil {
		close(m.progress)
		m.progress = nil
	}
	for _, w := range p.Watches {
		if ms.watchers[w.Shuffle] == nil {
			ms.watchers[w.Shuffle] = map[*poll]struct{}{}
		}
		ms.watchers[w.Shuffle][p] = struct{}{}
	}
	return nil
}

func (ms *members) end(p *poll, broken bool) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, w := range p.Watches {
		delete(ms.watchers[w.Shuffle], p)
		if len(ms.watchers[w.Shuffle]) == 0 {
			delete(ms.watchers, w.Shuffle)
		}
	}
	if m := p.member; m.poll == p {
		grace := pollGrace
		if broken {
			grace = brokenGrace
		}
		m.poll, m.due = nil, time.Now().Add(grace)
	}
}

// answer adds the removals to the news and returns true, if the poll is due or
// has a reason of its own to end.
func (ms *members) answer(p *poll, news *wire.TrackerNews, due bool) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := p.member
	if m.poll != p {
		news.Heard = p.Heard
		return true
	}
	behind := ms.position - p.Heard.Version
	missed := p.Heard.Incarnation != ms.incarnation || behind > uint64(len(ms.removals))
	if !due && !missed && !m.prompted && p.Heard.Version >= m.wanted {
		return false
	}
	news.Heard = wire.TrackerStamp{Incarnation: ms.incarnation, Version: ms.position}
	news.CheckAll = missed || m.checkAll
	news.Repairs = news.Repairs || m.prompted
	m.checkAll, m.prompted = false, false
	if news.CheckAll {
		return true
	}
	for _, scope := range ms.removals[len(ms.removals)-int(behind):] {
		if app, _ := scope.App(); p.app == "" || p.app == app {
			news.Removed = append(news.Removed, scope)
		}
	}
	return true
}

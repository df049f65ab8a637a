// Package service puts a tracker on an engine's port, alone or beside map outputs.
package service

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// New returns a service, for engine.Options.Services, that answers the tracker's
// calls from registry. Close the engine first, and then the registry.
func New(registry *tracker.Registry) engine.Service {
	return service{registry, make(chan struct{}, runtime.GOMAXPROCS(0))}
}

type service struct {
	registry *tracker.Registry
	building chan struct{} // bounds the long answers that are not yet the engine's to count
}

// turnTime ends the turn of a call that waits for a stuck disk.
const turnTime = time.Second

func (s service) endTurn() { <-s.building }

func (service) Handles(kind wire.Kind) bool { return kind.IsTracker() }

// hasLongAnswer reports whether a call's answer can be large, and is never held back.
func hasLongAnswer(call engine.Call) bool {
	switch call.Kind {
	case wire.KindTrackerLookup, wire.KindTrackerLocate, wire.KindTrackerTotals, wire.KindTrackerMissing, wire.KindTrackerNodes, wire.KindTrackerRepairs:
		return true
	case wire.KindTrackerFollow:
		var m wire.TrackerFollow
		return m.Decode(call.Body) == nil && m.Millis == 0
	}
	return false
}

func (s service) Call(ctx context.Context, call engine.Call) (wire.Message, error) {
	request := tracker.Request{Kind: call.Kind, Body: call.Body, Peer: cmp.Or(call.Peer, "unknown"), App: call.App}
	if hasLongAnswer(call) {
		select {
		case s.building <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		turn := time.AfterFunc(turnTime, s.endTurn)
		defer func() {
			if turn.Stop() {
				s.endTurn()
			}
		}()
	}
	reply, err := s.registry.Answer(ctx, request)
	// From afar that is a restart, and worth a retry. An engine that stops cancels polls.
	polls := call.Kind == wire.KindTrackerPoll || call.Kind == wire.KindTrackerFollow
	if errors.Is(err, shuffle.ErrClosed) || polls && errors.Is(err, context.Canceled) {
		return nil, shuffle.ErrUnavailable.Errorf("the tracker is stopping")
	}
	return reply, err
}

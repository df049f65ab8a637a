package state

import "github.com/sluice-shuffle/sluice/shuffle"

// Events are what nodes and waiting calls are told of.
type Events struct {
	Arrived   []shuffle.ID    // shuffles in which a map got a new attempt
	Completed []shuffle.ID    // shuffles whose last map got an output
	Changed   []shuffle.ID    // shuffles that lost an output, were removed or expired
	Removed   []shuffle.Scope // shuffles and apps
	Repairers []NodeKey       // nodes that had no repairs to do for an app, and now have
}

// TakeEvents returns the events since it was last called.
func (s *State) TakeEvents() Events {
	events := s.events
	s.events = Events{}
	return events
}

func (s *State) noteChange(id shuffle.ID) { s.events.Changed = appendOnce(s.events.Changed, id) }

func (s *State) noteIfComplete(t *table) {
	if t.done == len(t.maps) {
		s.events.Completed = appendOnce(s.events.Completed, t.id)
	}
}

// appendOnce appends an id unless it is the last already.
func appendOnce(ids []shuffle.ID, id shuffle.ID) []shuffle.ID {
	if n := len(ids); n > 0 && ids[n-1] == id {
		return ids
	}
	return append(ids, id)
}

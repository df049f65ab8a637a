package shuffle

import "strings"

// A Scope selects outputs to list or remove: those of an app, those of a
// shuffle, or a single one. The zero Scope selects everything; it can be listed
// but not removed.
type Scope struct {
	id    OutputID
	depth int
}

// AppScope selects every output of an app.
func AppScope(app string) Scope { return Scope{OutputID{ID: ID{App: app}}, depthApp} }

// ShuffleScope selects every output of a shuffle.
func ShuffleScope(id ID) Scope { return Scope{OutputID{ID: id}, depthShuffle} } //nolint:revive // one of three; Scope is the type

// OutputScope selects one output.
func OutputScope(id OutputID) Scope { return Scope{id, depthOutput} }

// ParseScope reads an app name, an [ID] or an [OutputID]. Empty text selects
// everything.
func ParseScope(text string) (Scope, error) {
	if text == "" {
		return Scope{}, nil
	}
	depth := min(strings.Count(text, "/")+1, depthOutput)
	id, err := parse(text, depth, "APP[/SHUFFLE[/MAP.ATTEMPT]]")
	if err != nil {
		return Scope{}, err
	}
	return Scope{id.OutputID, depth}, nil
}

// App returns the app that the scope lies within, if there is one.
func (s Scope) App() (string, bool) { return s.id.App, s.depth >= depthApp }

// Shuffle returns the shuffle that the scope lies within, if there is one.
func (s Scope) Shuffle() (ID, bool) { return s.id.ID, s.depth >= depthShuffle }

// Output returns the output, if the scope is a single one.
func (s Scope) Output() (OutputID, bool) { return s.id, s.depth == depthOutput }

// Contains reports whether the scope selects the output.
func (s Scope) Contains(id OutputID) bool {
	switch s.depth {
	case depthApp:
		return id.App == s.id.App
	case depthShuffle:
		return id.ID == s.id.ID
	case depthOutput:
		return id == s.id
	}
	return true
}

// Validate reports whether the name in the scope is valid.
func (s Scope) Validate() error {
	if s.depth == 0 {
		return nil
	}
	return s.id.Validate()
}

func (s Scope) String() string {
	switch s.depth {
	case depthShuffle:
		return s.id.ID.String()
	case depthOutput:
		return s.id.String()
	}
	return s.id.App
}

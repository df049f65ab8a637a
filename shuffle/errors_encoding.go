package shuffle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strconv"
)

// encodedBlockError is a BlockError as it travels. Fields may be added, and none
// may change.
type encodedBlockError struct {
	App       string        `json:"app"`
	Shuffle   int           `json:"shuffle"`
	Map       int           `json:"map"`
	Attempt   int64         `json:"attempt"`
	Partition int           `json:"partition"`
	Executor  string        `json:"executor"`
	Addr      string        `json:"addr"`
	Service   bool          `json:"service"`
	Content   string        `json:"content"`        // in hex, since many readers of JSON round 64 bits
	Maps      []int         `json:"maps,omitempty"` // if there are several
	Cause     *encodedCause `json:"cause,omitempty"`
}

// An encodedCause is what is kept of an error: its text, and the names of what it
// matches, the outermost Kind first.
type encodedCause struct {
	Text  string   `json:"text"`
	Kinds []string `json:"kinds,omitempty"`
}

type namedError struct {
	name string
	err  error
}

// matchable returns the errors that a decoded cause can match.
func matchable() []namedError {
	var all []namedError
	for k := Kind(1); k.known(); k++ {
		all = append(all, namedError{k.Name(), k})
	}
	return append(all, namedError{"canceled", context.Canceled}, namedError{"deadline_exceeded", context.DeadlineExceeded})
}

func encodeCause(err error) *encodedCause {
	if err == nil {
		return nil
	}
	c := &encodedCause{Text: err.Error()}
	if outermost, ok := errors.AsType[Kind](err); ok {
		c.Kinds = []string{outermost.Name()}
	}
	for _, m := range matchable() {
		if errors.Is(err, m.err) && !slices.Contains(c.Kinds, m.name) {
			c.Kinds = append(c.Kinds, m.name)
		}
	}
	return c
}

func (c *encodedCause) Error() string { return c.Text }

// Unwrap takes a name from a later release for ErrInternal.
func (c *encodedCause) Unwrap() []error {
	all, errs := matchable(), make([]error, len(c.Kinds))
	for i, name := range c.Kinds {
		errs[i] = ErrInternal
		if at := slices.IndexFunc(all, func(m namedError) bool { return m.name == name }); at >= 0 {
			errs[i] = all[at].err
		}
	}
	return errs
}

// MarshalJSON implements [json.Marshaler].
func (e BlockError) MarshalJSON() ([]byte, error) {
	b, l := e.Block, e.Location
	maps := e.Maps()
	if len(maps) == 1 {
		maps = nil
	}
	return json.Marshal(encodedBlockError{
		Maps: maps,
		App:  b.App, Shuffle: b.Shuffle, Map: b.Map, Attempt: b.Attempt, Partition: b.Partition,
		Executor: l.Executor, Addr: l.Addr, Service: l.Service, Content: e.Content.String(), Cause: encodeCause(e.Err),
	})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (e *BlockError) UnmarshalJSON(b []byte) error {
	var x encodedBlockError
	err := json.Unmarshal(b, &x)
	content, notHex := strconv.ParseUint(cmp.Or(x.Content, "0"), 16, 64)
	if err = cmp.Or(err, notHex); err != nil {
		return ErrInvalid.Errorf("decoding a block error: %w", err)
	}
	*e = BlockError{
		Block:    ID{App: x.App, Shuffle: x.Shuffle}.Output(x.Map, x.Attempt).Block(x.Partition),
		Location: Location{Executor: x.Executor, Addr: x.Addr, Service: x.Service},
		Content:  ContentID(content),
	}
	if x.Cause != nil {
		e.Err = x.Cause
		*e = *e.WithMaps(x.Maps)
	}
	return nil
}

// GobEncode implements [encoding/gob.GobEncoder].
func (e BlockError) GobEncode() ([]byte, error) { return e.MarshalJSON() }

// GobDecode implements [encoding/gob.GobDecoder].
func (e *BlockError) GobDecode(b []byte) error { return e.UnmarshalJSON(b) }

// LogValue has the error logged as its text, like any other, and not as its JSON.
func (e *BlockError) LogValue() slog.Value { return slog.StringValue(e.Error()) }

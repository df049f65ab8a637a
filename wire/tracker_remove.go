package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// TrackerRemoveOutput forgets one attempt at one location.
type TrackerRemoveOutput struct {
	Output   shuffle.OutputID
	Location shuffle.Location
	Content  shuffle.ContentID // zero for any
}

// Append implements Message.
func (m *TrackerRemoveOutput) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(appendTrackerLocation(appendOutputID(b, m.Output), m.Location), uint64(m.Content))
}

// Decode implements Message.
func (m *TrackerRemoveOutput) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerRemoveOutput{Output: c.outputID(), Location: c.trackerLocation(), Content: shuffle.ContentID(c.fixed64())}
	return c.err
}

// TrackerLoss declares an executor or a host lost.
type TrackerLoss struct {
	App   string // "" for every app that the caller may touch
	Name  string
	Token uint64 // random for each call, the same in its retries; 0 for none
}

// Append implements Message.
func (m *TrackerLoss) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(appendBytes(appendBytes(b, m.App), m.Name), m.Token)
}

// Decode implements Message.
func (m *TrackerLoss) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerLoss{App: c.app(), Name: c.name(), Token: c.fixed64()}
	return c.err
}

// TrackerApp is a request that only names an app.
type TrackerApp struct{ App string }

// Append implements Message.
func (m *TrackerApp) Append(b []byte) []byte { return appendBytes(b, m.App) }

// Decode implements Message.
func (m *TrackerApp) Decode(body []byte) error {
	c := cursor{b: body}
	m.App = c.app()
	return c.err
}

// TrackerCount says how many outputs a removal forgot.
type TrackerCount struct{ Outputs int }

// Append implements Message.
func (m *TrackerCount) Append(b []byte) []byte { return appendInt(b, m.Outputs) }

// Decode implements Message.
func (m *TrackerCount) Decode(body []byte) error {
	c := cursor{b: body}
	m.Outputs = c.int()
	return c.err
}

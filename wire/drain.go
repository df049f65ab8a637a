package wire

// KindDrain asks a node to move its outputs to others.
const KindDrain Kind = 0x18

// A Drain starts a drain, unless one is under way. The answer comes when that has
// ended or within a second, and is a [DrainProgress] or the drain's failure.
type Drain struct {
	// Resume asks about the last drain, even if it has ended, and starts none.
	Resume bool
}

// Append implements Message.
func (d *Drain) Append(b []byte) []byte { return appendBool(b, d.Resume) }

// Decode implements Message.
func (d *Drain) Decode(body []byte) error {
	c := cursor{b: body}
	d.Resume = c.bool()
	return c.err
}

// A DrainProgress says how far a drain has come.
type DrainProgress struct {
	Outputs int   // that the node has copied to others
	Bytes   int64 // that it sent for those
	Left    int   // outputs that still lack copies
	// Moved says that no output lacks copies and the tracker sends no more readers.
	// The node then waits for its transfers.
	Moved     bool
	Transfers int  // fetches and uploads under way, once Moved
	Done      bool // it is safe to stop the node
}

// Append implements Message.
func (p *DrainProgress) Append(b []byte) []byte {
	b = appendInt(appendInt(appendInt(b, p.Outputs), p.Bytes), p.Left)
	return appendBool(appendInt(appendBool(b, p.Moved), p.Transfers), p.Done)
}

// Decode implements Message.
func (p *DrainProgress) Decode(body []byte) error {
	c := cursor{b: body}
	*p = DrainProgress{Outputs: c.int(), Bytes: c.int64(), Left: c.int(), Moved: c.bool(), Transfers: c.int(), Done: c.bool()}
	return c.err
}

package wire

// A Batch answers several spans of one request with one frame. It is a table of
// [Data] entries, and the frame is followed by their payloads, back to back.
//
// The entries stay encoded, so that neither side allocates for them: a sender calls
// Add for each, and a receiver Next.
type Batch struct {
	count   int
	entries []byte
}

// Len returns how many entries were added, or are left to be read.
func (b *Batch) Len() int { return b.count }

// Size returns how many bytes the entries take.
func (b *Batch) Size() int { return len(b.entries) }

// Reset empties a batch that was filled with Add, and keeps its memory.
func (b *Batch) Reset() { b.count, b.entries = 0, b.entries[:0] }

// Add appends an entry.
func (b *Batch) Add(d *Data) {
	b.count++
	b.entries = d.Append(b.entries)
}

// Next removes the first entry, and decodes it into d.
func (b *Batch) Next(d *Data) error {
	c := cursor{b: b.entries}
	if b.count == 0 {
		c.malformed("a batch has no more entries")
		return c.err
	}
	d.decode(&c)
	b.count--
	b.entries = c.b
	return c.err
}

// Append implements Message.
func (b *Batch) Append(body []byte) []byte { return appendBytes(appendInt(body, b.count), b.entries) }

// Decode implements Message. The entries alias body, and are checked by Next.
func (b *Batch) Decode(body []byte) error {
	const leastEntry = 5
	c := cursor{b: body}
	b.count = int(c.upTo(MaxSpans, "the number of answers in a batch"))
	b.entries = c.bytes(MaxBody, "the length of a batch's table")
	if b.count*leastEntry > len(b.entries) {
		b.count = 0
		c.malformed("the number of answers in a batch is more than its table holds")
	}
	return c.err
}

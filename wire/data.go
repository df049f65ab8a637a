package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Data answers a span with its first blocks, or all of them. The frame is
// followed by their bytes, back to back.
type Data struct {
	Span      int // its position in the request
	Payload   int // how many bytes follow the frame
	Content   shuffle.ContentID
	Checksums bool // whether the blocks have them
	Blocks    []Block
	// Next is the length of the first block that was left out, if one was.
	Next int64
}

// A Block describes one block of a [Data].
type Block struct {
	Length   int64  // of the whole block
	Checksum uint32 // of the piece asked for
}

// PieceLen returns the length of one piece of the block: 0 past its end.
func (b Block) PieceLen(piece int) int {
	return int(min(max(b.Length-int64(piece)*shuffle.PieceSize, 0), shuffle.PieceSize))
}

const (
	dataChecksums = 1 << iota
	dataContent
)

// Append implements Message. A Content of zero takes no room: servers send it
// only where the span accepted any.
func (d *Data) Append(b []byte) []byte {
	var flags byte
	if d.Checksums {
		flags |= dataChecksums
	}
	if d.Content != 0 {
		flags |= dataContent
	}
	b = append(appendInt(appendInt(b, d.Span), d.Payload), flags)
	if d.Content != 0 {
		b = binary.BigEndian.AppendUint64(b, uint64(d.Content))
	}
	b = appendInt(b, len(d.Blocks))
	for _, block := range d.Blocks {
		b = appendInt(b, block.Length)
		if d.Checksums && block.Length > 0 {
			b = binary.BigEndian.AppendUint32(b, block.Checksum)
		}
	}
	return appendInt(b, d.Next)
}

// Decode implements Message. It reuses the room in Blocks.
func (d *Data) Decode(body []byte) error {
	c := cursor{b: body}
	d.decode(&c)
	return c.err
}

func (d *Data) decode(c *cursor) {
	const maxLength = 1 << 50
	d.Span = int(c.upTo(MaxSpans-1, "the position of a span"))
	d.Payload = int(c.upTo(shuffle.PieceSize, "the length of a payload"))
	flags := c.byte()
	d.Checksums, d.Content, d.Blocks = flags&dataChecksums != 0, 0, d.Blocks[:0]
	if flags&dataContent != 0 {
		d.Content = shuffle.ContentID(c.fixed64())
	}
	for range c.count(MaxSpanBlocks, 1, "the number of blocks in an answer") {
		block := Block{Length: c.upTo(maxLength, "the length of a block")}
		if d.Checksums && block.Length > 0 {
			block.Checksum = c.fixed32()
		}
		d.Blocks = append(d.Blocks, block)
	}
	d.Next = c.upTo(maxLength, "the length of a block")
}

// A Failed answers a span that cannot be served. Its neighbours are unaffected.
type Failed struct {
	Span int
	Err  Error
}

// Append implements Message.
func (f *Failed) Append(b []byte) []byte { return f.Err.Append(appendInt(b, f.Span)) }

// Decode implements Message.
func (f *Failed) Decode(body []byte) error {
	c := cursor{b: body}
	f.Span = int(c.upTo(MaxSpans-1, "the position of a span"))
	f.Err.decode(&c)
	return c.err
}

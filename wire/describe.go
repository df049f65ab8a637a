package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// MaxDescribed is the most blocks, and the most checksums, in one [Description].
const MaxDescribed = 1 << 16

// metadataOnlyMark follows the page number of a Describe with MetadataOnly set.
const metadataOnlyMark = 1

// A Describe asks for an output's index. The answer is a [Description].
type Describe struct {
	Output shuffle.OutputID
	Page   int
	// MetadataOnly asks for a Description with no blocks or checksums. A server that
	// predates it sends them all the same.
	MetadataOnly bool
	// Content goes with MetadataOnly. Unless it is zero, a server that has cached the
	// metadata of this content need not look at what is stored now.
	Content shuffle.ContentID
}

// Append implements Message.
func (d *Describe) Append(b []byte) []byte {
	b = appendInt(appendOutputID(b, d.Output), d.Page)
	if d.MetadataOnly {
		b = binary.BigEndian.AppendUint64(append(b, metadataOnlyMark), uint64(d.Content))
	}
	return b
}

// Decode implements Message.
func (d *Describe) Decode(body []byte) error {
	c := cursor{b: body}
	d.Output, d.Page = c.outputID(), int(c.upTo(MaxDescribed, "a page number"))
	d.MetadataOnly = len(c.b) > 0 && c.byte() == metadataOnlyMark
	d.Content = 0
	if d.MetadataOnly {
		d.Content = shuffle.ContentID(c.fixed64())
	}
	return c.err
}

// A Description is one page of an index: its blocks and checksums from
// page × MaxDescribed on, and on page 0 its metadata.
type Description struct {
	shuffle.Index
	More bool // another page follows
}

// Append implements Message.
func (d *Description) Append(b []byte) []byte {
	b = appendInt(binary.BigEndian.AppendUint64(appendBool(b, d.More), uint64(d.Content)), len(d.Blocks))
	var end int64
	for _, block := range d.Blocks {
		b = appendInt(binary.AppendVarint(b, block.Offset-end), block.Length)
		end = block.Offset + block.Length
	}
	b = appendInt(b, len(d.Checksums))
	for _, sum := range d.Checksums {
		b = binary.BigEndian.AppendUint32(b, sum)
	}
	return appendBytes(b, d.Metadata)
}

// Decode implements Message. It keeps no reference to body.
func (d *Description) Decode(body []byte) error {
	c := cursor{b: body}
	d.More, d.Content = c.bool(), shuffle.ContentID(c.fixed64())
	d.Blocks = make([]shuffle.Extent, c.count(MaxDescribed, 2, "the number of blocks on a page"))
	var end int64
	for i := range d.Blocks {
		d.Blocks[i] = shuffle.Extent{Offset: end + c.varint(), Length: c.int64()}
		end = d.Blocks[i].Offset + d.Blocks[i].Length
	}
	d.Checksums = make([]uint32, c.count(MaxDescribed, 4, "the number of checksums on a page"))
	for i := range d.Checksums {
		d.Checksums[i] = c.fixed32()
	}
	d.Metadata = append([]byte(nil), c.bytes(shuffle.MaxMetadata, "the length of metadata")...)
	return c.err
}

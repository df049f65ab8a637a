package wire

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// The frames of an upload, in the order in which they are sent. A Reply ends it.
const (
	KindUpload         Kind = 0x13
	KindUploadIndex    Kind = 0x14 // one page of the index
	KindUploadReady    Kind = 0x15 // the server asks for the body
	KindUploadProgress Kind = 0x16 // the server is still at work
)

// A page holds at most this much, which keeps its frame under 64 KiB.
const (
	pageEntries  = 4096
	pageMetadata = 8 << 10
)

const maxUploadChecksums = 1 << 24

// An Upload offers an output to a server. Its index follows as [UploadIndex] pages.
type Upload struct {
	Output  shuffle.OutputID
	Content shuffle.ContentID
	// Partitions, Checksums and MetadataLen are the totals of the pages.
	Partitions, Checksums, MetadataLen int
	// ProgressEvery is how often the client wants to hear that the upload advances, in
	// whole milliseconds up to an hour. Zero means never.
	ProgressEvery time.Duration
}

// Append implements Message.
func (u *Upload) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(appendOutputID(b, u.Output), uint64(u.Content))
	b = appendInt(appendInt(appendInt(b, u.Partitions), u.Checksums), u.MetadataLen)
	return appendInt(b, min(u.ProgressEvery, time.Hour).Milliseconds())
}

// Decode implements Message.
func (u *Upload) Decode(body []byte) error {
	c := cursor{b: body}
	u.Output, u.Content = c.outputID(), shuffle.ContentID(c.fixed64())
	u.Partitions = int(c.upTo(shuffle.MaxPartitions, "the number of partitions"))
	u.Checksums = int(c.upTo(maxUploadChecksums, "the number of checksums"))
	u.MetadataLen = int(c.upTo(shuffle.MaxMetadata, "the length of metadata"))
	u.ProgressEvery = time.Duration(c.upTo(time.Hour.Milliseconds(), "the interval of progress reports")) * time.Millisecond
	return c.err
}

// An UploadIndex is one page of an upload's index. Each field continues that of the
// page before. There are no offsets, since the body has the blocks back to back.
type UploadIndex struct {
	Lengths   []int64
	Checksums []uint32
	Metadata  []byte
}

// UploadPages cuts an index into pages. A page is valid until the next one.
func UploadPages(index *shuffle.Index) iter.Seq[*UploadIndex] {
	return func(yield func(*UploadIndex) bool) {
		rest := *index
		page := UploadIndex{Lengths: make([]int64, 0, min(len(rest.Blocks), pageEntries))}
		for len(rest.Blocks)+len(rest.Checksums)+len(rest.Metadata) > 0 {
			page.Lengths = page.Lengths[:0]
			for _, block := range takeFirst(&rest.Blocks, pageEntries) {
				page.Lengths = append(page.Lengths, block.Length)
			}
			page.Checksums = takeFirst(&rest.Checksums, pageEntries)
			page.Metadata = takeFirst(&rest.Metadata, pageMetadata)
			if !yield(&page) {
				return
			}
		}
	}
}

// takeFirst removes up to n members from the start of a list, and returns them.
func takeFirst[T any](list *[]T, n int) []T {
	first := (*list)[:min(n, len(*list))]
	*list = (*list)[len(first):]
	return first
}

// Append implements Message.
func (p *UploadIndex) Append(b []byte) []byte {
	b = appendInt(b, len(p.Lengths))
	for _, length := range p.Lengths {
		b = appendInt(b, length)
	}
	b = appendInt(b, len(p.Checksums))
	for _, sum := range p.Checksums {
		b = binary.BigEndian.AppendUint32(b, sum)
	}
	return appendBytes(b, p.Metadata)
}

// Decode implements Message.
func (p *UploadIndex) Decode(body []byte) error {
	c := cursor{b: body}
	p.Lengths = make([]int64, c.count(pageEntries, 1, "the number of blocks on a page"))
	for i := range p.Lengths {
		p.Lengths[i] = c.upTo(maxUploadChecksums*shuffle.PieceSize, "the length of a block")
	}
	p.Checksums = make([]uint32, c.count(pageEntries, 4, "the number of checksums on a page"))
	for i := range p.Checksums {
		p.Checksums[i] = c.fixed32()
	}
	p.Metadata = c.bytes(pageMetadata, "the length of metadata on a page")
	return c.err
}

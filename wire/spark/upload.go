package spark

import (
	"math"
	"strings"
)

// Upload describes a map output. As the Text of an [UploadStream] it precedes the
// output's bytes, and the reply is empty. As an RPC it only offers them, and the reply
// is [Wanted].
type Upload struct {
	AppAttempt
	Shuffle int32
	Map     int64
	Lengths []int64 // one for each partition
	// Checksums has the CRC32C of each piece of each partition, in order. A piece has
	// 1 MiB, unless it is a partition's last.
	Checksums []uint32
}

// Append implements Message.
func (m *Upload) Append(b []byte) []byte {
	b = appendInt64(appendInt32(m.begin(b, KindUpload), m.Shuffle), m.Map)
	b = appendInt32(appendInt64s(b, m.Lengths), len(m.Checksums))
	for _, sum := range m.Checksums {
		b = appendInt32(b, int32(sum))
	}
	return b
}

// Decode implements Message.
func (m *Upload) Decode(body []byte) error {
	c := open(body, KindUpload)
	*m = Upload{c.appAttempt(), c.int32(), c.int64(), c.int64s(), make([]uint32, c.count(4))}
	for i := range m.Checksums {
		m.Checksums[i] = uint32(c.int32())
	}
	return c.err
}

// Wanted answers an offer: false if the server has the output already. It has no Kind.
type Wanted bool

// Append implements Message.
func (m *Wanted) Append(b []byte) []byte {
	if *m {
		return append(b, 1)
	}
	return append(b, 0)
}

// Decode implements Message.
func (m *Wanted) Decode(body []byte) error {
	c := cursor{b: body}
	*m = c.byte() != 0
	return c.err
}

// ParseUploadExecutor reads the made-up executor id under which uploads are fetched:
// sluice-ATTEMPT-TEXT, with any text.
func ParseUploadExecutor(id string) (attempt int64, ok bool) {
	rest, ok := strings.CutPrefix(id, "sluice-")
	if !ok {
		return 0, false
	}
	attempt, rest, ok = number(rest, math.MaxInt64)
	return attempt, ok && strings.HasPrefix(rest, "-")
}

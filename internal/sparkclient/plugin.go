package sparkclient

import (
	"bytes"
	"context"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

// Gather makes a gathered read, as Sluice's plug-in does, and hands every chunk to visit.
// byName asks for the chunks as Spark does to fetch to disk.
func (c *Conn) Gather(ctx context.Context, request *spark.Gather, byName bool, visit func(Part) error) (*spark.Gathered, error) {
	var reply spark.Gathered
	if err := c.Call(ctx, request, &reply); err != nil {
		return nil, err
	}
	kind := spark.ChunkRequest
	if byName {
		kind = spark.StreamRequest
	}
	return &reply, c.readStream(ctx, spark.StreamHandle{Stream: reply.Stream, Chunks: int32(len(reply.ChunkEnds))}, visit, kind)
}

// Describe returns the message that announces an output with these blocks, and its body.
func Describe(attempt spark.AppAttempt, shuffleID int32, mapID int64, blocks [][]byte) (m *spark.Upload, body []byte) {
	m = &spark.Upload{AppAttempt: attempt, Shuffle: shuffleID, Map: mapID}
	for _, block := range blocks {
		m.Lengths = append(m.Lengths, int64(len(block)))
		for piece := range slices.Chunk(block, shuffle.PieceSize) {
			m.Checksums = append(m.Checksums, shuffle.Checksum(piece))
		}
	}
	return m, bytes.Join(blocks, nil)
}

// Upload sends a map output, and waits until the server has committed it.
func (c *Conn) Upload(ctx context.Context, m *spark.Upload, body []byte) error {
	pending := &call{done: make(chan error, 1), reply: func([]byte) error { return nil }}
	return c.exchange(ctx, pending.done, func(b []byte) []byte {
		h := spark.Header{Type: spark.UploadStream, ID: c.await(pending), Text: m.Append(nil), BodyLen: int64(len(body))}
		return append(h.Append(b), body...)
	})
}

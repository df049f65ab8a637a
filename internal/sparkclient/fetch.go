package sparkclient

import (
	"context"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

// WholeBlock is the size up to which a block always comes as a single Part.
const WholeBlock = 64 << 10

// A Part is a run of one block's bytes. A block's parts come in order; an empty
// block has one.
type Part struct {
	Chunk  int    // the block's place in the request
	Offset int64  // of Data in the block
	Size   int64  // of the whole block
	Data   []byte // valid during the callback
}

// Last reports whether the part ends its block.
func (p Part) Last() bool { return p.Offset+int64(len(p.Data)) == p.Size }

type fetch struct {
	handle   spark.StreamHandle
	visit    func(Part) error
	answered []bool
	left     int
	err      error
	done     chan error
}

// Fetch opens a stream with request, a *spark.FetchBlocks or *spark.OpenBlocks,
// asks for all its chunks at once, and hands every block to visit. The callbacks of
// one Conn run one at a time, on its reader. After the first failure, the
// server's or visit's, the remaining blocks are dropped.
func (c *Conn) Fetch(ctx context.Context, request spark.Message, visit func(Part) error) error {
	return c.fetch(ctx, request, visit, spark.ChunkRequest)
}

// FetchStreams is Fetch by the requests that Spark uses to fetch to disk.
func (c *Conn) FetchStreams(ctx context.Context, request spark.Message, visit func(Part) error) error {
	return c.fetch(ctx, request, visit, spark.StreamRequest)
}

func (c *Conn) fetch(ctx context.Context, request spark.Message, visit func(Part) error, kind spark.Type) error {
	var chunks int
	switch m := request.(type) {
	case *spark.FetchBlocks:
		chunks = m.Chunks()
	case *spark.OpenBlocks:
		chunks = len(m.Blocks)
	default:
		return shuffle.ErrInvalid.Errorf("a %T opens no stream", request)
	}
	var handle spark.StreamHandle
	if err := c.Call(ctx, request, &handle); err != nil {
		return err
	}
	if int(handle.Chunks) != chunks {
		return shuffle.ErrInvalid.Errorf("%s opened a stream of %d chunks for %d blocks", c.addr, handle.Chunks, chunks)
	}
	return c.readStream(ctx, handle, visit, kind)
}

// readStream asks for all the chunks of an open stream.
func (c *Conn) readStream(ctx context.Context, handle spark.StreamHandle, visit func(Part) error, kind spark.Type) error {
	if handle.Chunks == 0 {
		return nil
	}
	f := &fetch{handle: handle, visit: visit, answered: make([]bool, handle.Chunks), left: int(handle.Chunks), done: make(chan error, 1)}
	return c.exchange(ctx, f.done, func(b []byte) []byte {
		c.mu.Lock()
		if c.fetches[f.handle.Stream] = f; kind == spark.StreamRequest {
			c.queue = append(c.queue, f)
		}
		c.mu.Unlock()
		var name [32]byte
		h := spark.Header{Type: kind, ID: f.handle.Stream}
		for h.Chunk = 0; h.Chunk < f.handle.Chunks; h.Chunk++ {
			if kind == spark.StreamRequest {
				h.Name = spark.AppendStreamName(name[:0], h.ID, h.Chunk)
			}
			b = h.Append(b)
		}
		return b
	})
}

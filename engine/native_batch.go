package engine

import (
	"sync"

	"github.com/sluice-shuffle/sluice/engine/internal/transport"
	"github.com/sluice-shuffle/sluice/wire"
)

// maxTable ends a batch whose table has grown to this many bytes. With the longest
// entry on top, a frame stays under the 256 KiB that clients accept.
const maxTable = 32 << 10

// A batchWriter joins the consecutive answers to one request in a Batch frame.
type batchWriter struct {
	id   uint32
	open *batchTable // nil between batches, so that an idle connection holds no memory
}

type batchTable struct {
	wire.Batch
	frame []byte
}

var batchTables = sync.Pool{New: func() any { return new(batchTable) }}

// prepare makes sure that the open batch can take an answer to this request.
func (w *batchWriter) prepare(conn *transport.Conn, id uint32) {
	if w.open != nil && w.id == id && w.open.Size() < maxTable {
		return
	}
	conn.BeginGroup(w)
	w.id, w.open = id, batchTables.Get().(*batchTable)
}

func (w *batchWriter) add(d *wire.Data) { w.open.Add(d) }

// EndGroup implements transport.Group.
func (w *batchWriter) EndGroup(conn *transport.Conn) {
	table := w.open
	w.open = nil
	if table.Len() > 0 {
		table.frame, _ = wire.AppendFrame(table.frame[:0], wire.KindBatch, w.id, &table.Batch) // far below the limit
		conn.WriteHeader(table.frame)
	}
	table.Reset()
	batchTables.Put(table)
}

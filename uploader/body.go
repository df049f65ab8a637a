package uploader

import (
	"errors"
	"net"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// minSendfile is the shortest run that is worth a sendfile of its own. Shorter ones
	// are copied into one write.
	minSendfile = 16 << 10
	copyBuffer  = 128 << 10
)

// A bodyWriter writes extents of an output's file to a connection.
type bodyWriter struct {
	*output
	conn    net.Conn
	totals  *totals
	copying bool            // sendfile does not work here
	buf     *bufpool.Buffer // holds bytes that were read and not yet written
}

// writeBody writes the output's blocks back to back.
func writeBody(conn net.Conn, o *output, totals *totals) error {
	w := &bodyWriter{output: o, conn: conn, totals: totals}
	defer func() { bufpool.Put(w.buf) }()
	for run := range o.runs() {
		if err := w.write(run); err != nil {
			return err
		}
	}
	return w.flush()
}

func (w *bodyWriter) write(run shuffle.Extent) error {
	if w.copying || run.Length < minSendfile {
		return w.copy(run)
	}
	if err := w.flush(); err != nil {
		return err
	}
	sent, err := sendfile(w.conn, w.file, run)
	w.totals.sendfile.Add(sent)
	if !errors.Is(err, errCopyInstead) {
		return err
	}
	w.copying = true
	return w.copy(shuffle.Extent{Offset: run.Offset + sent, Length: run.Length - sent})
}

// errCopyInstead says that sendfile cannot go on. Its errors do not tell the file from
// the socket, so the copy is also what finds out which of them has failed.
var errCopyInstead = errors.New("the rest must be copied")

func (w *bodyWriter) copy(run shuffle.Extent) error {
	if w.buf == nil {
		w.buf = bufpool.Get(copyBuffer)
		w.buf.B = w.buf.B[:0]
	}
	for run.Length > 0 {
		held := len(w.buf.B)
		n := min(run.Length, int64(copyBuffer-held))
		w.buf.B = w.buf.B[:held+int(n)]
		if _, err := w.file.ReadAt(w.buf.B[held:], run.Offset); err != nil {
			return w.readError(err)
		}
		run.Offset += n
		run.Length -= n
		if len(w.buf.B) == copyBuffer {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *bodyWriter) flush() error {
	if w.buf == nil || len(w.buf.B) == 0 {
		return nil
	}
	n, err := w.conn.Write(w.buf.B)
	w.totals.copied.Add(int64(n))
	w.buf.B = w.buf.B[:0]
	return err
}

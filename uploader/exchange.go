package uploader

import (
	"errors"
	"net"
	"os"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	requestID = 1 // a connection carries one upload at a time
	maxAnswer = 4 << 10
	// offerWrite is how many bytes of frames are collected for one write.
	offerWrite = 32 << 10
)

// An exchange is one upload on one connection. One goroutine writes while another reads,
// because the server may answer at any byte: its disk may fill, for one.
type exchange struct {
	*output
	conn    net.Conn
	addr    string
	timeout time.Duration
	totals  *totals

	stale bool // the connection broke before the server had said anything
}

func (e *exchange) run() error {
	_ = e.conn.SetWriteDeadline(time.Time{}) // the reader keeps the time, and closes the connection
	wanted, written := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		err := e.write(wanted)
		if isSourceError(err) {
			abort(e.conn)
		}
		written <- err
	}()

	err := e.readAnswers(wanted)
	close(wanted)
	if err != nil {
		abort(e.conn)
	}
	_ = e.conn.SetWriteDeadline(time.Now().Add(e.timeout))
	writeErr := <-written
	switch {
	case isSourceError(writeErr):
		e.stale = false
		return writeErr
	case errors.Is(err, os.ErrDeadlineExceeded):
		return shuffle.ErrUnavailable.Errorf("%s made no progress for %v", e.addr, e.timeout)
	case err != nil:
		return mux.Broken(e.addr, err) // the server's reason says more than a failed write
	case writeErr != nil:
		return mux.Broken(e.addr, writeErr)
	}
	return nil
}

// abort closes a connection and drops what it has not sent. The server then hears of it
// at once, even if it is not reading.
func abort(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

func isSourceError(err error) bool {
	_, ok := errors.AsType[sourceError](err)
	return ok
}

// write sends the offer and then, if the server asks for it, the body.
func (e *exchange) write(wanted <-chan struct{}) error {
	if err := e.writeOffer(); err != nil {
		return err
	}
	if _, ok := <-wanted; !ok {
		return nil
	}
	return writeBody(e.conn, e.output, e.totals)
}

func (e *exchange) writeOffer() error {
	x := e.index
	// No frame here comes near the limit on its length.
	frames, _ := wire.AppendFrame(nil, wire.KindUpload, requestID, &wire.Upload{
		Output: e.id, Content: x.Content, Partitions: len(x.Blocks), Checksums: len(x.Checksums), MetadataLen: len(x.Metadata),
		ProgressEvery: max(e.timeout/4, time.Millisecond),
	})
	for page := range wire.UploadPages(x) {
		if len(frames) >= offerWrite {
			if _, err := e.conn.Write(frames); err != nil {
				return err
			}
			e.noteProgress()
			frames = frames[:0]
		}
		frames, _ = wire.AppendFrame(frames, wire.KindUploadIndex, requestID, page)
	}
	_, err := e.conn.Write(frames)
	return err
}

func (e *exchange) noteProgress() { _ = e.conn.SetReadDeadline(time.Now().Add(e.timeout)) }

// readAnswers reads until the upload has ended, and signals when the body is wanted.
func (e *exchange) readAnswers(wanted chan<- struct{}) error {
	for first, asked := true, false; ; first = false {
		e.noteProgress()
		header, body, err := mux.ReadFrame(e.conn, maxAnswer)
		switch {
		case err != nil:
			e.stale = first && !errors.Is(err, os.ErrDeadlineExceeded)
			return err
		case header.Kind == wire.KindError && header.ID == 0:
			return mux.Refusal(body)
		case header.ID != requestID:
			return shuffle.ErrGarbled.Errorf("an answer to request %d, which was not made", header.ID)
		case header.Kind == wire.KindError:
			return decodeFailure(body)
		case header.Kind == wire.KindReply:
			return nil
		case header.Kind == wire.KindUploadReady && !asked:
			asked = true
			wanted <- struct{}{}
		case header.Kind != wire.KindUploadProgress:
			return shuffle.ErrGarbled.Errorf("a frame of kind %#x in answer to an upload", uint8(header.Kind))
		}
	}
}

func decodeFailure(body []byte) error {
	failure := new(wire.Error)
	if err := failure.Decode(body); err != nil {
		return err
	}
	if failure.Kind == shuffle.ErrUnsupported && strings.HasSuffix(failure.Text, "requests of kind 0x13") {
		return shuffle.ErrUnsupported.Errorf("the server is of a release that has no uploads")
	}
	return failure
}

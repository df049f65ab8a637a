// Package uploader sends finished outputs to servers that take uploads.
//
// An upload is atomic and safe to repeat. It succeeds only once the server has checked
// every byte and committed the output, and a broken one leaves nothing there. On Linux,
// over plain sockets, the bytes are sent with sendfile.
package uploader

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/internal/loglimit"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Options configure an [Uploader]. The zero value is plain TCP with no key.
type Options struct {
	// Key is the shared secret, or the key of the one app whose outputs are uploaded.
	Key shuffle.Key
	// TLS, if set, encrypts every connection. It gives up zero-copy.
	TLS *tls.Config
	// Dial opens connections. The default is a [net.Dialer].
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Timeout is how long an upload may go without progress. An upload to a slow disk
	// may take any time. The default is 30 s.
	Timeout time.Duration
	// Logger is told of connections that are dialled again. Nil means silence.
	Logger *slog.Logger
}

// An Uploader uploads outputs. Each upload has a connection to itself, which is kept
// for the next one. It is safe for concurrent use.
type Uploader struct {
	config mux.Config
	logger *slog.Logger
	idle   pool
	totals totals

	life    context.Context
	end     context.CancelFunc
	mu      sync.Mutex // orders the start of an upload and Close
	running sync.WaitGroup
}

type totals struct{ done, failed, sendfile, copied atomic.Int64 }

// Stats are an Uploader's totals.
type Stats struct {
	Done, Failed int64 // uploads
	// SendfileBytes went from the file to the socket within the kernel, and CopiedBytes
	// through the process.
	SendfileBytes, CopiedBytes int64
}

var errClosed = shuffle.ErrClosed.Errorf("the uploader was closed")

// New returns an Uploader that has not dialled yet.
func New(options Options) (*Uploader, error) {
	if options.Timeout < 0 {
		return nil, shuffle.ErrInvalid.Errorf("the uploader's Timeout is negative")
	}
	u := &Uploader{
		config: mux.Config{Dial: options.Dial, TLS: options.TLS, Key: options.Key, Timeout: cmp.Or(options.Timeout, mux.DefaultTimeout)},
		logger: loglimit.New(options.Logger),
	}
	u.life, u.end = context.WithCancel(context.Background())
	return u, nil
}

// Upload stores an output at addr, with the content id, checksums and metadata of its
// index, which must have the first two. The blocks may lie anywhere in the file.
// Concurrent calls may share the file and the index: neither is changed.
//
// If the server has the output already, Upload succeeds without sending it. Otherwise
// the error matches one of these, or is the server's own:
//
//   - [shuffle.ErrUnsupported]: the server takes no uploads, or predates them.
//   - [shuffle.ErrUnauthorized]: the key is not for this app.
//   - [shuffle.ErrExists]: the server has other content under this name.
//   - [shuffle.ErrLimit], [shuffle.ErrNoSpace]: the app's quota, or the disk, is full.
//   - [shuffle.ErrCorrupt] without ErrGarbled: the file here does not match its index.
//   - [shuffle.ErrBusy], [shuffle.ErrUnavailable], [shuffle.ErrGarbled]: worth another
//     try, which is left to the caller.
//
// After ErrUnavailable or the end of ctx, the server has the whole output or nothing.
func (u *Uploader) Upload(ctx context.Context, addr string, id shuffle.OutputID, file *os.File, index *shuffle.Index) error {
	if err := u.upload(ctx, addr, &output{id: id, file: file, index: index}); err != nil {
		u.totals.failed.Add(1)
		return fmt.Errorf("uploading %v: %w", id, err)
	}
	u.totals.done.Add(1)
	return nil
}

func (u *Uploader) upload(caller context.Context, addr string, o *output) error {
	if err := cmp.Or(o.validate(), caller.Err()); err != nil {
		return err
	}
	if !u.begin() {
		return errClosed
	}
	defer u.running.Done()
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	defer context.AfterFunc(u.life, cancel)()

	err := u.send(ctx, addr, o)
	if errors.Is(err, shuffle.ErrGarbled) {
		err = cmp.Or(o.verify(ctx), err) // another try will not help if the damage is here
	}
	if err != nil && ctx.Err() != nil {
		return cmp.Or(caller.Err(), errClosed)
	}
	return err
}

// begin counts an upload for Close to wait for, unless Close has been called.
func (u *Uploader) begin() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.life.Err() != nil {
		return false
	}
	u.running.Add(1)
	return true
}

// send uses an idle connection, or a new one if there is none or the server had closed it.
func (u *Uploader) send(ctx context.Context, addr string, o *output) error {
	if conn := u.idle.take(addr); conn != nil {
		stale, err := u.sendOn(ctx, conn, addr, o)
		if !stale || ctx.Err() != nil {
			return err
		}
		u.logger.Debug("an idle connection was closed; dialling again", "addr", addr, "error", err)
	}
	conn, _, err := mux.Connect(ctx, addr, u.config)
	if err != nil {
		return err
	}
	_, err = u.sendOn(ctx, conn, addr, o)
	return err
}

// sendOn runs one exchange, and keeps the connection if it succeeds. stale reports that
// the connection broke before the server had said anything.
func (u *Uploader) sendOn(ctx context.Context, conn net.Conn, addr string, o *output) (stale bool, _ error) {
	e := &exchange{output: o, conn: conn, addr: addr, timeout: u.config.Timeout, totals: &u.totals}
	stop := context.AfterFunc(ctx, func() { abort(conn) })
	err := e.run()
	if stop() && err == nil {
		u.idle.put(addr, conn)
		return false, nil
	}
	_ = conn.Close()
	return e.stale, err
}

// Stats returns the Uploader's totals.
func (u *Uploader) Stats() Stats {
	t := &u.totals
	return Stats{Done: t.done.Load(), Failed: t.failed.Load(), SendfileBytes: t.sendfile.Load(), CopiedBytes: t.copied.Load()}
}

// Close fails the uploads under way with [shuffle.ErrClosed], waits for them to return,
// and closes every connection.
func (u *Uploader) Close() error {
	u.mu.Lock()
	u.end()
	u.mu.Unlock()
	u.running.Wait()
	u.idle.close()
	return nil
}

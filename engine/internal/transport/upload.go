package transport

import (
	"cmp"
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An Importer stores outputs. See engine.Importer.
type Importer interface {
	Import(ctx context.Context, id shuffle.OutputID, index *shuffle.Index, fill func(*os.File) error) error
}

// UploadConfig says where uploads go, and bounds them.
type UploadConfig struct {
	Importer      Importer // nil refuses uploads
	Disk          func(shuffle.OutputID) string
	Max           int64
	MaxIndexBytes int64
}

// UploadCounters are the running totals of uploads.
type UploadCounters struct {
	Active, IndexBytes atomic.Int64
	Done, Failed       atomic.Int64
	Spliced, Copied    atomic.Int64 // bytes of bodies
}

// uploads is what the uploads of a server share.
type uploads struct {
	admitting sync.Mutex
	byApp     map[string]appUploads // those under way; guarded by admitting
	gates     sync.Map              // disk name to *importGate
	pipes     pipePool
}

// appUploads is what one app has of the server's limits.
type appUploads struct{ active, indexBytes int64 }

// appShare returns how much of a limit one app may take. The rest is left to the others.
func appShare(limit int64) int64 { return limit - limit/4 }

// chargeLocked changes what an app has under way.
func (u *uploads) chargeLocked(app string, active, indexBytes int64) {
	if u.byApp == nil {
		u.byApp = map[string]appUploads{}
	}
	held := u.byApp[app]
	u.byApp[app] = appUploads{held.active + active, held.indexBytes + indexBytes}
	if held.active+active == 0 {
		delete(u.byApp, app)
	}
}

// An Upload is one output on its way in. A session gets one from AdmitUpload, and
// calls either Start or Cancel.
//
// It runs on a goroutine of its own, which calls the Importer and borrows the
// connection's input to read the body. That goroutine waits for the sender, and a
// disk's worker is used only for bytes that have come.
type Upload struct {
	conn       *Conn
	importer   Importer
	id         shuffle.OutputID
	indexBytes int64

	index   *shuffle.Index
	replies UploadReplies
	cancel  context.CancelFunc // nil until the goroutine has started
	body    body
	pulse   pulse
	result  UploadResult
}

// UploadReplies are a protocol's part in an upload.
type UploadReplies struct {
	// Ready, unless nil, is sent when the Importer wants the body.
	Ready []byte
	// Progress is sent at this interval, unless it is 0, while the upload advances.
	Progress      []byte
	ProgressEvery time.Duration
	// Done answers. It runs in a turn, unless the connection has closed.
	Done func(UploadResult)
}

// An UploadResult says how an upload ended.
type UploadResult struct {
	Err    error // nil if the output is committed
	Wanted bool  // the Importer asked for the body
	Unread int64 // bytes of the body that were not taken from the connection
}

// AdmitUpload counts an upload, whose index will take so many bytes of memory,
// against the server's limits.
func (c *Conn) AdmitUpload(id shuffle.OutputID, indexBytes int64) (*Upload, error) {
	return c.AdmitUploadTo(c.server.Config.Uploads.Importer, id, indexBytes)
}

// AdmitUploadTo is AdmitUpload for a protocol that has an Importer of its own.
func (c *Conn) AdmitUploadTo(importer Importer, id shuffle.OutputID, indexBytes int64) (*Upload, error) {
	s := c.server
	limits, counters := &s.Config.Uploads, &s.Uploaded
	s.uploads.admitting.Lock()
	defer s.uploads.admitting.Unlock()
	app := s.uploads.byApp[id.App]
	switch {
	case importer == nil:
		return nil, shuffle.ErrUnsupported.Errorf("this server takes no uploads; see its --uploads")
	case indexBytes > limits.MaxIndexBytes:
		return nil, shuffle.ErrLimit.Errorf("the index takes %d bytes; the limit for uploads is %d", indexBytes, limits.MaxIndexBytes)
	case counters.Active.Load() >= limits.Max:
		return nil, shuffle.ErrBusy.Errorf("the server is at its limit of %d uploads at once", limits.Max)
	case counters.IndexBytes.Load()+indexBytes > limits.MaxIndexBytes:
		return nil, shuffle.ErrBusy.Errorf("the server is at its limit of %d bytes for the indexes of uploads", limits.MaxIndexBytes)
	case app.active >= appShare(limits.Max):
		return nil, shuffle.ErrBusy.Errorf("app %q is at its limit of %d uploads at once", id.App, appShare(limits.Max))
	case app.active > 0 && app.indexBytes >= appShare(limits.MaxIndexBytes):
		return nil, shuffle.ErrBusy.Errorf("app %q is at its limit of %d bytes for the indexes of uploads", id.App, appShare(limits.MaxIndexBytes))
	}
	s.uploads.chargeLocked(id.App, 1, indexBytes)
	counters.Active.Add(1)
	counters.IndexBytes.Add(indexBytes)
	return &Upload{conn: c, importer: importer, id: id, indexBytes: indexBytes}, nil
}

// CountRefusedUpload counts an upload that was never admitted.
func (c *Conn) CountRefusedUpload() { c.server.Uploaded.Failed.Add(1) }

// Cancel gives up an upload that was not started.
func (u *Upload) Cancel() { u.release(&u.conn.server.Uploaded.Failed) }

// release counts how the upload ended, and gives back its share of the limits.
func (u *Upload) release(outcome *atomic.Int64) {
	s := u.conn.server
	outcome.Add(1)
	s.uploads.admitting.Lock()
	s.uploads.chargeLocked(u.id.App, -1, -u.indexBytes)
	s.uploads.admitting.Unlock()
	s.Uploaded.IndexBytes.Add(-u.indexBytes)
	if s.Uploaded.Active.Add(-1) == 0 {
		s.uploads.pipes.close()
	}
}

// Start imports the output. Its body is the next bytes of the input: the blocks of the
// index, back to back. Start sets their offsets to match. It is called from Consume,
// which must then return: CanAnswer is false until the upload is done.
func (u *Upload) Start(index *shuffle.Index, replies UploadReplies) {
	u.index, u.replies = index, replies
	u.conn.upload = u
}

// launch lends the input to the upload's goroutine, once Consume has returned.
func (u *Upload) launch() {
	c, s := u.conn, u.conn.server
	u.body = body{server: s, socket: c.socket.lend(), cipher: c.in.cipher, early: c.in.take(), pulse: &u.pulse}
	ctx, cancel := context.WithCancel(s.untilClose)
	u.cancel = cancel
	s.tasks.Go(func() {
		defer cancel()
		u.result.Err = u.run(ctx)
		if u.result.Err != nil && ctx.Err() != nil {
			u.result.Err = shuffle.ErrUnavailable.Errorf("the server is closing the connection")
		}
		u.result.Unread = u.body.size - u.body.taken
		if u.result.Err == nil {
			u.release(&s.Uploaded.Done)
		} else {
			u.release(&s.Uploaded.Failed)
		}
		c.post(u)
	})
}

func (u *Upload) run(ctx context.Context) error {
	c, s := u.conn, u.conn.server
	var err error
	u.body.size, err = layOut(u.index)
	if err != nil {
		return err
	}
	home := s.Config.Uploads.Disk(u.id)
	pass := s.uploads.gate(home).newPass(&u.pulse, u.body.size, s.stallTimeout())
	defer pass.leave()
	if u.replies.ProgressEvery > 0 {
		u.pulse.start(u.replies.ProgressEvery, func() { c.post(notice{c, u.replies.Progress}) })
		defer u.pulse.stop()
	}
	if err := pass.enter(ctx); err != nil {
		return err
	}
	var fillErr error
	err = u.importer.Import(ctx, u.id, u.index, func(file *os.File) error {
		fillErr = u.fill(ctx, file, home, pass)
		return fillErr
	})
	return cmp.Or(err, fillErr) // whatever the Importer says, a body that failed is no success
}

// fill asks for the body and stores it, outside the gate.
func (u *Upload) fill(ctx context.Context, file *os.File, home string, pass *gatePass) error {
	c, s := u.conn, u.conn.server
	if u.result.Wanted {
		return shuffle.ErrInternal.Errorf("the importer asked for the body twice")
	}
	u.result.Wanted = true
	if u.body.size == 0 {
		return nil
	}
	pass.leave()
	if u.replies.Ready != nil {
		c.post(notice{c, u.replies.Ready})
	}
	queue := s.diskQueue(s.Disks.NameOf(file, home), u.id.App)
	if err := u.body.store(ctx, file, queue, newChecker(u.index)); err != nil {
		return err
	}
	return pass.enter(ctx)
}

// layOut puts the blocks back to back, checks the index, and returns the body's length.
func layOut(index *shuffle.Index) (size int64, _ error) {
	var pieces int64
	for p := range index.Blocks {
		block := &index.Blocks[p]
		block.Offset = size
		size += block.Length
		pieces += int64(block.Pieces())
	}
	switch {
	case len(index.Blocks) == 0:
		return size, shuffle.ErrInvalid.Errorf("the index has no partition")
	case pieces != int64(len(index.Checksums)):
		return size, shuffle.ErrInvalid.Errorf("the index has %d checksums for %d pieces", len(index.Checksums), pieces)
	}
	return size, index.Validate()
}

// abandon ends an upload whose connection is closing. Its goroutine no longer touches
// the socket's descriptor when this returns.
func (u *Upload) abandon() {
	u.cancel()
	u.body.socket.revoke()
}

func (u *Upload) discard() {}

func (u *Upload) deliver() {
	c := u.conn
	u.body.socket.revoke()
	c.upload, c.activeAt = nil, c.now
	c.in.putBack(u.body.early)
	if c.state < stateClosing {
		u.replies.Done(u.result)
	}
}

// A notice is a short message that an upload's goroutine sends.
type notice struct {
	conn    *Conn
	message []byte
}

func (notice) discard() {}

func (n notice) deliver() {
	if n.conn.state < stateClosing {
		n.conn.Write(n.message)
	}
}

package engine_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"net"
	"os"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// scratchImporter receives each body into a file in this directory, and deletes it.
type scratchImporter string

func (dir scratchImporter) Import(_ context.Context, _ shuffle.OutputID, _ *shuffle.Index, fill func(*os.File) error) error {
	file, err := os.CreateTemp(string(dir), "")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	return fill(file)
}

// offer sends an Upload and its pages, under one request id.
func (c *client) offer(upload wire.Message, pages ...wire.Message) {
	frames := c.frame(wire.KindUpload, upload)
	for _, page := range pages {
		c.lastID--
		frames = append(frames, c.frame(wire.KindUploadIndex, page)...)
	}
	c.write(frames)
}

func (c *client) expectKind(kind wire.Kind) {
	c.Helper()
	if a := c.next(); a.Kind != kind || a.ID != c.lastID {
		c.Fatalf("got %+v, want kind %#x", a, kind)
	}
}

func soundOffer(body []byte) (*wire.Upload, *wire.UploadIndex) {
	return &wire.Upload{Output: id.Output(9, 0), Content: 1, Partitions: 1, Checksums: 1},
		&wire.UploadIndex{Lengths: []int64{int64(len(body))}, Checksums: []uint32{shuffle.Checksum(body)}}
}

func TestABadOfferIsRefusedAndTheConnectionGoesOn(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 100)
		r.start(engine.Options{Uploads: scratchImporter(r.TempDir())})
		c, body := r.connect(), []byte("body")
		for _, spoil := range []func(*wire.Upload, *wire.UploadIndex){
			func(u *wire.Upload, _ *wire.UploadIndex) { u.Output.App = "../up" },
			func(u *wire.Upload, _ *wire.UploadIndex) { u.Content = 0 },
			func(u *wire.Upload, _ *wire.UploadIndex) { u.Partitions = 0 },
			func(_ *wire.Upload, p *wire.UploadIndex) { p.Lengths = []int64{2, 2} },
			func(_ *wire.Upload, p *wire.UploadIndex) { p.Lengths[0] = piece + 1 },
			func(_ *wire.Upload, p *wire.UploadIndex) { p.Metadata = []byte("unannounced") },
			func(u *wire.Upload, p *wire.UploadIndex) { u.Checksums, p.Checksums = 0, nil },
		} {
			upload, page := soundOffer(body)
			spoil(upload, page)
			c.offer(upload, page)
			c.expectError(shuffle.ErrInvalid)
		}

		c.offer(soundOffer(body))
		c.expectKind(wire.KindUploadReady)
		c.write(body)
		c.fetch(spanOf(o, 0, 0)) // which must not be taken for more of the body
		if a := c.next(); a.Kind != wire.KindReply {
			r.Fatalf("%+v", a)
		}
		c.expect(o.Blocks[0])
		if got := r.engine.Stats().Uploads; got.Done != 1 || got.Failed != 7 || got.Active != 0 || got.IndexBytes != 0 {
			r.Errorf("%+v", got)
		}
	})
}

// Uploads need no feature, so clients of the release get the handshake that they always got.
func TestUploadsLeaveTheHandshakeAsItWas(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 100)
		r.start(engine.Options{Uploads: scratchImporter(r.TempDir())})
		hello, err := hex.DecodeString("5300000900000001914f45362818a318736c75696365010000")
		must(r, err)
		c := r.dial()
		c.write(hello)
		answer := make([]byte, len(hello))
		_, err = io.ReadFull(c.reader, answer)
		must(r, err)
		if !bytes.Equal(answer[:4], hello[:4]) || !bytes.Equal(answer[wire.HeaderLen:], hello[wire.HeaderLen:]) {
			r.Errorf("the server's Hello is %x", answer)
		}
		c.fetch(spanOf(o, 0, 0))
		c.expect(o.Blocks[0])
	})
}

func TestTransfersCountFetchesUntilTheyAreSent(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		held, large := r.Add(id.Output(0, 0), 100), r.Add(id.Output(1, 0), piece)
		_, release := r.hold(0)
		r.start(engine.Options{})
		awaitTransfers := func(n int64) {
			testenv.Until(r, "the transfers are counted", func() bool { return r.engine.Stats().Transfers == n })
		}
		waiting := r.connect()
		for range 3 {
			waiting.fetch(spanOf(held, 0, 0), spanOf(held, 0, 0))
		}
		awaitTransfers(3)

		unread := r.connect()
		spans := make([]wire.Span, 64) // more than the sockets hold
		for i := range spans {
			spans[i] = spanOf(large, 0, 0)
		}
		unread.fetch(spans...)
		unread.expect(large.Blocks[0])
		awaitTransfers(4)

		release()
		for range 6 {
			waiting.expect(held.Blocks[0])
		}
		awaitTransfers(1)
		must(r, unread.conn.Close())
		awaitTransfers(0)
	})
}

// FuzzUpload sends any offer, page and body. The server must count the upload as ended,
// and give back all that it held.
func FuzzUpload(f *testing.F) {
	e, err := engine.Start(testenv.Listen(f), engine.Options{Resolver: testfiles.New(f), Uploads: scratchImporter(f.TempDir()), MaxUploadIndexBytes: 1 << 20})
	must(f, err)
	f.Cleanup(func() { must(f, e.Close()) })
	upload, page := soundOffer([]byte("body"))
	f.Add(upload.Append(nil), page.Append(nil), []byte("body"))
	f.Add(upload.Append(nil), page.Append(nil), []byte("bogy and more"))
	f.Add(upload.Append(nil), []byte{0, 0, 0}, []byte{})
	f.Fuzz(func(t *testing.T, upload, page, body []byte) {
		c := (&rig{T: t, ctx: t.Context(), engine: e}).connect()
		before := e.Stats().Uploads
		c.offer(raw(upload), raw(page))
		c.write(slices.Concat(body[:min(len(body), 2000)], c.frame(wire.KindPing, nil)))
		c.next() // a refusal, the request for the body, or the answer to the ping
		must(t, c.conn.(*net.TCPConn).SetLinger(0))
		must(t, c.conn.Close())
		testenv.Until(t, "the upload has ended", func() bool {
			stats := e.Stats()
			return stats.Connections == 0 && stats.Uploads.Active == 0
		})
		if got := e.Stats().Uploads; got.IndexBytes != 0 || got.Done+got.Failed == before.Done+before.Failed {
			t.Errorf("%+v, after %+v", got, before)
		}
	})
}

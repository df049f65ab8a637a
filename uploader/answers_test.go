package uploader_test

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/uploader"
	"github.com/sluice-shuffle/sluice/wire"
)

type raw []byte

func (r raw) Append(b []byte) []byte { return append(b, r...) }
func (raw) Decode([]byte) error      { return nil }

// uploadTo uploads to a server that answers the offer with one frame, and closes.
func uploadTo(t *testing.T, s *source, kind wire.Kind, id uint32, body []byte) error {
	client, server := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		defer server.Close()
		send := func(kind wire.Kind, id uint32, m wire.Message) {
			frame, _ := wire.AppendFrame(nil, kind, id, m)
			_, _ = server.Write(frame)
		}
		_, _, _ = mux.ReadFrame(server, wire.MaxBody)
		send(wire.KindHello, 0, &wire.Hello{Version: 1})
		for range 2 { // the offer, and its one page
			_, _, _ = mux.ReadFrame(server, wire.MaxBody)
		}
		send(kind, id, raw(body))
	}()
	u, err := uploader.New(uploader.Options{Dial: func(context.Context, string, string) (net.Conn, error) { return client, nil }})
	must(t, err)
	defer func() {
		must(t, u.Close())
		<-served
	}()
	return u.Upload(t.Context(), "server", demo.Output(0, 0), s.file, s.index)
}

func TestAServerThatPredatesUploads(t *testing.T) {
	answer := wire.ErrorOf(shuffle.ErrUnsupported.Errorf("requests of kind 0x13"))
	err := uploadTo(t, newSource(t, 10), wire.KindError, 1, answer.Append(nil))
	if shuffle.KindOf(err) != shuffle.ErrUnsupported || !strings.Contains(err.Error(), "has no uploads") {
		t.Error(err)
	}
}

// FuzzAnswers checks that only a Reply to the upload counts as success.
func FuzzAnswers(f *testing.F) {
	s := newSource(f, 10)
	for _, kind := range []wire.Kind{wire.KindReply, wire.KindError, wire.KindUploadReady, wire.KindUploadProgress, wire.KindData} {
		for id := range uint32(3) {
			f.Add(uint8(kind), id, []byte{byte(shuffle.ErrLimit), 0})
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, id uint32, body []byte) {
		err := uploadTo(t, s, wire.Kind(kind), id, body[:min(len(body), 2000)])
		if acknowledged := wire.Kind(kind) == wire.KindReply && id == 1; acknowledged != (err == nil) {
			t.Errorf("got %v", err)
		}
	})
}

package transport

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func indexOf(t *testing.T, data []byte, lengths ...int64) *shuffle.Index {
	index := &shuffle.Index{Content: 1}
	var end int64
	for _, length := range lengths {
		index.Blocks = append(index.Blocks, shuffle.Extent{Offset: end, Length: length})
		end += length
	}
	testenv.Must(t, index.ComputeChecksums(bytes.NewReader(data)))
	return index
}

func TestTheCheckerTakesAnyPartsAndFindsAnyFlip(t *testing.T) {
	data, random := testenv.Bytes(1, 3*shuffle.PieceSize+10), rand.New(rand.NewPCG(3, 4))
	index := indexOf(t, data, 0, 3, 0, 0, shuffle.PieceSize, 2*shuffle.PieceSize+1, 6, 0)
	check := func() error {
		c := newChecker(index)
		for rest := data; len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(22)))
			if err := c.check(rest[:n]); err != nil {
				return err
			}
			rest = rest[n:]
		}
		return nil
	}
	for _, at := range []int{0, 2, 3, shuffle.PieceSize + 2, 2*shuffle.PieceSize + 3, len(data) - 7, len(data) - 1} {
		testenv.Must(t, check())
		data[at] ^= 1
		if err := check(); shuffle.KindOf(err) != shuffle.ErrGarbled {
			t.Errorf("a flip at %d: %v", at, err)
		}
		data[at] ^= 1
	}
}

// streaming is a protocol whose bodies come unasked, as Spark's do. The byte 'u' is
// followed by a body and answered with 'k', and 'e' starts a cipher.
type streaming struct {
	conn  *Conn
	index *shuffle.Index
	path  string
}

func (streaming) Name() string      { return "streaming" }
func (streaming) Claims(byte) bool  { return true }
func (streaming) MidTransfer() bool { return false }
func (streaming) Close()            {}

func (s streaming) Open(c *Conn) Session {
	c.Trust()
	s.conn = c
	return s
}

func newStream() cipher.Stream {
	block, _ := aes.NewCipher(make([]byte, 16))
	return cipher.NewCTR(block, make([]byte, 16))
}

func (s streaming) Consume(in []byte) (used, need int, err error) {
	if len(in) == 0 {
		return 0, 1, nil
	}
	if in[0] == 'e' {
		s.conn.Encrypt(newStream(), newStream())
		return 1, 0, nil
	}
	upload, err := s.conn.AdmitUpload(shuffle.OutputID{}, 0)
	if err != nil {
		return 0, 0, err
	}
	upload.Start(s.index, UploadReplies{Done: func(result UploadResult) {
		if result.Err != nil {
			s.conn.Abort(result.Err)
			return
		}
		s.conn.Write([]byte("k"))
	}})
	return 1, 0, nil
}

func (s streaming) Import(_ context.Context, _ shuffle.OutputID, _ *shuffle.Index, fill func(*os.File) error) error {
	file, err := os.Create(s.path)
	if err != nil {
		return err
	}
	defer file.Close()
	return fill(file)
}

func TestAnotherProtocolsBodiesMayComeUnaskedAndEncrypted(t *testing.T) {
	for _, size := range []int{100, 700_000} {
		for loops := range 2 {
			for _, encrypted := range []bool{false, true} {
				uploadThrice(t, testenv.Bytes(2, size), loops, encrypted)
			}
		}
	}
}

func uploadThrice(t *testing.T, data []byte, loops int, encrypted bool) {
	protocol := streaming{index: indexOf(t, data, int64(len(data))), path: filepath.Join(t.TempDir(), "body")}
	listener := testenv.Listen(t)
	server, err := Start(listener, Config{
		Protocols: []Protocol{protocol}, Cache: outputs.New(0, 0), Loops: loops, Disks: disk.NewScheduler(0),
		MaxConnections: 1, MaxQueuedBytes: 1 << 20, IdleTimeout: time.Minute, HandshakeTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
		Uploads: UploadConfig{Importer: protocol, Disk: func(shuffle.OutputID) string { return "" }, Max: 1},
	})
	testenv.Must(t, err)
	defer server.Close()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	testenv.Must(t, err)
	defer conn.Close()
	testenv.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))

	requests, answers := slices.Repeat(append([]byte("u"), data...), 3), io.Reader(conn)
	if encrypted {
		newStream().XORKeyStream(requests, requests)
		requests, answers = append([]byte("e"), requests...), cipher.StreamReader{S: newStream(), R: conn}
	}
	_, err = conn.Write(requests)
	testenv.Must(t, err)
	got := make([]byte, 3)
	_, err = io.ReadFull(answers, got)
	testenv.Must(t, err)
	stored, err := os.ReadFile(protocol.path)
	if err != nil || string(got) != "kkk" || !bytes.Equal(stored, data) {
		t.Errorf("%d bytes, %d loops, encrypted %v: answers %q, %d bytes stored, %v", len(data), loops, encrypted, got, len(stored), err)
	}
}

package sparkclient

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var twoBlocks = &spark.FetchBlocks{Maps: []int64{0}, Counts: []int32{2}, Partitions: []int32{0, 1}}

// scripted returns a connection to a server that opens stream 7 with two chunks,
// waits for requests, sends answers and hangs up.
func scripted(t *testing.T, answers []byte) *Conn {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		buf := make([]byte, 1024)
		_, _ = server.Read(buf)
		_, _ = server.Write(spark.AppendRPC(nil, spark.RPCResponse, 1, &spark.StreamHandle{Stream: 7, Chunks: 2}))
		_, _ = server.Read(buf)
		if _, _ = server.Write(answers); answers == nil {
			_, _ = io.Copy(io.Discard, server)
		}
	}()
	c, err := Dial(t.Context(), "pipe", Options{Dial: func(context.Context, string, string) (net.Conn, error) { return client, nil }})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func chunk(b []byte, index int32, body string) []byte {
	return append((&spark.Header{Type: spark.ChunkSuccess, ID: 7, Chunk: index, BodyLen: int64(len(body))}).Append(b), body...)
}

func TestChunksMayComeInAnyOrder(t *testing.T) {
	large := string(testenv.Bytes(1, 3*bufferLen))
	var got [2]string
	testenv.Must(t, scripted(t, chunk(chunk(nil, 1, large), 0, "small")).Fetch(testenv.Context(t), twoBlocks, func(p Part) error {
		got[p.Chunk] += string(p.Data)
		return nil
	}))
	if got != [2]string{"small", large} {
		t.Error("the blocks differ")
	}
}

func TestMisbehavingServer(t *testing.T) {
	ignore := func(Part) error { return nil }
	for name, c := range map[string]struct {
		answers []byte
		want    shuffle.Kind
	}{
		"a chunk twice":          {chunk(chunk(nil, 0, "a"), 0, "a"), shuffle.ErrInvalid},
		"a chunk not asked for":  {chunk(nil, 2, "a"), shuffle.ErrInvalid},
		"a promised body is cut": {chunk(nil, 0, "abc")[:spark.ChunkHeaderLen+1], shuffle.ErrUnavailable},
	} {
		if err := scripted(t, c.answers).Fetch(testenv.Context(t), twoBlocks, ignore); !errors.Is(err, c.want) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
	swapped := (&spark.Header{Type: spark.StreamResponse, Name: []byte("7_1")}).Append(nil)
	if err := scripted(t, swapped).FetchStreams(testenv.Context(t), twoBlocks, ignore); !errors.Is(err, shuffle.ErrInvalid) {
		t.Errorf("streams out of order: %v", err)
	}
}

func TestSilentServerEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20e6)
	defer cancel()
	if err := scripted(t, nil).Fetch(ctx, twoBlocks, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

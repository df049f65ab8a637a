package wire_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

var demo = shuffle.ID{App: "app", Shuffle: 2}

type sample struct {
	name    string
	kind    wire.Kind
	message wire.Message
}

func samples() []sample {
	return []sample{
		{"Hello", wire.KindHello, &wire.Hello{Version: 1, Nonce: []byte{}}},
		{"Hello with features", wire.KindHello, &wire.Hello{Version: 1, Nonce: []byte{}, Features: wire.FeatureBatches}},
		{"Auth", wire.KindAuth, &wire.Auth{App: "app", Proof: bytes.Repeat([]byte{0xab}, 32)}},
		{"Error", wire.KindError, &wire.Error{Kind: shuffle.ErrUnsupported, Text: "no"}},
		{"Fetch", wire.KindFetch, &wire.Fetch{Shuffle: demo, Spans: []wire.Span{
			{Map: 5, Attempt: 1, Content: 0x1122334455667788, Partition: 3, Count: 2, Cap: 1000},
			{Map: 6, Content: 0x1122334455667789, Partition: 3, Count: 1, Piece: 4, Cap: shuffle.PieceSize},
		}}},
		{"Data", wire.KindData, &wire.Data{Payload: 2, Checksums: true, Blocks: []wire.Block{{Length: 2, Checksum: shuffle.Checksum([]byte("hi"))}}, Next: 5000}},
		{"Batch", wire.KindBatch, sampleBatch()},
		{"Failed", wire.KindFailed, &wire.Failed{Span: 1, Err: wire.Error{Kind: shuffle.ErrLost, Text: "gone"}}},
		{"List", wire.KindList, &wire.List{Scope: shuffle.AppScope("app"), After: demo.Output(5, 1), Limit: 100}},
		{"Listing", wire.KindReply, &wire.Listing{Outputs: []shuffle.OutputInfo{{ID: demo.Output(6, 0), Content: 7, Partitions: 4, Bytes: 300, Modified: time.UnixMilli(1700000000000)}}}},
		{"Describe", wire.KindDescribe, &wire.Describe{Output: demo.Output(5, 1)}},
		{"Description", wire.KindReply, &wire.Description{Index: shuffle.Index{
			Content: 7, Blocks: []shuffle.Extent{{Offset: 0, Length: 2}, {Offset: 2, Length: 0}}, Checksums: []uint32{shuffle.Checksum([]byte("hi"))}, Metadata: []byte("m"),
		}}},
		{"Remove", wire.KindRemove, &wire.Remove{Scope: shuffle.ShuffleScope(demo)}},
		{"Removed", wire.KindReply, &wire.Removed{Outputs: 200}},
		{"Upload", wire.KindUpload, &wire.Upload{Output: demo.Output(5, 1), Content: 7, Partitions: 2, Checksums: 1, MetadataLen: 1, ProgressEvery: time.Second}},
		{"UploadIndex", wire.KindUploadIndex, &wire.UploadIndex{Lengths: []int64{2, 0}, Checksums: []uint32{shuffle.Checksum([]byte("hi"))}, Metadata: []byte("m")}},
	}
}

// sampleBatch answers span 0 with the block "hi", and span 2 with "!".
func sampleBatch() *wire.Batch {
	var b wire.Batch
	for span, block := range []string{0: "hi", 2: "!"} {
		if block != "" {
			b.Add(&wire.Data{Span: span, Payload: len(block), Checksums: true, Blocks: []wire.Block{{Length: int64(len(block)), Checksum: shuffle.Checksum([]byte(block))}}})
		}
	}
	return &b
}

func (s sample) blank() wire.Message {
	return reflect.New(reflect.TypeOf(s.message).Elem()).Interface().(wire.Message)
}

func (s sample) frame(t *testing.T) []byte {
	frame, err := wire.AppendFrame(nil, s.kind, 1, s.message)
	if err != nil {
		t.Fatal(err)
	}
	return frame
}

// The golden bytes are those that the specification prints.
func TestGoldenFramesAreTheSpecifications(t *testing.T) {
	doc, err := os.ReadFile("../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range samples() {
		frame := s.frame(t)
		row := fmt.Sprintf("| `%x` `%x` |", frame[:wire.HeaderLen], frame[wire.HeaderLen:])
		if !strings.Contains(string(doc), row) {
			t.Errorf("%s is not in the specification as %s", s.name, row)
		}
	}
}

func TestProofsAreTheSpecifications(t *testing.T) {
	doc, err := os.ReadFile("../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	secret, _ := shuffle.ParseKey("secret")
	key, _ := secret.ForApp("app")
	client, server := wire.Proofs(key, bytes.Repeat([]byte{1}, wire.NonceLen), bytes.Repeat([]byte{2}, wire.NonceLen))
	for _, want := range []string{key.Reveal(), hex.EncodeToString(client), hex.EncodeToString(server)} {
		if !strings.Contains(string(doc), want) {
			t.Errorf("%s is not in the specification", want)
		}
	}
}

func TestMessagesRoundTripAndRefuseEveryPrefix(t *testing.T) {
	for _, s := range samples() {
		body := s.message.Append(nil)
		inputs, shortest := [][]byte{body, append(bytes.Clone(body), "a later field"...)}, len(body)
		switch s.name { // a Hello's last field is optional
		case "Hello":
			inputs = inputs[:1]
		case "Hello with features":
			shortest--
		}
		for _, input := range inputs {
			if got := s.blank(); got.Decode(input) != nil || !reflect.DeepEqual(got, s.message) {
				t.Errorf("%s: got %+v", s.name, got)
			}
		}
		for n := range shortest {
			if err := s.blank().Decode(body[:n]); !errors.Is(err, shuffle.ErrInvalid) {
				t.Errorf("%s cut to %d bytes: %v", s.name, n, err)
			}
		}
	}
}

func parse(frame []byte) error {
	header, err := wire.ParseHeader(frame)
	if err != nil {
		return err
	}
	return header.Check(frame[wire.HeaderLen:])
}

func TestEveryFlippedBitOfAFrameIsNoticed(t *testing.T) {
	for _, s := range samples() {
		frame := s.frame(t)
		if err := parse(frame); err != nil {
			t.Fatal(err)
		}
		for bit := range 8 * len(frame) {
			frame[bit/8] ^= 1 << (bit % 8)
			if err := parse(frame); !errors.Is(err, shuffle.ErrGarbled) {
				t.Errorf("%s, bit %d: %v", s.name, bit, err)
			}
			frame[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestAMessagePastTheLimitIsNotFramed(t *testing.T) {
	b, err := wire.AppendFrame([]byte("x"), wire.KindAuth, 1, &wire.Auth{Proof: make([]byte, wire.MaxBody)})
	if !errors.Is(err, shuffle.ErrLimit) || string(b) != "x" {
		t.Errorf("%d bytes, %v", len(b), err)
	}
}

func TestAPeersErrorTextStaysOnOneLine(t *testing.T) {
	var got wire.Error
	sent := wire.ErrorOf(shuffle.ErrLost.Errorf("a\nb\x1b[0m%s", strings.Repeat("x", 5000)))
	if err := got.Decode(sent.Append(nil)); err != nil || !errors.Is(&got, shuffle.ErrLost) || strings.ContainsAny(got.Text, "\n\x1b") {
		t.Errorf("%v, %q", err, got.Text)
	}
}

func TestFetchDataAndBatchAllocateNothing(t *testing.T) {
	for _, s := range samples()[4:7] {
		buf, into := make([]byte, 0, 1024), s.blank()
		if n := testing.AllocsPerRun(10, func() {
			frame, _ := wire.AppendFrame(buf, s.kind, 1, s.message)
			if parse(frame) != nil || into.Decode(frame[wire.HeaderLen:]) != nil {
				t.Error("it does not decode")
			}
		}); n > 0 {
			t.Errorf("%s: %v allocations", s.name, n)
		}
	}
}

// FuzzMessages checks that whatever decodes is the same once encoded and decoded again.
func FuzzMessages(f *testing.F) {
	all := samples()
	for i, s := range all {
		f.Add(uint8(i), s.message.Append(nil))
	}
	f.Fuzz(func(t *testing.T, which uint8, body []byte) {
		_, _ = wire.ParseHeader(body)
		s := all[int(which)%len(all)]
		first, second := s.blank(), s.blank()
		if err := first.Decode(body); err != nil {
			if kind := shuffle.KindOf(err); kind != shuffle.ErrInvalid && kind != shuffle.ErrLimit && kind != shuffle.ErrUnsupported {
				t.Fatalf("%s: %v", s.name, err)
			}
			return
		}
		if err := second.Decode(first.Append(nil)); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%s: %+v became %+v: %v", s.name, first, second, err)
		}
	})
}

func Example() {
	frame, _ := wire.AppendFrame(nil, wire.KindRemove, 1, &wire.Remove{Scope: shuffle.AppScope("demo")})

	header, _ := wire.ParseHeader(frame)
	body := frame[wire.HeaderLen:]
	var request wire.Remove
	fmt.Println(header.Check(body), request.Decode(body), request.Scope)
	// Output: <nil> <nil> demo
}

// FuzzBatch checks that the entries of any batch that decodes can be added to another.
func FuzzBatch(f *testing.F) {
	f.Add(sampleBatch().Append(nil))
	f.Fuzz(func(t *testing.T, body []byte) {
		var batch wire.Batch
		for err := batch.Decode(body); err == nil && batch.Len() > 0; {
			var entry, again wire.Data
			var single wire.Batch
			if batch.Next(&entry) != nil {
				return
			}
			single.Add(&entry)
			if err := single.Next(&again); err != nil || !reflect.DeepEqual(entry, again) || single.Next(&again) == nil {
				t.Fatalf("%+v became %+v: %v", entry, again, err)
			}
		}
	})
}

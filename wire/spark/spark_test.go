package spark

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// The bytes in both tables came out of Spark's own encoders.
var goldenHeaders = []struct {
	hex    string
	header Header
}{
	{"0000000000000015 00 0000000000000007 00000001", Header{Type: ChunkRequest, ID: 7, Chunk: 1}},
	{"0000000000000017 01 0000000000000007 00000001", Header{Type: ChunkSuccess, ID: 7, Chunk: 1, BodyLen: 2}},
	{"000000000000001b 02 0000000000000007 00000001 00000002 6e6f", Header{Type: ChunkFailure, ID: 7, Chunk: 1, Text: []byte("no")}},
	{"0000000000000017 03 0000000000000009 00000002", Header{Type: RPCRequest, ID: 9, BodyLen: 2}},
	{"0000000000000015 04 0000000000000009 00000000", Header{Type: RPCResponse, ID: 9}},
	{"0000000000000017 05 0000000000000009 00000002 6e6f", Header{Type: RPCFailure, ID: 9, Text: []byte("no")}},
	{"0000000000000010 06 00000003 375f31", Header{Type: StreamRequest, Name: []byte("7_1")}},
	{"0000000000000018 07 00000003 375f31 0000000000000002", Header{Type: StreamResponse, Name: []byte("7_1"), BodyLen: 2}},
	{"0000000000000016 08 00000003 375f31 00000002 6e6f", Header{Type: StreamFailure, Name: []byte("7_1"), Text: []byte("no")}},
	{"000000000000000f 09 00000002", Header{Type: OneWay, BodyLen: 2}},
	{"000000000000001e 0a 0000000000000009 00000001 cc 0000000000000002", Header{Type: UploadStream, ID: 9, Text: []byte{0xcc}, BodyLen: 2}},
	{"0000000000000022 0b 0000000000000009 00000001 61 00000002 00000000 00000003",
		Header{Type: MergedMetaRequest, ID: 9, Text: unhex("00000001 61 00000002 00000000 00000003")}},
}

var goldenMessages = []struct {
	hex     string
	message Message
}{
	{"00 00000001 61 00000001 31 00000001 00000007 7264645f325f33", &OpenBlocks{"a", "1", []string{"rdd_2_3"}}},
	{"02 00000001 61 00000001 31 00000001 00000002 2f64 00000040 00000001 6d", &RegisterExecutor{"a", "1", []string{"/d"}, 64, "m"}},
	{"03 0000000000000007 00000003", &StreamHandle{7, 3}},
	{"07 00000001 61 00000001 31 00000001 00000007 7264645f325f33", &RemoveBlocks{"a", "1", []string{"rdd_2_3"}}},
	{"08 00000001", &BlocksRemoved{1}},
	{"09 00000001 61 00000001 31 00000002 00000002 0000000000000005 0000000000000006 00000002 00000002 00000000 00000003 00000001 00000004 00",
		&FetchBlocks{"a", "1", 2, []int64{5, 6}, []int32{2, 1}, []int32{0, 3, 4}, false}},
	{"09 00000001 61 00000001 31 00000002 00000001 0000000000000005 00000001 00000002 00000000 00000003 01",
		&FetchBlocks{"a", "1", 2, []int64{5}, []int32{2}, []int32{0, 3}, true}},
	{"0a 00000001 61 00000001 00000001 31", &GetLocalDirs{"a", []string{"1"}}},
	{"0b 00000001 00000001 31 00000001 00000002 00000002 00000002 2f64 00000002 2f65", &LocalDirs{[]string{"1"}, [][]string{{"/d", "/e"}}}},
	{"10 00000001 61 00000001 31 00000002 0000000000000005 00000003 00000000deadbeef 00000005 4352433332", &Diagnose{"a", "1", 2, 5, 3, 0xdeadbeef, "CRC32"}},
	{"11 03", new(ChecksumsAgree)},
	// These two are written from the layout.
	{"ea 00000001 61 00000002 aabb", &SASL{"a", []byte{0xaa, 0xbb}}},
	{"fb 00000001 61 00000001 aa 00000001 bb", &AuthEngine{"a", []byte{0xaa}, []byte{0xbb}}},
	// The plug-in's, from docs/protocol-spark.md.
	{"60", &Probe{}},
	{"61 00000007 00000000000003e8", &Service{FeatureGather | FeatureUploads | FeatureLeases, 1000}},
	{"62 00000001 61 00000002 00000003 00000005 00100000 00000002 00000001 31 00000001 0000000000000006 00000001 32 00000001 0000000000000007",
		&Gather{"a", 2, 3, 5, 1 << 20, []ExecutorMaps{{"1", []int64{6}}, {"2", []int64{7}}}}},
	{"63 0000000000000009 00000002 000000000000023a ffffffffffffffff 00000001 00000002 00000002 6e6f", &Gathered{9, []int64{570, Missing}, []int32{2}, "no"}},
	{"64 0000000000000009", &CloseStream{9}},
	{"65 00000001 61 0000000000000001 00000002 0000000000000006 00000002 0000000000000000 0000000000000009 00000001 e3069283",
		&Upload{AppAttempt{"a", 1}, 2, 6, []int64{0, 9}, []uint32{0xe3069283}}},
	{"01", new(Wanted(true))},
	{"66 00000001 61 0000000000000001", &Lease{AppAttempt{"a", 1}}},
	{"67 00000001 61 0000000000000001 00000002", &RemoveShuffle{AppAttempt{"a", 1}, 2}},
	{"68 00000001 61 0000000000000001", &EndApp{AppAttempt{"a", 1}}},
	{"69 00000001 61 0000000000000001 00000002 aabb", &SetSecret{AppAttempt{"a", 1}, []byte{0xaa, 0xbb}}},
}

func blank(m Message) Message { return reflect.New(reflect.TypeOf(m).Elem()).Interface().(Message) }

func TestGoldenHeaders(t *testing.T) {
	for _, golden := range goldenHeaders {
		want := unhex(golden.hex)
		if got := golden.header.Append([]byte("x"))[1:]; !bytes.Equal(got, want) {
			t.Errorf("%+v encodes as %x, want %x", golden.header, got, want)
		}
		var h Header
		if n, err := h.Parse(append(want, 0xaa, 0xbb)); n != len(want) || err != nil || !reflect.DeepEqual(h, golden.header) {
			t.Errorf("%x parses as %+v, %d, %v", want, h, n, err)
		}
		for cut := range want {
			if n, err := h.Parse(want[:cut]); n != 0 || err != nil {
				t.Errorf("%d bytes of %x: %d, %v; want a wait for more", cut, want, n, err)
			}
		}
	}
}

func TestBadHeaders(t *testing.T) {
	for text, want := range map[string]shuffle.Kind{
		"0000000000000008 00":                                        shuffle.ErrInvalid,
		"ffffffffffffffff 03":                                        shuffle.ErrInvalid,
		"0000000080000007 01":                                        shuffle.ErrInvalid,
		"0000000000000009 0d":                                        shuffle.ErrUnsupported,
		"0000000070000000 06":                                        shuffle.ErrLimit,
		"0000000000800001 0a":                                        shuffle.ErrLimit,
		"000000000000000a 00 00":                                     shuffle.ErrInvalid,
		"000000000000000a 03 00":                                     shuffle.ErrInvalid,
		"000000000000000d 06 7fffffff":                               shuffle.ErrInvalid,
		"0000000000000018 07 00000003 375f31 ffffffffffffffff":       shuffle.ErrInvalid,
		"000000000000001b 02 0000000000000007 00000001 ffffffff0000": shuffle.ErrInvalid,
	} {
		if _, err := new(Header).Parse(unhex(text)); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", text, err, want)
		}
	}
	var h Header
	if _, err := h.Parse((&Header{Type: ChunkSuccess, BodyLen: MaxChunk}).Append(nil)); err != nil || h.BodyLen != 2_147_483_633 {
		t.Errorf("the largest chunk: %d, %v", h.BodyLen, err)
	}
}

func TestGoldenMessages(t *testing.T) {
	for _, golden := range goldenMessages {
		want := unhex(golden.hex)
		if got := golden.message.Append(nil); !bytes.Equal(got, want) {
			t.Errorf("%+v encodes as %x, want %x", golden.message, got, want)
		}
		m := blank(golden.message)
		if err := m.Decode(append(want, "later fields"...)); err != nil || !reflect.DeepEqual(m, golden.message) {
			t.Errorf("%x decodes as %+v, %v", want, m, err)
		}
		for cut := range want {
			if err := m.Decode(want[:cut]); !errors.Is(err, shuffle.ErrInvalid) {
				t.Errorf("%d bytes of %x: %v", cut, want, err)
			}
		}
	}
}

func TestInconsistentMessages(t *testing.T) {
	for name, m := range map[string]Message{
		"batch of three":   &FetchBlocks{Maps: []int64{1}, Counts: []int32{3}, Partitions: []int32{1, 2, 3}, Batch: true},
		"map with no list": &FetchBlocks{Maps: []int64{1, 2}, Counts: []int32{1}, Partitions: []int32{1}},
		"spare dirs":       &LocalDirs{Executors: []string{"1"}, Dirs: [][]string{{"/a"}, {"/b"}}},
	} {
		if err := blank(m).Decode(m.Append(nil)); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestDeclineMerge(t *testing.T) {
	for request, want := range map[string][]byte{
		"0c 00000001 61 ffffffff 00000002 00000000 00000005 00000003 00000000": append(unhex("12 01 00000013"), "shufflePush_2_0_5_3"...),
		"0d 00000001 61 ffffffff 00000002 00000000":                            unhex("0e 00000002 00000000 00000000 00000000 00000000"),
	} {
		if got, app, err := DeclineMerge(nil, unhex(request)); !bytes.Equal(got, want) || app != "a" || err != nil {
			t.Errorf("%s: %x, %q, %v; want %x", request, got, app, err, want)
		}
		if _, _, err := DeclineMerge(nil, unhex(request)[:12]); err == nil {
			t.Errorf("the start of %s was accepted", request)
		}
	}
}

func TestNames(t *testing.T) {
	if stream, chunk, ok := ParseStreamName(AppendStreamName(nil, 1<<63-1, 1<<31-1)); stream != 1<<63-1 || chunk != 1<<31-1 || !ok {
		t.Errorf("got %d, %d, %v", stream, chunk, ok)
	}
	for _, name := range []string{"", "7", "7_", "_1", "7_1_2", "-7_1", "7_2147483648", "9223372036854775808_1"} {
		if _, _, ok := ParseStreamName([]byte(name)); ok {
			t.Errorf("stream name %q was accepted", name)
		}
	}
	for name, want := range map[string]Block{"shuffle_3_4294967301_7": {ID: 3, Map: 4294967301, Partition: 7}, "rdd_2_3": {RDD: true, ID: 2, Partition: 3}} {
		if got, err := ParseBlock(name); got != want || err != nil {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
	for _, name := range []string{"", "rdd", "rdd_1", "rdd_1_2_3", "rdd_1_2/..", "shuffle_1_2", "shuffle_1_2_3_4", "shuffle_1__3", "shuffleChunk_1_2_3_4", "broadcast_1_2"} {
		if _, err := ParseBlock(name); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("block %q: %v", name, err)
		}
	}
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	fetch, buf := unhex(goldenMessages[5].hex), make([]byte, 0, 256)
	var m FetchBlocks
	allocs := testing.AllocsPerRun(100, func() {
		var h Header
		var name [32]byte
		_, err1 := h.Parse((&Header{Type: ChunkSuccess, ID: 1, BodyLen: 5}).Append(buf))
		_, err2 := h.Parse((&Header{Type: StreamRequest, Name: AppendStreamName(name[:0], 7, 1)}).Append(buf))
		_, _, ok := ParseStreamName(h.Name)
		_, err3 := ParseBlock("shuffle_1_2_3")
		if err := errors.Join(err1, err2, err3, m.Decode(fetch)); err != nil || !ok {
			t.Fatal(err, ok)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func FuzzHeader(f *testing.F) {
	for _, golden := range goldenHeaders {
		f.Add(unhex(golden.hex))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var h, again Header
		n, err := h.Parse(b)
		if n == 0 {
			return
		}
		if err != nil || n > len(b) || h.BodyLen < 0 {
			t.Fatalf("%+v, %d, %v", h, n, err)
		}
		if _, err := again.Parse(h.Append(nil)); err != nil || !reflect.DeepEqual(h, again) {
			t.Fatalf("%+v came back as %+v, %v", h, again, err)
		}
	})
}

func FuzzMessage(f *testing.F) {
	for _, golden := range goldenMessages {
		f.Add(unhex(golden.hex))
	}
	f.Add(unhex("0c 00000001 61 ffffffff 00000002 00000000 00000005 00000003 00000000"))
	f.Fuzz(func(t *testing.T, b []byte) {
		_, _, _ = DeclineMerge(nil, b)
		for _, golden := range goldenMessages {
			m, again := blank(golden.message), blank(golden.message)
			if m.Decode(b) != nil {
				continue
			}
			encoded := m.Append(nil)
			if err := again.Decode(encoded); err != nil || len(encoded) > len(b) || !bytes.Equal(again.Append(nil), encoded) {
				t.Fatalf("%+v came back as %+v, %v", m, again, err)
			}
		}
	})
}

func FuzzNames(f *testing.F) {
	for _, seed := range []string{"7_1", "rdd_2_3", "shuffle_1_2_3", "sluice-1-x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if stream, chunk, ok := ParseStreamName([]byte(name)); ok && (stream < 0 || chunk < 0) {
			t.Fatalf("%q is %d, %d", name, stream, chunk)
		}
		if attempt, ok := ParseUploadExecutor(name); ok && (attempt < 0 || strings.Count(name, "-") < 2) {
			t.Fatalf("%q is attempt %d", name, attempt)
		}
		if b, err := ParseBlock(name); err == nil && (b.ID < 0 || b.Map < 0 || b.Partition < 0 || strings.ContainsAny(name, "./\x00")) {
			t.Fatalf("%q is %+v", name, b)
		}
	})
}

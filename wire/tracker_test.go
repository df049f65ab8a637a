package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

var (
	trackerID   = shuffle.ID{App: "app", Shuffle: 7}
	trackerAt   = shuffle.Location{Executor: "e1", Addr: "h1:7337"}
	trackerDesc = TrackerInfo{Shuffle: trackerID, Maps: 3, Partitions: 2, Done: 2, Outputs: 4, Bytes: 300, Coarse: true, Epoch: 9, Registered: 1000}
)

const trackerDescHex = "03617070 07 03 02 02 04 ac02 01 09 d00f"

// The bytes are written from docs/protocol-tracker.md, and may never change. A bar
// marks where the first release ended a message that has grown since.
var trackerGolden = []struct {
	name    string
	message Message
	hex     string
}{
	{"shuffle", &TrackerShuffle{trackerID}, "03617070 07"},
	{"register", &TrackerRegister{trackerID, 300, 2, 0x0102030405060708}, "03617070 07 ac02 02 0102030405060708"},
	{"info", &trackerDesc, trackerDescHex},
	{"shuffles", &TrackerShuffles{"", trackerID}, "00 03617070 07"},
	{"shuffles reply", &TrackerShufflesReply{[]TrackerInfo{trackerDesc}, true}, "01 0f" + trackerDescHex + "01"},
	{"add", &TrackerAdd{trackerID, []shuffle.MapStatus{{Map: 1, Attempt: 2, Location: trackerAt, Content: 0x10, Epoch: 9, Sizes: []shuffle.Size{0, 73}}}},
		"03617070 07 01 01 02 026531 0768313a37333337 00 0000000000000010 09 020049"},
	{"add reply", &TrackerAddReply{[]TrackerAdded{{false, 2}, {true, -1}}, []int{0}}, "02 0004 0101 | 01 00"},
	{"lookup", &TrackerLookup{trackerID, shuffle.Partition(1), shuffle.Range{Start: 2, End: 9}, []TrackerPin{{2, 5}, {8, 0}}, TrackerStamp{0xaa, 4}, 3, true, false},
		"03617070 07 0102 0209 02 0205 0500 00000000000000aa 04 03 01 00"},
	{"lookup reply", &TrackerLookupReply{
		Epoch: 9, Stamp: TrackerStamp{0xaa, 4}, Total: 3, Count: 3, Sizes: []shuffle.Size{73, 0, 80},
		Table: &TrackerTable{
			Locations: []shuffle.Location{trackerAt, {Executor: "h2:7337", Addr: "h2:7337", Service: true}},
			Attempts:  []int64{5, 6, 4}, Contents: []shuffle.ContentID{0x10, 0x90, 0x13},
			Copies: []uint8{1, 1, 2}, Places: []uint32{0, 1, 0, 1},
		},
	}, `09 000000 00000000000000aa04 00 03 03 01
		02 00 00000768313a37333337 0000026531 0000000000000010 03 01050132 0000000000000090
		020104 00010a 03031f00 000230 03490050`},
	{"lookup reply, unchanged", &TrackerLookupReply{Epoch: 9, Stamp: TrackerStamp{0xaa, 4}, Coarse: true, Total: 3, Count: 3},
		"09 000000 00000000000000aa04 01 03 03 00 00"},
	{"lookup reply, missing", &TrackerLookupReply{Epoch: 9, Missing: TrackerMissing{Maps: []int{1}}},
		"09 00010101 000000000000000000 00 00 00 00 00"},
	{"missing", &TrackerMissing{[]int{3, 4, 12}, true}, "01 03 020302"},
	{"totals", &TrackerTotals{trackerDesc, []int64{0, 300}}, "0f" + trackerDescHex + "00 02 00 ac02"},
	{"wait", &TrackerWait{trackerID, 10000}, "03617070 07 904e"},
	{"wait reply", &TrackerWaitReply{true}, "01"},
	{"addresses", &TrackerAddresses{trackerID, "a:1"}, "03617070 07 03613a31"},
	{"addresses reply", &TrackerAddressesReply{[]string{"b:1", "c:1"}, false}, "02 03623a31 03633a31 00"},
	{"remove output", &TrackerRemoveOutput{trackerID.Output(1, 2), trackerAt, 0x10}, "03617070 07 01 02 026531 0768313a37333337 00 0000000000000010"},
	{"loss", &TrackerLoss{"app", "e1", 5}, "03617070 026531 0000000000000005"},
	{"app", &TrackerApp{"app"}, "03617070"},
	{"count", &TrackerCount{130}, "8201"},
	{"poll", &TrackerPoll{1, 2, 10000, TrackerNode{trackerAt, 5, 9, TrackerNodeFull, true, false}, TrackerStamp{0xaa, 4}, TrackerStamp{0xaa, 3}, []TrackerWatch{{trackerID, 9, true}}},
		"0000000000000001 02 904e 11 026531 0768313a37333337 00 05 09 01 01 00 00000000000000aa04 00000000000000aa03 01 03617070 07 09 01"},
	{"news", &TrackerNews{9, TrackerStamp{0xaa, 4}, &Error{shuffle.ErrInvalid, "no"}, true, []shuffle.Scope{shuffle.ShuffleScope(trackerID), shuffle.AppScope("app")}, []TrackerChange{{2, true}}, true, nil},
		"09 00000000000000aa04 01 0a026e6f 01 02 03617070 07 01 03617070 00 00 01 02 01 01 00"},
	{"news with fates", &TrackerNews{Epoch: 9, Removed: []shuffle.Scope{shuffle.ShuffleScope(trackerID)}, Fates: []TrackerFate{{true, false, 300, 5}}},
		"09 000000000000000000 00 00 01 03617070 07 01 00 00 01 01 00 ac02 05"},
	{"purge", &TrackerPurge{trackerID, "a:1"}, "03617070 07 03613a31"},
	{"purge reply", &TrackerPurgeReply{true}, "01"},
	{"nodes", &TrackerNodes{"a:1"}, "03613a31"},
	{"nodes reply", &TrackerNodesReply{[]TrackerMember{{TrackerNode{trackerAt, 5, 9, TrackerNodeFull, false, true}, true, 7}}, true}, "01 11 026531 0768313a37333337 00 05 09 01 00 01 01 07 01"},
	{"fates", &TrackerFates{[]shuffle.ID{trackerID}}, "01 03617070 07"},
	{"fates reply", &TrackerFatesReply{[]TrackerFate{{true, false, 300, 5}}}, "01 01 00 ac02 05"},
	{"clear", &TrackerClear{"app", []string{"a:1"}}, "03617070 01 03613a31"},
	{"locate", &TrackerLocate{trackerID, 9, shuffle.Partition(1), []int{2, 300}}, "03617070 07 09 0102 02 02 ac02"},
	{"locate reply", &TrackerLocateReply{2, []shuffle.Source{{Map: 1, Attempt: 2, Content: 0x10, Sizes: []shuffle.Size{73}, Locations: []shuffle.Location{trackerAt}}}},
		"02 01 01 02 0000000000000010 00 0149 01 026531 0768313a37333337 00"},
	{"remove outputs", &TrackerRemoveOutputs{trackerID, []TrackerCopy{{1, 2, trackerAt, 0x10}}}, "03617070 07 01 01 02 026531 0768313a37333337 00 0000000000000010"},
	{"lease", &TrackerLease{"app", 10000, 9}, "03617070 904e 09"},
	{"lease reply", &TrackerLeaseReply{9}, "09"},
	{"follow", &TrackerFollow{trackerID, shuffle.Partition(1), shuffle.Range{Start: 2, End: 9}, []TrackerPin{{2, 5}}, 9, TrackerCursor{TrackerStamp{0xaa, 4}, 3}, 10000},
		"03617070 07 0102 0209 01 0205 09 00000000000000aa04 03 904e"},
	{"follow reply", &TrackerFollowReply{
		Epoch: 9, Cursor: TrackerCursor{TrackerStamp{0xaa, 4}, 0}, More: true, Total: 7, Maps: []int{2, 5}, Sizes: []shuffle.Size{73, 0},
		Table: &TrackerTable{
			Locations: []shuffle.Location{trackerAt}, Attempts: []int64{0, 0}, Contents: []shuffle.ContentID{0x10, 0x11},
			Copies: []uint8{1, 1}, Places: []uint32{0, 0},
		},
	}, "09 00000000000000aa04 00 01 00 07 02 02 02 01 00 00000768313a37333337 0000026531 0000000000000010 0200 0000 0000 000102 024900"},
	{"follow reply, no news", &TrackerFollowReply{Epoch: 9, Cursor: TrackerCursor{TrackerStamp{0xaa, 4}, 0}, Total: 7}, "09 00000000000000aa04 00 00 00 07 00"},
	{"place", &TrackerPlace{"app", 2, 300, []string{"a:1"}, []string{"b:1"}}, "03617070 02 ac02 01 03613a31 01 03623a31"},
	{"locations", &TrackerLocations{[]shuffle.Location{trackerAt}}, "01 026531 0768313a37333337 00"},
	{"add copies", &TrackerAddCopies{trackerID.Output(1, 2), 0x10, 9, 3, []shuffle.Location{trackerAt}, []shuffle.Size{0, 73}},
		"03617070 07 01 02 0000000000000010 09 03 01 026531 0768313a37333337 00 020049"},
	{"add copies reply", &TrackerAddCopiesReply{false, 2, 3, true}, "00 04 03 01"},
	{"repairs", &TrackerRepairs{"app", "a:1", 300}, "03617070 03613a31 ac02"},
	{"repairs reply", &TrackerRepairsReply{5, []TrackerRepair{{trackerID.Output(1, 2), 0x10, 9, 300, []string{"a:1"}, 1}}},
		"05 01 03617070 07 01 02 0000000000000010 09 ac02 01 03613a31 01"},
}

func trackerBytes(tb testing.TB, digits string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(strings.Replace(digits, "|", "", 1)), ""))
	if err != nil {
		tb.Fatal(err)
	}
	return b
}

func trackerBlank(m Message) Message {
	return reflect.New(reflect.TypeOf(m).Elem()).Interface().(Message)
}

func trackerRoundTrip(t *testing.T, m Message) {
	t.Helper()
	got := trackerBlank(m)
	if err := got.Decode(m.Append(nil)); err != nil || !reflect.DeepEqual(got, m) {
		t.Fatalf("%+.20v came back as %+.20v, %v", m, got, err)
	}
}

func TestTrackerGolden(t *testing.T) {
	for _, c := range trackerGolden {
		t.Run(c.name, func(t *testing.T) {
			want := trackerBytes(t, c.hex)
			if got := c.message.Append([]byte{0xff})[1:]; !bytes.Equal(got, want) {
				t.Fatalf("got  %x\nwant %x", got, want)
			}
			got := trackerBlank(c.message)
			if err := got.Decode(append(want, "a later field"...)); err != nil || !reflect.DeepEqual(got, c.message) {
				t.Errorf("decoded %+v, %v", got, err)
			}
			released, _, _ := strings.Cut(c.hex, "|")
			for n := range want {
				if n == len(trackerBytes(t, released)) {
					if err := got.Decode(want[:n]); err != nil || !bytes.HasPrefix(got.Append(nil), want[:n]) {
						t.Errorf("as the first release sends it: %+v, %v", got, err)
					}
				} else if err := got.Decode(want[:n]); !errors.Is(err, shuffle.ErrInvalid) {
					t.Errorf("the first %d bytes: %v", n, err)
				}
			}
		})
	}
}

func TestTrackerRefusals(t *testing.T) {
	const page = "09 000000 00000000000000aa04 00 01 01 01 "
	const place = "01 02 00000161 0000000000000000 "
	for name, c := range map[string]struct {
		into Message
		hex  string
		want shuffle.Kind
	}{
		"too many maps":          {&TrackerRegister{}, "0161 00 81808002 01 0000000000000000", shuffle.ErrLimit},
		"too many statuses":      {&TrackerAdd{}, "0161 00 8120", shuffle.ErrLimit},
		"statuses not there":     {&TrackerAdd{}, "0161 00 8020", shuffle.ErrInvalid},
		"pin past the limit":     {&TrackerLookup{}, "0161 00 0001 0000 01 80808002 00 0000000000000000 00 00 00 00", shuffle.ErrInvalid},
		"missing past the limit": {&TrackerMissing{}, "00 80808002 0101", shuffle.ErrInvalid},
		"total overflows":        {&TrackerTotals{}, "0f" + trackerDescHex + "3e 01 02", shuffle.ErrLimit},
		"page too long":          {&TrackerLookupReply{}, "09 000000 00000000000000aa04 00 01 818008 01", shuffle.ErrLimit},
		"no locations":           {&TrackerLookupReply{}, page + "00 0200 0000 0000 0000 00", shuffle.ErrInvalid},
		"no copies":              {&TrackerLookupReply{}, page + place + "0000 0000 0000 00", shuffle.ErrInvalid},
		"too many copies":        {&TrackerLookupReply{}, page + place + "2200 0000 0000 0000 00", shuffle.ErrInvalid},
		"unknown location":       {&TrackerLookupReply{}, page + place + "0200 0200 0000 0000 00", shuffle.ErrInvalid},
		"negative attempt":       {&TrackerLookupReply{}, page + place + "0200 0000 0100 0000 00", shuffle.ErrInvalid},
		"too wide":               {&TrackerLookupReply{}, page + place + "0200 0000 0041 000000000000000000 0000 00", shuffle.ErrInvalid},
		"edit of nothing":        {&TrackerLookupReply{}, page + "01 02 01000161 0000000000000000 0200 0000 0000 0000 00", shuffle.ErrInvalid},
	} {
		if err := c.into.Decode(trackerBytes(t, c.hex)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	if err := new(TrackerLookupReply).Decode(trackerBytes(t, page+place+"0200 0000 0000 0000 00")); err != nil {
		t.Errorf("the page that the others are cut from: %v", err)
	}
}

func TestTrackerPackedAtEveryWidth(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for width := range 65 {
		for _, n := range []int{1, 2, 63, 64, 65, 200} {
			list, base := make([]int64, n), rng.Uint64()
			for i := range list {
				list[i] = int64(base + rng.Uint64()&(1<<width-1))
			}
			c := cursor{b: appendTrackerPacked(nil, list)}
			if got := trackerPacked[int64](&c, n, math.MaxUint64); !slices.Equal(got, list) || len(c.b) > 0 {
				t.Fatalf("%d numbers of %d bits: got %v, want %v; %d bytes left; %v", n, width, got, list, len(c.b), c.err)
			}
		}
	}
}

func TestTrackerTableRoundTrip(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	name := func() string {
		return strings.Repeat("ab", rng.IntN(3)*63) + []string{"", "a", "b", "ab", "aba"}[rng.IntN(5)]
	}
	for range 300 {
		table, maps := new(TrackerTable), 1+rng.IntN(200)
		for range 1 + rng.IntN(20) {
			table.Locations = append(table.Locations, shuffle.Location{Executor: name(), Addr: name(), Service: rng.IntN(2) == 0})
		}
		for range maps {
			copies := 1 + rng.IntN(shuffle.MaxCopies)>>rng.IntN(5)
			table.Attempts = append(table.Attempts, rng.Int64()>>rng.IntN(64))
			table.Contents = append(table.Contents, shuffle.ContentID(rng.Uint64()>>rng.IntN(65)))
			table.Copies = append(table.Copies, uint8(copies))
			for range copies {
				table.Places = append(table.Places, rng.Uint32N(uint32(len(table.Locations))))
			}
		}
		trackerRoundTrip(t, &TrackerLookupReply{Total: maps, Count: maps, Table: table})
	}
}

func TestTrackerLargestMessagesFit(t *testing.T) {
	long := strings.Repeat("x", shuffle.MaxNameLen)
	id := shuffle.ID{App: long[:shuffle.MaxAppLen], Shuffle: math.MaxInt}
	fits := func(m Message) {
		t.Helper()
		if _, err := AppendFrame(nil, KindReply, 1, m); err != nil {
			t.Errorf("%T: %v", m, err)
		}
	}
	for _, partitions := range []int{1, 1000, shuffle.MaxPartitions} {
		status := shuffle.MapStatus{
			Map: shuffle.MaxMaps - 1, Attempt: math.MaxInt64, Epoch: math.MaxUint64,
			Location: shuffle.Location{Executor: long, Addr: long}, Sizes: make([]shuffle.Size, partitions),
		}
		add := &TrackerAdd{id, slices.Repeat([]shuffle.MapStatus{status}, 5000)}
		if add.Statuses = add.Statuses[:add.Fit()]; len(add.Statuses) == 0 {
			t.Errorf("no status of %d partitions fits", partitions)
		}
		fits(add)
		trackerRoundTrip(t, add)
	}
	lookup := &TrackerLookup{Shuffle: id}
	for i := range TrackerMaxPins {
		lookup.Pins = append(lookup.Pins, TrackerPin{i * (shuffle.MaxMaps / TrackerMaxPins), math.MaxInt64})
	}
	fits(lookup)
	fits(&TrackerMissing{Maps: []int{0, shuffle.MaxMaps - 1}})
	trackerRoundTrip(t, &TrackerMissing{Maps: []int{0, shuffle.MaxMaps - 1}})
	fits(&TrackerAddressesReply{Addresses: slices.Repeat([]string{long}, TrackerMaxItems)})

	totals, got := &TrackerTotals{Bytes: slices.Repeat([]int64{1<<40 + 1}, shuffle.MaxPartitions)}, new(TrackerTotals)
	totals.Bytes[0], totals.Bytes[1] = 0, 1
	fits(totals)
	if err := got.Decode(totals.Append(nil)); err != nil {
		t.Fatal(err)
	}
	if b := got.Bytes; b[0] != 0 || b[1] == 0 || b[2] < totals.Bytes[2] || b[2] > 1<<40+1<<21 {
		t.Errorf("totals %v were rounded to %v", totals.Bytes[:3], b[:3])
	}
}

// FuzzTracker checks that no body upsets a decoder, and that whatever decodes
// survives a round trip.
func FuzzTracker(f *testing.F) {
	for i, c := range trackerGolden {
		f.Add(uint8(i), trackerBytes(f, c.hex))
	}
	f.Fuzz(func(t *testing.T, which uint8, body []byte) {
		m := trackerBlank(trackerGolden[int(which)%len(trackerGolden)].message)
		if err := m.Decode(body); err == nil {
			trackerRoundTrip(t, m)
		} else if !errors.Is(err, shuffle.ErrInvalid) && !errors.Is(err, shuffle.ErrLimit) {
			t.Fatalf("an error of the wrong kind: %v", err)
		}
	})
}

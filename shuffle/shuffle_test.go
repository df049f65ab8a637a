package shuffle_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestSizesRoundUpByAtMostATenth(t *testing.T) {
	for n := int64(1); n < shuffle.MaxSize.Bytes(); n += 1 + n/97 {
		if got := shuffle.SizeOf(n).Bytes(); got < n || float64(got) > 1.1*float64(n) {
			t.Fatalf("%d reads back as %d", n, got)
		}
	}
	// The scale is stored and sent, so it may never change.
	for n, want := range map[int64]shuffle.Size{0: 0, 1: 1, 2: 8, 100: 49, 1000: 73, 1 << 20: 146, 1 << 30: 219, math.MaxInt64: 255} {
		if got := shuffle.SizeOf(n); got != want {
			t.Errorf("SizeOf(%d) = %d, want %d", n, got, want)
		}
	}
}

func TestNamesThatCouldLeaveAStoreAreRefused(t *testing.T) {
	for _, app := range []string{"", ".", "..", "a/b", `a\b`, "a\x00", "a\n", "\xff", strings.Repeat("x", shuffle.MaxAppLen+1)} {
		if shuffle.ValidateApp(app) == nil {
			t.Errorf("%q was accepted", app)
		}
	}
	for _, text := range []string{"a", "a/1", "a/-1/0/0", "a/1/2.x/3", "a/1/2.3/4/5", "a/1/+2/3", "a/1/99999999/0"} {
		if id, err := shuffle.ParseBlockID(text); err == nil {
			t.Errorf("%q was read as %v", text, id)
		}
	}
}

func FuzzNames(f *testing.F) {
	f.Add("<b>é app/1/2.3/4")
	f.Add("a/1/2")
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := shuffle.ParseBlockID(text); err == nil {
			if again, err := shuffle.ParseBlockID(id.String()); err != nil || again != id {
				t.Fatalf("%v became %v: %v", id, again, err)
			}
		}
		if scope, err := shuffle.ParseScope(text); err == nil {
			if again, err := shuffle.ParseScope(scope.String()); err != nil || again != scope || scope.Validate() != nil {
				t.Fatalf("%v became %v: %v", scope, again, err)
			}
		}
	})
}

func TestScopesSelectWhatTheyName(t *testing.T) {
	id := shuffle.ID{App: "a", Shuffle: 1}.Output(2, 3)
	for text, want := range map[string]bool{"": true, "a": true, "a/1": true, "a/1/2.3": true, "b": false, "a/0": false, "a/1/2": false} {
		if scope, err := shuffle.ParseScope(text); err != nil || scope.Contains(id) != want {
			t.Errorf("%q: %v", text, err)
		}
	}
}

var status = shuffle.MapStatus{
	Map: 5, Attempt: 2, Content: 0x0102030405060708, Epoch: 9, Sizes: []shuffle.Size{0, 73, 255},
	Location: shuffle.Location{Executor: "e1", Addr: "node:7337", Service: true},
}

func TestAStoredStatusStillOpens(t *testing.T) {
	golden, err := os.ReadFile("testdata/status-v1.bin")
	testenv.Must(t, err)
	var got shuffle.MapStatus
	if err := got.UnmarshalBinary(golden); err != nil || !reflect.DeepEqual(got, status) {
		t.Fatalf("%+v, %v", got, err)
	}
	for i := range golden {
		damaged := bytes.Clone(golden)
		damaged[i] ^= 1
		if !errors.Is(got.UnmarshalBinary(damaged), shuffle.ErrCorrupt) || !errors.Is(got.UnmarshalBinary(golden[:i]), shuffle.ErrCorrupt) {
			t.Errorf("damage at byte %d went unnoticed", i)
		}
	}
}

func FuzzMapStatus(f *testing.F) {
	seed, err := status.MarshalBinary()
	testenv.Must(f, err)
	f.Add(seed[:len(seed)-4])
	f.Fuzz(func(t *testing.T, b []byte) {
		b = binary.BigEndian.AppendUint32(bytes.Clone(b), shuffle.Checksum(b))
		var s shuffle.MapStatus
		if s.UnmarshalBinary(b) == nil {
			if again, err := s.MarshalBinary(); err != nil || !bytes.Equal(again, b) {
				t.Fatalf("%+v: %v", s, err)
			}
		}
	})
}

func TestAKeyIsNeverPrinted(t *testing.T) {
	secret, err := shuffle.ParseKey("hunter2\r\n")
	testenv.Must(t, err)
	var out bytes.Buffer
	options := struct{ Key, hidden shuffle.Key }{secret, secret}
	fmt.Fprintf(&out, "%v %+v %#v", options, options, options)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "options", options, "key", secret)
	if secret.Reveal() != "hunter2" || strings.Contains(out.String(), "hunter2") || strings.Contains(out.String(), "0x68, 0x75") {
		t.Errorf("%q; printed as %s", secret.Reveal(), &out)
	}
	key, err := secret.ForApp("a")
	testenv.Must(t, err)
	again, err := shuffle.ParseKey(key.Reveal())
	if _, further := key.ForApp("b"); err != nil || again.App() != "a" || !bytes.Equal(again.Sign(nil), key.Sign(nil)) || further == nil {
		t.Errorf("%v, %v", err, further)
	}
}

func TestKindsSurviveWrapping(t *testing.T) {
	err := fmt.Errorf("task: %w", &shuffle.BlockError{Err: shuffle.ErrLost.Errorf("%w", shuffle.ErrGarbled)})
	if shuffle.KindOf(err) != shuffle.ErrLost || !errors.Is(err, shuffle.ErrCorrupt) || shuffle.KindOf(context.Canceled) != 0 || shuffle.KindOf(os.ErrClosed) != shuffle.ErrInternal {
		t.Error(err)
	}
}

func TestChecksumsNeedEveryByte(t *testing.T) {
	index := shuffle.Index{Blocks: []shuffle.Extent{{Length: shuffle.PieceSize + 1}, {}}}
	data := testenv.Bytes(1, shuffle.PieceSize+1)
	if err := index.ComputeChecksums(bytes.NewReader(data[1:])); !errors.Is(err, shuffle.ErrCorrupt) {
		t.Errorf("got %v", err)
	}
	testenv.Must(t, index.ComputeChecksums(bytes.NewReader(data)))
	if len(index.Checksums) != 2 || index.Checksums[1] != shuffle.Checksum(data[shuffle.PieceSize:]) || index.Validate() != nil {
		t.Errorf("%+v", index)
	}
}

func TestABudgetRefusesWhatItCouldNeverGive(t *testing.T) {
	if err := shuffle.NewBudget(10).Acquire(t.Context(), 11); !errors.Is(err, shuffle.ErrLimit) {
		t.Errorf("got %v", err)
	}
}

func Example() {
	block, _ := shuffle.ParseBlockID("sales/3/17.0/42")
	var err error = &shuffle.BlockError{Block: block, Location: shuffle.Location{Addr: "node5:7337"}, Err: shuffle.ErrLost}

	if failure, ok := errors.AsType[*shuffle.BlockError](err); ok && errors.Is(err, shuffle.ErrLost) {
		fmt.Println("run map", failure.Block.Map, "again")
	}
	// Output: run map 17 again
}

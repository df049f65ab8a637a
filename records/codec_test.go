package records

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func encode[T any](t failer, c Codec[T], v T) []byte {
	b, err := c.Append([]byte("before"), v)
	must(t, err)
	return b[len("before"):]
}

func keepsValueAndOrder[T cmp.Ordered](t *testing.T, c Codec[T], values *rapid.Generator[T]) {
	rapid.Check(t, func(t *rapid.T) {
		x, y := values.Draw(t, "x"), values.Draw(t, "y")
		if got, err := c.Decode(encode(t, c, x)); got != x || err != nil {
			t.Fatalf("decoded %v, %v", got, err)
		}
		if order := bytes.Compare(encode(t, c, x), encode(t, c, y)); x != y && order != cmp.Compare(x, y) {
			t.Fatalf("the bytes compare as %d", order)
		}
	})
}

func TestCodecsKeepValueAndOrder(t *testing.T) {
	keepsValueAndOrder(t, Int[int8](), rapid.Int8())
	keepsValueAndOrder(t, Int[uint8](), rapid.Uint8())
	keepsValueAndOrder(t, Int[int32](), rapid.Int32())
	keepsValueAndOrder(t, Int[int64](), rapid.Int64())
	keepsValueAndOrder(t, Int[uint64](), rapid.Uint64())
	keepsValueAndOrder(t, Float64(), rapid.Float64())
	keepsValueAndOrder(t, String(), rapid.String())
}

func TestNumbersKeepTheirBytes(t *testing.T) {
	for want, got := range map[string][]byte{
		"80": encode(t, Int[int](), 0), "f7": encode(t, Int[int](), 119), "f878": encode(t, Int[int](), 120),
		"f90100": encode(t, Int[uint16](), 256), "7f": encode(t, Int[int](), -1), "7efe": encode(t, Int[int8](), -2),
		"7dfeff": encode(t, Int[int](), -257), "778000000000000000": encode(t, Int[int64](), math.MinInt64),
		"ffffffffffffffffff": encode(t, Int[uint64](), math.MaxUint64),
		"bff0000000000000":   encode(t, Float64(), 1), "000fffffffffffff": encode(t, Float64(), math.Inf(-1)),
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got %x; want %s", got, want)
		}
	}
}

func TestCodecsRefuseWhatTheyDidNotWrite(t *testing.T) {
	second := func(_ any, err error) error { return err }
	for _, err := range []error{
		second(Int[int8]().Decode(encode(t, Int[int](), 128))),
		second(Int[uint64]().Decode(encode(t, Int[int](), -1))),
		second(Int[int64]().Decode(encode(t, Int[uint64](), math.MaxUint64))),
		second(Int[int]().Decode(nil)),
		second(Int[int]().Decode([]byte{0xf8, 5})),
		second(Float64().Decode(make([]byte, 7))),
		second(Empty().Decode([]byte{0})),
	} {
		wantError(t, err, shuffle.ErrInvalid, "are not")
	}
}

func TestBytesDecodeCopies(t *testing.T) {
	src := []byte("abc")
	got, err := Bytes().Decode(src)
	if clear(src); string(got) != "abc" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzInt(f *testing.F) {
	for _, seed := range []string{"", "\x80", "\x7f", "\xf8\x78", "\xf9\x00\x78", "\x77\x00\x00\x00\x00\x00\x00\x00\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if v, err := Int[int64]().Decode(b); err == nil && !bytes.Equal(encode(t, Int[int64](), v), b) {
			t.Errorf("%x is a second encoding of %d", b, v)
		}
	})
}

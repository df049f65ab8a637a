package wire_test

import (
	"bytes"
	"testing"

	"github.com/sluice-shuffle/sluice/wire"
)

func TestDrainMessagesHaveTheirBytes(t *testing.T) {
	progress := wire.DrainProgress{Outputs: 2, Bytes: 300, Left: 5, Moved: true, Transfers: 7}
	want := []byte{2, 0xac, 2, 5, 1, 7, 0}
	var decoded wire.DrainProgress
	if err := decoded.Decode(want); err != nil || decoded != progress || !bytes.Equal(progress.Append(nil), want) {
		t.Errorf("%+v is %x, and %x is %+v: %v", progress, progress.Append(nil), want, decoded, err)
	}
	for n := range want {
		if decoded.Decode(want[:n]) == nil {
			t.Errorf("the first %d bytes decode", n)
		}
	}
	var request wire.Drain
	if request.Decode(nil) == nil || request.Decode([]byte{1}) != nil || !request.Resume {
		t.Errorf("the request: %+v", request)
	}
}

func FuzzDrain(f *testing.F) {
	f.Add((&wire.DrainProgress{Outputs: 2, Bytes: 300, Done: true}).Append(nil))
	f.Fuzz(func(t *testing.T, body []byte) {
		var request, requestAgain wire.Drain
		if request.Decode(body) == nil && (requestAgain.Decode(request.Append(nil)) != nil || request != requestAgain) {
			t.Errorf("%+v became %+v", request, requestAgain)
		}
		var progress, again wire.DrainProgress
		if progress.Decode(body) == nil && (again.Decode(progress.Append(nil)) != nil || progress != again) {
			t.Errorf("%+v became %+v", progress, again)
		}
	})
}

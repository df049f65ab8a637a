package wire_test

import (
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// Each of these starts with the golden bytes of its plain form, which is all that
// an older peer reads.
func TestPartialRemovalExtendsTheOlderMessages(t *testing.T) {
	for want, message := range map[string]wire.Message{
		"020361707002" + "01":      &wire.Remove{Scope: shuffle.ShuffleScope(demo), Partial: true},
		"c801" + "01" + "10026e6f": &wire.Removed{Outputs: 200, Err: &wire.Error{Kind: shuffle.ErrIO, Text: "no"}},
	} {
		body, got := message.Append(nil), sample{message: message}.blank()
		if hex.EncodeToString(body) != want || got.Decode(body) != nil || !reflect.DeepEqual(got, message) {
			t.Errorf("%+v is %x, and comes back as %+v", message, body, got)
		}
	}
	if err := new(wire.Removed).Decode([]byte{7, 1, 16}); err == nil {
		t.Error("an error that is cut short passed for a success")
	}
}

package wire

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestAnUnknownCodeIsAnInternalError(t *testing.T) {
	var e Error
	if err := e.Decode([]byte{200, 0}); err != nil || !errors.Is(&e, shuffle.ErrInternal) {
		t.Errorf("got %v, %v", &e, err)
	}
}

func TestTheTextOfAnErrorIsUTF8(t *testing.T) {
	for _, text := range []string{strings.Repeat("€", maxErrorText), "file \xff"} {
		if got := ErrorOf(errors.New(text)).Text; !utf8.ValidString(got) || len(got) > maxErrorText {
			t.Errorf("%d bytes that end in %q", len(got), got[len(got)-4:])
		}
	}
}

package lines

import (
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAStreamHasTheSameLinesAsAFile(t *testing.T) {
	long := strings.Repeat("x", 200<<10)
	for text, want := range map[string][]string{
		"":                        nil,
		bom:                       nil,
		bom + "\n":                {bom + "\n"},
		"a\n" + bom:               {"a\n", bom + "\n"},
		long + "\na\r\n\n" + long: {long + "\n", "a\r\n", "\n", long + "\n"},
	} {
		var got []string
		err := Partition("in", iotest.OneByteReader(strings.NewReader(text)), 1, nil, func(_ int, line []byte) error {
			got = append(got, string(line))
			return nil
		})
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%.20q: got %.20q, %v; want %.20q", text, got, err, want)
		}
	}
}

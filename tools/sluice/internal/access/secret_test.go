package access

import (
	"strings"
	"testing"
)

func TestSecretText(t *testing.T) {
	for content, want := range map[string]string{
		"hush": "hush", "hush\n": "hush", "hush\r\n": "hush", "\ufeffhush\r\n": "hush",
		"hush\n\n": "hush\n", " hush \n": " hush ", "\xff\xfe\x01\x02\x03\x04\x05\x06": "\xff\xfe\x01\x02\x03\x04\x05\x06",
	} {
		if got, err := secretText([]byte(content)); got != want || err != nil {
			t.Errorf("%q gave %q, %v; want %q", content, got, err, want)
		}
	}
	for content, says := range map[string]string{
		"": "empty", "\r\n": "empty", " \n\n": "empty", "\ufeff": "empty",
		"\xff\xfeh\x00u\x00s\x00h\x00": "UTF-16", strings.Repeat("hush", maxSecret): "at most",
	} {
		if _, err := secretText([]byte(content)); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%.20q gave %v; want an error with %q", content, err, says)
		}
	}
}

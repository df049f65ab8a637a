package access

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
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
		strings.Repeat("hush", maxSecret): "at most",
	} {
		if _, err := secretText([]byte(content)); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%.20q gave %v; want an error with %q", content, err, says)
		}
	}
}

func TestAByteOrderMarkGetsAWarning(t *testing.T) {
	for content, warns := range map[string]bool{"\xff\xfeh\x00i\x00": true, "\xfe\xff\x4e\x0b": true, "h\x00i\x00": false} {
		var stderr strings.Builder
		cmd := new(cobra.Command)
		cmd.SetErr(&stderr)
		secret := NewSecret(cmd, "secret", "a secret")
		secret.file = filepath.Join(t.TempDir(), "secret")
		if err := os.WriteFile(secret.file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if text, err := secret.Text(); text != content || err != nil || strings.Contains(stderr.String(), "UTF-16") != warns {
			t.Errorf("%q gave %q, %v and %q", content, text, err, &stderr)
		}
	}
}

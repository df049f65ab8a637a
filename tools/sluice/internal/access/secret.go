// Package access turns flags, files and the environment into the secrets and
// TLS settings of servers and clients.
package access

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

const maxSecret = 64 << 10

// A Secret comes from a file that a flag names, or else from the environment.
// It is never the value of a flag, which ps and the help would show.
type Secret struct {
	cmd        *cobra.Command
	name, file string
}

// NewSecret gives cmd the flag --NAME-file, with SLUICE_NAME as its fallback.
func NewSecret(cmd *cobra.Command, name, what string) *Secret {
	s := &Secret{cmd: cmd, name: name}
	cmd.Flags().StringVar(&s.file, name+"-file", "", fmt.Sprintf("`file` with %s (or set %s)", what, cli.EnvName(name)))
	return s
}

// Text returns the secret without its line ending, or "" if none is set.
func (s *Secret) Text() (string, error) {
	content, source := []byte(os.Getenv(cli.EnvName(s.name))), cli.EnvName(s.name)
	if s.file == "" && len(content) == 0 {
		return "", nil
	}
	if s.file != "" {
		source = "--" + s.name + "-file " + s.file
		file, err := os.Open(s.file)
		if err == nil {
			defer file.Close()
			content, err = io.ReadAll(io.LimitReader(file, maxSecret+1))
		}
		if err != nil {
			return "", cli.Usagef("--%s-file: %w", s.name, err)
		}
	}
	text, err := secretText(content)
	if err != nil {
		return "", cli.Usagef("%s: %w", source, err)
	}
	// Random bytes can start like this too, so it is no error.
	if strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") {
		s.cmd.PrintErrf("warning: %s: the secret starts with the byte order mark of UTF-16; if it is text, save it as UTF-8\n", source)
	}
	if utf8.ValidString(text) && strings.TrimSpace(text) != text {
		s.cmd.PrintErrf("warning: %s: the secret begins or ends with a space or blank line, which counts as part of it\n", source)
	}
	return text, nil
}

// secretText drops what editors add: a byte order mark and one line ending.
func secretText(content []byte) (string, error) {
	text := strings.TrimPrefix(string(content), "\ufeff")
	text = strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
	switch {
	case len(content) > maxSecret:
		return "", fmt.Errorf("a secret has at most %s", cli.FormatSize(maxSecret))
	case strings.TrimSpace(text) == "":
		return "", errors.New("the secret is empty; make one with: openssl rand -hex 32")
	}
	return text, nil
}

// Key returns the secret as a key of the native protocol, zero if none is set.
func (s *Secret) Key() (shuffle.Key, error) {
	text, err := s.Text()
	if text == "" {
		return shuffle.Key{}, err
	}
	key, err := shuffle.ParseKey(text + "\r\n") // ParseKey takes off one line ending too
	if err != nil {
		return key, cli.Usagef("%w", err)
	}
	return key, nil
}

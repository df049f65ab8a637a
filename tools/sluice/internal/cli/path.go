package cli

import (
	"path/filepath"
	"slices"
	"strings"
)

// CleanPath is [filepath.Clean] for a path that a user gave. It follows the links
// that come before a "..", as the system does, so the result names the same file
// and is safe to join. What comes after the last ".." need not exist.
func CleanPath(path string) (string, error) {
	names := strings.Split(filepath.ToSlash(path), "/")
	for i, name := range slices.Backward(names) {
		if name == ".." {
			head, err := filepath.EvalSymlinks(strings.Join(names[:i+1], "/"))
			if err != nil {
				return "", err
			}
			return filepath.Join(head, filepath.Join(names[i+1:]...)), nil
		}
	}
	return filepath.Clean(path), nil
}

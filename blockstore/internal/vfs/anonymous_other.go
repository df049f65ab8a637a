//go:build unix && !linux

package vfs

import "os"

// Anonymous returns an empty file that no path leads to, and that ends when it is closed.
func Anonymous() (*os.File, error) {
	file, err := os.CreateTemp("", "sluice-output-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

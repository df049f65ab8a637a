//go:build !linux

package spark

import "os"

// open opens a regular file whose clean path is under the root, and returns its
// size.
func (r *root) open(path string) (*os.File, int64, error) { return r.openPortably(path) }

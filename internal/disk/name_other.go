//go:build !unix

package disk

import (
	"os"
	"path/filepath"
)

func deviceName(file *os.File) string { return filepath.VolumeName(file.Name()) }

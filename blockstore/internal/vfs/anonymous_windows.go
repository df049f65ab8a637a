package vfs

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// Anonymous returns an empty file that ends when it is closed.
func Anonymous() (*os.File, error) {
	name := filepath.Join(os.TempDir(), "sluice-output-"+rand.Text())
	return os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.O_FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}

//go:build !linux

package outputs

import "os"

// A handle is an open data file.
type handle struct{ file *os.File }

// An identity tells a file from a later one at the same path.
type identity struct{ info os.FileInfo }

func adopt(file *os.File) (handle, identity, int64, error) {
	info, err := file.Stat()
	if err != nil {
		return handle{}, identity{}, 0, err
	}
	return handle{file}, identity{info}, info.Size(), nil
}

// reopen leaves it to the resolver, which knows what paths are safe.
func reopen(string, identity, bool) (handle, bool) { return handle{}, false }

func (h handle) unchanged(path string, want identity) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, want.info) && info.Size() == want.info.Size() && info.ModTime().Equal(want.info.ModTime())
}

func (h handle) close() { _ = h.file.Close() }

func (h handle) readFull(p []byte, offset int64) error {
	if n, err := h.file.ReadAt(p, offset); n < len(p) {
		return err
	}
	return nil
}

// DescriptorLimit returns how many descriptors the process is taken to have.
func DescriptorLimit() int { return 4096 }

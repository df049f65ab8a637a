//go:build !linux

package outputs

import (
	"os"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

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

func (h handle) present(path string, want identity) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, want.info) && info.Size() == want.info.Size() && info.ModTime().Equal(want.info.ModTime())
}

func (h handle) close()                          { _ = h.file.Close() }
func (h handle) probe() access                   { return accessBlind }
func (h handle) readNow([]byte, int64, bool) int { return 0 }
func (h handle) readOnlyAsked()                  {}

func (h handle) missing(shuffle.Extent, identity) (missing, told bool) { return false, false }

func (h handle) readFull(p []byte, offset int64) error {
	if n, err := h.file.ReadAt(p, offset); n < len(p) {
		return err
	}
	return nil
}

// Prefetch does nothing on this system.
func (h handle) Prefetch(shuffle.Extent) {}

func (h handle) warm(e shuffle.Extent) error {
	buf := bufpool.Get(int(e.Length))
	defer bufpool.Put(buf)
	return h.readFull(buf.B, e.Offset)
}

// DescriptorLimit returns how many descriptors the process is taken to have.
func DescriptorLimit() int { return 4096 }

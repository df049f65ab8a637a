package disk

import (
	"maps"
	"os"
	"slices"
	"strings"
)

// NameOf names the disk of an open file. Stores name a disk by its directory, so a
// file in such a directory shares that disk's queue. Any other goes by its device.
// likely are further names of disks, which may have had no work yet.
func (s *Scheduler) NameOf(file *os.File, likely ...string) string {
	s.mu.Lock()
	names := slices.AppendSeq(slices.Clip(likely), maps.Keys(s.devices))
	s.mu.Unlock()
	var longest string
	for _, name := range names {
		if len(name) > len(longest) && strings.HasPrefix(file.Name(), name+string(os.PathSeparator)) {
			longest = name
		}
	}
	if longest != "" {
		return longest
	}
	return deviceName(file)
}

package disk

import (
	"os"
	"strings"
)

// NameOf names the disk of an open file. Stores name a disk by its directory, so a
// file in such a directory shares that disk's queue. Any other goes by its device.
func (s *Scheduler) NameOf(file *os.File) string {
	var longest string
	s.mu.Lock()
	for name := range s.devices {
		if len(name) > len(longest) && strings.HasPrefix(file.Name(), name+string(os.PathSeparator)) {
			longest = name
		}
	}
	s.mu.Unlock()
	if longest != "" {
		return longest
	}
	return deviceName(file)
}

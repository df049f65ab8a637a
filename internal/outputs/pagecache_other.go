//go:build !linux

package outputs

import "github.com/sluice-shuffle/sluice/shuffle"

// This system does not tell what is in memory, so a worker reads every block first.

func (h handle) probeAccess() access               { return accessBlocking }
func (h handle) readNow([]byte, int64, access) int { return 0 }
func (h handle) disableReadAhead()                 {}
func (h handle) cached(shuffle.Extent) bool        { return false }

// Prefetch does nothing on this system.
func (h handle) Prefetch(shuffle.Extent) {}

func (h handle) readThrough(e shuffle.Extent, _ access, scratch []byte) (waited bool, err error) {
	for done := int64(0); done < e.Length && err == nil; done += int64(len(scratch)) {
		err = h.readFull(scratch[:min(e.Length-done, int64(len(scratch)))], e.Offset+done)
	}
	return false, err
}

//go:build !linux

package outputs

import (
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// This system does not tell what is in memory, so a worker reads every block first.

func (h handle) probeAccess() access               { return accessBlocking }
func (h handle) readNow([]byte, int64, access) int { return 0 }
func (h handle) disableReadAhead()                 {}
func (h handle) inPageCache(shuffle.Extent) bool   { return false }
func (h handle) advise(shuffle.Extent)             {}

func (h handle) readThrough(e shuffle.Extent) error {
	scratch := bufpool.Get(int(e.Length))
	defer bufpool.Put(scratch)
	return h.readFull(scratch.B, e.Offset)
}

package paging

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestSnapshotsAreFewAndShortLived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Cache
		isKept := func(n int, meanwhile func()) bool {
			kept := true
			_, _ = Read(&c, shuffle.Scope{}, shuffle.ShuffleScope(shuffle.ID{App: "app", Shuffle: n}), func() ([]int, error) {
				kept = false
				meanwhile()
				return make([]int, minEntries), nil
			})
			return kept
		}
		nothing := func() {}
		for n := range maxSnapshots + 1 {
			isKept(n, nothing)
		}
		if !isKept(1, nothing) || isKept(0, nothing) {
			t.Error("the oldest snapshot, and no other, should have made room")
		}
		time.Sleep(maxAge + time.Second)
		if isKept(0, func() { c.reset(shuffle.Scope{}) }) {
			t.Error("a snapshot outlived its time")
		}
		if isKept(0, nothing) {
			t.Error("a snapshot that is older than the listing was kept")
		}
	})
}

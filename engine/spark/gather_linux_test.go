package spark

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

func TestGatherOfEvictedFilesGoesThroughTheDiskScheduler(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		var fs unix.Statfs_t
		testenv.Must(t, unix.Statfs(r.roots[0], &fs))
		if !testenv.LoopsRead(t, r.roots[0]) || fs.Type == unix.TMPFS_MAGIC {
			t.Skip("needs a file system on a disk")
		}
		var maps []int64
		var want [][]byte
		for m, size := range []int{100, 2 << 20, 20_000, 300_000, 1} {
			maps, want = append(maps, int64(m)), append(want, r.write(int64(m), 5000, size)[1])
		}
		// Eviction is only advice, and a fast disk may answer the very probe that missed.
		c := r.raw()
		testenv.Until(t, "workers have read the data of several maps", func() bool {
			reply := c.gather(gatherOf("1", 1, 2, maps...))
			for _, m := range maps {
				data, _ := r.paths(m)
				file, err := os.Open(data)
				testenv.Must(t, err)
				testenv.Must(t, errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()))
			}
			before := r.engine.Stats().Disks[0].Finished
			c.send(chunkRequest(reply.Stream, 0))
			c.expect(wire.ChunkSuccess, string(joined(want)))
			return r.engine.Stats().Disks[0].Finished-before >= 3
		})
	})
}

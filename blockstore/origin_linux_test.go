package blockstore

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRealUnmountIsNotTakenForAWipe(t *testing.T) {
	for _, kind := range []string{"tmpfs", "bind"} {
		for _, below := range []string{".", "sluice/store"} {
			t.Run(kind+"/"+below, func(t *testing.T) {
				point, source, flags := t.TempDir(), t.TempDir(), uintptr(0)
				if kind == "bind" {
					flags = unix.MS_BIND
				}
				if err := unix.Mount(source, point, kind, flags, ""); err != nil {
					t.Skipf("cannot mount: %v", err)
				}
				t.Cleanup(func() { _ = unix.Unmount(point, unix.MNT_DETACH) })
				s := storeIn(t, filepath.Join(point, below))
				if kind == "bind" && s.disks[0].origin.Load().volume.Mount == 0 {
					t.Skip("this kernel does not number its mounts")
				}
				entries, err := os.ReadDir(point)
				must(t, err)
				must(t, os.RemoveAll(filepath.Join(point, entries[0].Name())))
				put(t, s, sampleID, blocksOf(1, 10))

				must(t, unix.Unmount(point, unix.MNT_DETACH))
				retry(t, s.disks[0])
				if _, err := tryPut(t.Context(), s, sampleID, WriterOptions{}, blocksOf(1, 10)); !errors.Is(err, errUnmounted) {
					t.Errorf("a write gave %v", err)
				}
				if entries, err := os.ReadDir(point); err != nil || len(entries) > 0 {
					t.Errorf("the disk beneath has %v, %v", entries, err)
				}
			})
		}
	}
}

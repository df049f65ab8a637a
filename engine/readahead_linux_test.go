//go:build !poll_opt

package engine_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/wire"
)

// A loopDisk is a loop device with ext4, which only this test reads.
type loopDisk struct {
	dir   string // where it is mounted
	sysfs string
}

// mountLoopDisk needs a mount namespace of the caller's own. The device is released
// when that ends, however the test does.
func mountLoopDisk(t *testing.T) loopDisk {
	run := func(command ...string) string {
		out, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
		if err != nil {
			t.Skipf("%v: %v\n%s", command, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	image, dir := filepath.Join(t.TempDir(), "image"), t.TempDir()
	run("truncate", "--size=128M", image)
	run("mkfs.ext4", "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", image)
	run("mount", "-o", "loop", image, dir)
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)))
	return loopDisk{dir: dir, sysfs: "/sys/block/" + filepath.Base(run("findmnt", "-n", "-o", "SOURCE", dir))}
}

// set changes a setting of the device's queue until the test ends.
func (d loopDisk) set(t *testing.T, name string, value int) {
	path := d.sysfs + "/queue/" + name
	old, err := os.ReadFile(path)
	must(t, err)
	if err := os.WriteFile(path, []byte(strconv.Itoa(value)), 0); err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() {
		// A device keeps its settings after it is released. Zero restores the default of
		// max_sectors_kb, where the kernel takes it.
		_ = os.WriteFile(path, []byte("0"), 0)
		if now, _ := os.ReadFile(path); !slices.Equal(now, old) {
			must(t, os.WriteFile(path, old, 0))
		}
	})
}

// reads returns how many reads the device has completed, and their bytes.
func (d loopDisk) reads(t *testing.T) (count, bytes int) {
	text, err := os.ReadFile(d.sysfs + "/stat")
	must(t, err)
	var merges, sectors int
	_, err = fmt.Sscan(string(text), &count, &merges, &sectors)
	must(t, err)
	return count, sectors * 512
}

// A coldShuffle is 8 outputs of 2 MiB on a loopDisk.
type coldShuffle struct {
	*rig
	disk    loopDisk
	outputs []*testfiles.Output
}

const coldMaps, coldOutputBytes = 8, 2 << 20

func newColdShuffle(t *testing.T, disk loopDisk, dir string, blockSize int) coldShuffle {
	s := coldShuffle{rig: newBatchRig(t), disk: disk}
	s.Dir = dir
	for m := range coldMaps {
		o := s.Add(id.Output(m, 0), slices.Repeat([]int{blockSize}, coldOutputBytes/blockSize)...)
		must(t, os.Chmod(o.Path, 0o644))
		t.Cleanup(func() { must(t, os.Remove(o.Path)) })
		s.outputs = append(s.outputs, o)
	}
	s.start(engine.Options{})
	return s
}

// expectLargeReads evicts the outputs and fetches every partition. The disk must read
// each byte about once, in reads of at least two thirds of this size on average.
func (s coldShuffle) expectLargeReads(size int) {
	for _, o := range s.outputs {
		evict(s.T, o.Path)
	}
	c := s.connect()
	countBefore, bytesBefore := s.disk.reads(s.T)
	for p := range s.outputs[0].Blocks {
		var spans []wire.Span
		var blocks [][]byte
		for _, o := range s.outputs {
			spans, blocks = append(spans, spanOf(o, p, 0)), append(blocks, o.Blocks[p])
		}
		c.fetch(spans...)
		c.expectAll(len(spans), blocks)
	}
	count, bytes := s.disk.reads(s.T)
	count, bytes = count-countBefore, bytes-bytesBefore
	const total = coldMaps * coldOutputBytes
	s.Logf("%d reads for %d KiB", count, bytes>>10)
	if bytes < total/2 || bytes > total*5/4 || bytes < count*size*2/3 {
		s.Errorf("want about %d KiB, in reads of %d KiB", total>>10, size>>10)
	}
}

func TestDiskReadsAreLargeWhateverTheQueueSettings(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, for a loop device")
	}
	if !inChild(t, &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}) {
		return
	}
	disk := mountLoopDisk(t)
	for _, queue := range []struct{ maxSectors, readAhead int }{{64, 64}, {256, 128}, {1280, 128}, {256, 1280}} {
		for _, blockSize := range []int{16 << 10, piece} {
			for _, user := range []int{0, 65534} { // cachestat refuses the second
				t.Run(fmt.Sprintf("%+v/%dKiB/user%d", queue, blockSize>>10, user), func(t *testing.T) {
					disk.set(t, "max_sectors_kb", queue.maxSectors)
					disk.set(t, "read_ahead_kb", queue.readAhead)
					s := newColdShuffle(t, disk, disk.dir, blockSize)
					if err := syscall.Seteuid(user); err != nil {
						t.Skip(err)
					}
					defer func() { must(t, syscall.Seteuid(0)) }()
					s.expectLargeReads(min(queue.maxSectors, 256) << 10)
				})
			}
		}
	}

	t.Run("overlayfs, evicted after a first read", func(t *testing.T) {
		dir, options := t.TempDir(), "index=off"
		for _, layer := range []string{"lowerdir", "upperdir", "workdir"} {
			must(t, os.Mkdir(disk.dir+"/"+layer, 0o700))
			options += "," + layer + "=" + disk.dir + "/" + layer
		}
		if err := unix.Mount("overlay", dir, "overlay", 0, options); err != nil {
			t.Skip(err)
		}
		t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
		disk.set(t, "max_sectors_kb", 256)
		s := newColdShuffle(t, disk, dir, piece)
		s.expectLargeReads(256 << 10)
		s.expectLargeReads(256 << 10)
	})
}

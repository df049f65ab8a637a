//go:build !poll_opt

package engine_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/wire"
)

const hasLoops = true

// inChild runs the test again in a process of its own, and reports whether this
// is that process.
func inChild(t *testing.T, attributes *unix.SysProcAttr) bool {
	if os.Getenv("SLUICE_TEST_CHILD") == t.Name() {
		return true
	}
	cmd := exec.CommandContext(testenv.Context(t), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "SLUICE_TEST_CHILD="+t.Name()), attributes
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil || bytes.Contains(out, []byte("--- SKIP")) {
		t.Skipf("%v\n%s", err, out)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

// forbid makes a system call fail with ENOSYS in this process, as a sandbox would.
func forbid(t *testing.T, call uint32) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Skipf("no seccomp: %v", errno)
	}
}

// serveAll fetches small and large blocks of files in dir, and returns the paths
// that they took and the work that went to the disk's workers on the second pass.
func serveAll(t *testing.T, dir string, between func(path string)) (engine.Sent, int64) {
	r := &rig{T: t, Files: testfiles.New(t), ctx: testenv.Context(t)}
	r.Dir = dir
	o := r.Add(id.Output(0, 0), 4000, piece)
	r.start(engine.Options{})
	c := r.connect()
	var before int64
	for pass := range 2 {
		c.fetch(slices.Repeat([]wire.Span{spanOf(o, 0, 0), spanOf(o, 1, 0)}, 20)...)
		for range 40 {
			if a := c.next(); a.err != nil || !slices.Equal(a.payload, o.Blocks[a.Span%2]) {
				t.Fatalf("span %d: %v", a.Span, a.err)
			}
		}
		testenv.Until(t, "the counters settle", func() bool {
			stats := r.engine.Stats()
			return stats.Sent.Total().Bytes == int64(pass+1)*20*(4000+piece) && stats.Disks[0].Workers == 0
		})
		if pass == 0 {
			before = r.engine.Stats().Disks[0].Finished
			between(o.Path)
		}
	}
	return r.engine.Stats().Sent, r.engine.Stats().Disks[0].Finished - before
}

// expectNoWork fails unless hot blocks are served without a worker. The kernel may
// take a page away at any time, so one pass in a few is enough.
func expectNoWork(t *testing.T, pass func() (work int64)) {
	var jobs []int64
	for range 5 {
		work := pass()
		if work == 0 {
			return
		}
		jobs = append(jobs, work)
	}
	t.Errorf("jobs for hot blocks: %v", jobs)
}

func TestSpliceAndThenCopyingStandInForSendfile(t *testing.T) {
	if !inChild(t, nil) {
		return
	}
	forbid(t, unix.SYS_SENDFILE)
	if sent, _ := serveAll(t, t.TempDir(), func(string) {}); sent.Splice.Bytes != 40*piece {
		t.Errorf("without sendfile: %+v", sent)
	}
	forbid(t, unix.SYS_SPLICE)
	if sent, _ := serveAll(t, t.TempDir(), func(string) {}); sent.Copy.Bytes < 40*piece {
		t.Errorf("without splice too: %+v", sent)
	}
}

func evict(t *testing.T, path string) {
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	must(t, file.Sync())
	must(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}

func skipUnlessOnDisk(t *testing.T, dir string) {
	var fs unix.Statfs_t
	must(t, unix.Statfs(dir, &fs))
	if !testenv.LoopsRead(t, dir) || fs.Type == unix.TMPFS_MAGIC {
		t.Skip("needs a file system on a disk")
	}
}

func TestOnlyColdBlocksGoToWorkers(t *testing.T) {
	dir := t.TempDir()
	skipUnlessOnDisk(t, dir)
	expectNoWork(t, func() int64 { _, work := serveAll(t, dir, func(string) {}); return work })

	r := &rig{T: t, Files: testfiles.New(t), ctx: testenv.Context(t)}
	const maps = 20
	var outputs []*testfiles.Output
	for m := range maps {
		outputs = append(outputs, r.Add(id.Output(m, 0), 4000, piece))
	}
	r.start(engine.Options{})
	c := r.connect()
	for _, o := range outputs {
		// A small block is copied, so it loads the index and leaves no page that a
		// socket refers to, which could not be evicted.
		c.fetch(spanOf(o, 0, 0))
		c.expect(o.Blocks[0])
		evict(t, o.Path)
		c.fetch(spanOf(o, 1, 0))
		c.expect(o.Blocks[1])
	}
	testenv.Until(t, "the counters settle", func() bool {
		stats := r.engine.Stats()
		return stats.Sent.Sendfile.Bytes == maps*piece && stats.Disks[0].Workers == 0
	})
	if cold := r.engine.Stats().Disks[0].Finished - maps; cold < maps/2 { // eviction is only advice
		t.Errorf("%d of %d cold blocks went to a worker", cold, maps)
	}
}

func TestFilesOfAnotherUserAreStillSentFromTheLoop(t *testing.T) {
	if os.Geteuid() != 0 || !testenv.LoopsRead(t, os.TempDir()) {
		t.Skip("needs root, to become another user, and a file system that tells what is in memory")
	}
	if !inChild(t, nil) {
		return
	}
	dir := t.TempDir()
	expectNoWork(t, func() int64 {
		defer func() { must(t, syscall.Seteuid(0)) }()
		_, work := serveAll(t, dir, func(path string) {
			// The engine closes the file within seconds, and must be able to open it again.
			must(t, errors.Join(os.Chmod(path, 0o644), os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)))
			must(t, syscall.Seteuid(65534))
		})
		return work
	})
}

func TestTmpfsIsHotAndOverlayfsGoesToWorkers(t *testing.T) {
	if !inChild(t, &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}) {
		return
	}
	mount := func(kind, options string) string {
		dir := t.TempDir()
		if err := unix.Mount(kind, dir, kind, 0, options); err != nil {
			t.Skipf("cannot mount %s: %v", kind, err)
		}
		t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
		return dir
	}
	memory := mount("tmpfs", "")
	expectNoWork(t, func() int64 {
		sent, work := serveAll(t, memory, func(string) {})
		if sent.Sendfile.Bytes != 40*piece {
			t.Errorf("tmpfs: %+v", sent)
		}
		return work
	})
	options := "index=off"
	for _, layer := range []string{"lowerdir", "upperdir", "workdir"} {
		must(t, os.Mkdir(memory+"/"+layer, 0o700))
		options += "," + layer + "=" + memory + "/" + layer
	}
	if sent, work := serveAll(t, mount("overlay", options), func(string) {}); work != 40 || sent.Sendfile.Bytes != 40*piece {
		t.Errorf("overlayfs: %d jobs, %+v", work, sent)
	}
}

func TestAFileIsReopenedWithoutItsIndexWhereOpenat2IsMissing(t *testing.T) {
	if !inChild(t, nil) {
		return
	}
	forbid(t, unix.SYS_OPENAT2)
	r := &rig{T: t, Files: testfiles.New(t), ctx: testenv.Context(t)}
	var outputs []*testfiles.Output
	for m := range 10 {
		outputs = append(outputs, r.Add(id.Output(m, 0), 100))
	}
	r.start(engine.Options{MaxOpenFiles: 1})
	c := r.connect()
	for _, o := range slices.Repeat(outputs, 3) {
		c.fetch(spanOf(o, 0, 0))
		c.expect(o.Blocks[0])
	}
	if cache := r.engine.Stats().Cache; cache.Loads != 10 || cache.Reopens < 18 {
		t.Errorf("%+v", cache)
	}
}

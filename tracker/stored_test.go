package tracker_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
	"github.com/sluice-shuffle/sluice/wire"
)

const serveDirVariable = "TRACKER_TEST_SERVE_DIR"

// serveUntilKilled is the child process. It also ends if its parent does.
func serveUntilKilled(dir string) {
	registry, err := tracker.Open(context.Background(), tracker.Options{Dir: dir})
	if err != nil {
		log.Fatal(err)
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := engine.Start(ln, engine.Options{Services: []engine.Service{service.New(registry)}}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(ln.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func startChild(t *testing.T, dir string) (c *tracker.Client, kill func()) {
	self, err := os.Executable()
	must(t, err)
	child := exec.Command(self)
	child.Env, child.Stderr = append(os.Environ(), serveDirVariable+"="+dir), os.Stderr
	_, err = child.StdinPipe()
	must(t, err)
	out, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	kill = sync.OnceFunc(func() { _, _ = child.Process.Kill(), child.Wait() })
	t.Cleanup(kill)
	addr, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	c, err = tracker.NewClient(strings.TrimSpace(addr), tracker.ClientOptions{Retries: -1})
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c, kill
}

// A life is the calls that one shuffle gets, each with a check that its effect is
// still there. No call undoes what an earlier check looks for.
type life struct {
	id    shuffle.ID
	epoch uint64
	acked int
}

const lifeSteps = 7

func (l *life) other() shuffle.ID { return shuffle.ID{App: l.id.App, Shuffle: 1} }

func (l *life) step(ctx context.Context, c *tracker.Client) (err error) {
	switch l.acked {
	case 0:
		err = c.Register(ctx, l.id, 3, 500)
	case 1:
		_, err = c.AddAll(ctx, l.id, []shuffle.MapStatus{statusOf(0, 0, "a", 500), statusOf(1, 0, "a", 500), statusOf(2, 0, "b", 500)})
	case 2:
		_, err = c.RemoveOutput(ctx, l.id.Output(1, 0), at("a"), 0)
	case 3:
		var info tracker.Info
		info, err = c.Describe(ctx, l.id)
		l.epoch = info.Epoch
	case 4:
		_, err = c.RemoveExecutor(ctx, l.id.App, "b")
	case 5:
		err = c.Register(ctx, l.other(), 1, 1)
	case 6:
		err = c.RemoveShuffle(ctx, l.other())
	}
	return err
}

func (l *life) check(t *testing.T, c *tracker.Client) {
	ctx := t.Context()
	lookup := func(index int) (*tracker.Result, error) {
		return c.Lookup(ctx, tracker.Query{Shuffle: l.id, Partitions: shuffle.Range{End: 500}, Maps: new(shuffle.Partition(index))})
	}
	if l.acked > 0 {
		wantKind(t, c.Register(ctx, l.id, 3, 500), shuffle.ErrExists)
	}
	if l.acked > 1 {
		result, err := lookup(0)
		must(t, err)
		if want, _ := statusOf(0, 0, "a", 500).Source(shuffle.Range{End: 500}); !reflect.DeepEqual(result.Sources[0], want) {
			t.Fatalf("%v came back as %+v", l.id, result.Sources[0])
		}
	}
	if l.acked > 2 {
		_, err := lookup(1)
		wantKind(t, err, shuffle.ErrLost)
	}
	if l.acked > 4 {
		late := statusOf(2, 0, "b", 500)
		late.Epoch = l.epoch
		if added, err := c.Add(ctx, l.id, late); err != nil || added != (tracker.Added{Ignored: true, Current: -1}) {
			t.Fatalf("%v: a completion from a lost executor: %+v, %v", l.id, added, err)
		}
	}
	if l.acked > 6 {
		_, err := c.Describe(ctx, l.other())
		wantKind(t, err, shuffle.ErrRemoved)
	}
}

func TestKillLosesNothingAcknowledged(t *testing.T) {
	const writers = 8
	dir, ctx := t.TempDir(), testenv.Context(t)
	var lives [writers][]*life
	for round := range 6 {
		c, kill := startChild(t, dir)
		var wg sync.WaitGroup
		var calls atomic.Int64
		for w := range writers {
			for _, l := range lives[w] {
				l.check(t, c)
			}
		}
		for w := range writers {
			wg.Go(func() {
				for {
					l := &life{id: shuffle.ID{App: fmt.Sprint("app-", w, "-", len(lives[w]))}}
					for lives[w] = append(lives[w], l); l.acked < lifeSteps; l.acked++ {
						if l.step(ctx, c) != nil {
							return
						}
						if calls.Add(1) == int64(80+11*round) {
							kill()
						}
					}
				}
			})
		}
		wg.Wait()
		if calls.Load() < 80 {
			t.Fatalf("only %d calls succeeded", calls.Load())
		}
	}
}

func TestSecondTrackerIsRefused(t *testing.T) {
	dir := t.TempDir()
	c, kill := startChild(t, dir)
	_, err := tracker.Open(t.Context(), tracker.Options{Dir: dir})
	wantKind(t, err, shuffle.ErrBusy)
	if !strings.Contains(err.Error(), dir) || !strings.Contains(err.Error(), "another tracker") {
		t.Errorf("the error does not name the cause: %v", err)
	}
	must(t, c.Register(t.Context(), id, 1, 1))
	kill()
	_, err = open(t, tracker.Options{Dir: dir}).Client().Describe(t.Context(), id)
	must(t, err)
}

func send(t *testing.T, r *tracker.Registry, kind wire.Kind, m wire.Message) (wire.Message, error) {
	return r.Answer(t.Context(), tracker.Request{Kind: kind, Body: m.Append(nil)})
}

func TestTokensSurviveRestart(t *testing.T) {
	r := newRig(t, false, tracker.Options{Dir: t.TempDir()})
	register, loss := &wire.TrackerRegister{Shuffle: id, Maps: 1, Partitions: 1, Token: 5}, &wire.TrackerLoss{Name: "a", Token: 6}
	for range 2 {
		_, err := send(t, r.registry, wire.KindTrackerRegister, register)
		must(t, err)
		add(t, r.client(""), statusOf(0, 0, "a", 1))
		reply, err := send(t, r.registry, wire.KindTrackerRemoveExecutor, loss)
		if err != nil || reply.(*wire.TrackerCount).Outputs != 1 {
			t.Fatalf("got %+v, %v", reply, err)
		}
		r.restart()
	}
	if missing, err := r.client("").Missing(t.Context(), id); err != nil || len(missing) > 0 {
		t.Errorf("the retry of a loss took the executor's later work: %v, %v", missing, err)
	}
}

// goldenDir returns a directory with testdata/v1.db.gz in it, after edit.
func goldenDir(t *testing.T, edit func([]byte) []byte) string {
	packed, err := os.ReadFile("testdata/v1.db.gz")
	must(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	db, err := io.ReadAll(r)
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "tracker.db"), edit(db), 0o600))
	return dir
}

// The golden database's marks would otherwise age with the calendar.
const century = 100 * 365 * 24 * 3600e9

func TestGoldenDatabase(t *testing.T) {
	r := newRig(t, false, tracker.Options{Dir: goldenDir(t, bytes.Clone), TombstoneTTL: century})
	if stats := r.registry.Stats(); stats.Shuffles != 3 || stats.Outputs != 5 {
		t.Errorf("got %+v", stats)
	}
	_, err := send(t, r.registry, wire.KindTrackerRegister, &wire.TrackerRegister{Shuffle: id, Maps: 3, Partitions: 2, Token: 77})
	must(t, err)
	play(t, r, "testdata/v1.txt", false)
}

func TestDamagedDatabaseIsRefused(t *testing.T) {
	sizes := []byte{201, 202}
	for name, edit := range map[string]func([]byte) []byte{
		"a size reads as empty": func(db []byte) []byte { return bytes.ReplaceAll(db, sizes, []byte{0, 202}) },
		"a key changes":         func(db []byte) []byte { return bytes.ReplaceAll(db, []byte("gone"), []byte("gonf")) },
		"not a database":        func(db []byte) []byte { return testenv.Bytes(1, len(db)) },
		"pages are zeroed":      func(db []byte) []byte { clear(db[8192:]); return db },
		"cut short":             func(db []byte) []byte { return db[:8192] },
	} {
		t.Run(name, func(t *testing.T) {
			_, err := tracker.Open(t.Context(), tracker.Options{Dir: goldenDir(t, edit)})
			wantKind(t, err, shuffle.ErrCorrupt)
		})
	}
	for kind, edit := range map[shuffle.Kind]func(*bbolt.Tx) error{
		shuffle.ErrCorrupt: func(tx *bbolt.Tx) error { return tx.Bucket([]byte("sluice-tracker-v1")).Delete([]byte("e")) },
		shuffle.ErrUnsupported: func(tx *bbolt.Tx) error {
			if err := tx.DeleteBucket([]byte("sluice-tracker-v1")); err != nil {
				return err
			}
			_, err := tx.CreateBucket([]byte("sluice-tracker-v2"))
			return err
		},
	} {
		dir := goldenDir(t, bytes.Clone)
		db, err := bbolt.Open(filepath.Join(dir, "tracker.db"), 0o600, nil)
		must(t, err)
		must(t, db.Update(edit))
		must(t, db.Close())
		_, err = tracker.Open(t.Context(), tracker.Options{Dir: dir})
		wantKind(t, err, kind)
	}
}

func TestCloseLeavesNoDescriptor(t *testing.T) {
	dir, before := t.TempDir(), testenv.Descriptors(t)
	registry := open(t, tracker.Options{Dir: dir})
	must(t, registry.Client().Register(t.Context(), id, 1, 1))
	must(t, registry.Close())
	must(t, registry.Close())
	wantKind(t, registry.Client().Register(t.Context(), id, 1, 1), shuffle.ErrClosed)
	if after := testenv.Descriptors(t); after > before {
		t.Errorf("%d descriptors, from %d", after, before)
	}
}

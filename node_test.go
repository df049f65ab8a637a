package sluice_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	id   = sluice.ID{App: "test", Shuffle: 1}
	must = testenv.Must
	all  = sluice.Range{End: 3}
)

func start(t *testing.T, options sluice.Options) *sluice.Node {
	options.Retries = -1
	node, err := sluice.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { must(t, node.Close()) })
	return node
}

// output is the three blocks of a map.
func output(m int) [][]byte {
	return [][]byte{testenv.Bytes(uint64(m), 100), nil, testenv.Bytes(uint64(m+100), 2*shuffle.PieceSize+m)}
}

func write(t *testing.T, node *sluice.Node, m int) {
	w, err := node.Create(t.Context(), id.Output(m, 0), sluice.WriteOptions{})
	must(t, err)
	for p, block := range slices.Backward(output(m)) {
		must(t, w.Append(p, block))
	}
	must(t, w.SetMetadata([]byte("schema")))
	_, err = w.Commit(t.Context())
	must(t, err)
}

// read returns the first error, or checks that every byte of the maps came.
func read(ctx context.Context, t *testing.T, node *sluice.Node, maps int, options sluice.ReadOptions) (fetcher.Metrics, error) {
	options.InOrder = true
	r, err := node.Read(ctx, id, all, options)
	if err != nil {
		return fetcher.Metrics{}, err
	}
	var got, want bytes.Buffer
	for block, err := range r.All(ctx) {
		if err == nil {
			_, err = block.WriteTo(&got)
		}
		if err != nil {
			return r.Metrics(), err
		}
	}
	for m := range maps {
		want.Write(slices.Concat(output(m)...))
	}
	if !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Error("wrong bytes")
	}
	return r.Metrics(), nil
}

func TestAShuffleFromRegisterToRemove(t *testing.T) {
	ctx, budget := testenv.Context(t), shuffle.NewBudget(3*shuffle.PieceSize)
	secret, err := shuffle.ParseKey("secret")
	must(t, err)
	key, err := secret.ForApp(id.App)
	must(t, err)
	driver := start(t, sluice.Options{Key: secret})
	worker := start(t, sluice.Options{Key: key, Tracker: driver.Addr(), Budget: budget})

	must(t, driver.Register(ctx, id, 2, 3))
	write(t, driver, 0)
	_, err = read(ctx, t, worker, 2, sluice.ReadOptions{})
	if missing, ok := errors.AsType[*shuffle.MissingError](err); !ok || !slices.Equal(missing.Maps, []int{1}) {
		t.Errorf("before the last map: %v", err)
	}
	write(t, worker, 1)
	for _, node := range []*sluice.Node{driver, worker} {
		if m, err := read(ctx, t, node, 2, sluice.ReadOptions{}); err != nil || m.LocalBlocks != 2 || m.RemoteBlocks != 2 {
			t.Errorf("%v: %+v", err, m)
		}
	}

	file, err := os.Create(filepath.Join(t.TempDir(), "part"))
	must(t, err)
	defer file.Close()
	if _, err := worker.Read(ctx, id, all, sluice.ReadOptions{Maps: &sluice.Range{}}); !errors.Is(err, shuffle.ErrInvalid) {
		t.Errorf("an empty range of maps: %v", err)
	}
	if places, err := worker.ReadToFile(ctx, id, all, file, sluice.ReadOptions{Maps: &sluice.Range{End: 1}}); err != nil || len(places) != 2 {
		t.Errorf("%v: %v", places, err)
	}
	merge, err := worker.Streams(ctx, id, all, sluice.ReadOptions{})
	must(t, err)
	if got, err := io.ReadAll(merge.Streams[1]); err != nil || !bytes.Equal(got, slices.Concat(output(1)...)) {
		t.Errorf("the stream gave %d bytes: %v", len(got), err)
	}
	if must(t, merge.Close()); !budget.TryAcquire(budget.Limit()) {
		t.Error("the budget was not given back")
	}

	must(t, driver.Remove(ctx, id))
	if _, err := read(ctx, t, driver, 2, sluice.ReadOptions{}); !errors.Is(err, shuffle.ErrRemoved) {
		t.Errorf("after removal: %v", err)
	}
	for _, node := range []*sluice.Node{driver, worker} {
		for info, err := range driver.Fetcher().List(ctx, node.Addr(), shuffle.Scope{}) {
			t.Errorf("%v is left: %v", info.ID, err)
		}
	}
}

func TestACopyOutlivesItsNode(t *testing.T) {
	ctx, driver := testenv.Context(t), start(t, sluice.Options{})
	old, heir := start(t, sluice.Options{Tracker: driver.Addr()}), start(t, sluice.Options{Tracker: driver.Addr()})
	must(t, driver.Register(ctx, id, 3, 3))
	for m := range 3 {
		write(t, old, m)
	}
	for range 2 {
		if copied, err := heir.Copy(ctx, old.Addr(), shuffle.Scope{}); err != nil || copied.Outputs != 3 {
			t.Fatalf("%+v: %v", copied, err)
		}
	}
	must(t, old.Shutdown(ctx))
	if sent := old.Engine().Stats().Sent.Total().Blocks; sent != 6 {
		t.Errorf("%d blocks were pulled", sent)
	}
	index, err := driver.Fetcher().Describe(ctx, heir.Addr(), id.Output(2, 0))
	if err != nil || string(index.Metadata) != "schema" {
		t.Errorf("%+v: %v", index, err)
	}
	_, err = read(ctx, t, driver, 3, sluice.ReadOptions{ReportLost: true})
	must(t, err)

	must(t, heir.Close())
	_, err = read(ctx, t, driver, 3, sluice.ReadOptions{ReportLost: true})
	if missing, _ := driver.Tracker().Missing(ctx, id); !errors.Is(err, shuffle.ErrLost) || len(missing) == 0 {
		t.Errorf("%v; the tracker misses %v", err, missing)
	}
}

func TestARemovalThatMissedANodeCanBeRepeated(t *testing.T) {
	var cut atomic.Bool
	old := newCluster(t, tracker.Options{}, true).proxy.Addr()
	ctx, driver := testenv.Context(t), start(t, sluice.Options{Tracker: old, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if cut.Load() && addr != old {
			return nil, errors.New("no route")
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}})
	worker := start(t, sluice.Options{Tracker: old})
	must(t, driver.Register(ctx, id, 1, 3))
	write(t, worker, 0)
	cut.Store(true)
	for range 2 {
		if err := driver.Remove(ctx, id); !errors.Is(err, shuffle.ErrUnavailable) {
			t.Errorf("got %v", err)
		}
	}
	cut.Store(false)
	must(t, driver.Remove(ctx, id))
	if _, _, err := worker.Store().Open(ctx, id.Output(0, 0)); !errors.Is(err, shuffle.ErrRemoved) {
		t.Errorf("got %v", err)
	}
}

func TestANodeWithOneAppsKeyIsBelievedAboutNoOther(t *testing.T) {
	ctx, other := testenv.Context(t), sluice.ID{App: "other"}
	secret, err := shuffle.ParseKey("secret")
	must(t, err)
	key, err := secret.ForApp(id.App)
	must(t, err)
	host := start(t, sluice.Options{Key: key})
	client := start(t, sluice.Options{Key: secret, Tracker: host.Addr()})
	_, removal := client.Fetcher().Remove(ctx, host.Addr(), shuffle.ShuffleScope(other))
	for _, err := range []error{removal, client.Register(ctx, other, 1, 1)} {
		if !errors.Is(err, shuffle.ErrUnauthorized) {
			t.Errorf("got %v", err)
		}
	}
	if refused := host.Engine().Stats().Errors[shuffle.ErrUnauthorized]; refused != 0 {
		t.Errorf("the node was asked, and left to refuse, %d times", refused)
	}
}

func TestACommitFromALostExecutorIsAnError(t *testing.T) {
	ctx, node := testenv.Context(t), start(t, sluice.Options{Executor: "e"})
	must(t, node.Register(ctx, id, 1, 3))
	if _, err := node.Create(ctx, id.Output(1, 0), sluice.WriteOptions{}); !errors.Is(err, shuffle.ErrInvalid) {
		t.Errorf("a map past the last: %v", err)
	}
	w, err := node.Create(ctx, id.Output(0, 0), sluice.WriteOptions{})
	must(t, err)
	_, err = node.Tracker().RemoveExecutor(ctx, id.App, "e")
	must(t, err)
	if _, err := w.Commit(ctx); !errors.Is(err, shuffle.ErrLost) {
		t.Errorf("got %v", err)
	}
}

func TestAnIndexOfManyPagesIsDescribedWhole(t *testing.T) {
	const partitions = 150000
	ctx, node := testenv.Context(t), start(t, sluice.Options{})
	must(t, node.Register(ctx, id, 1, partitions))
	w, err := node.Create(ctx, id.Output(0, 0), sluice.WriteOptions{InOrder: true})
	must(t, err)
	for p := 0; p < partitions; p += 2 {
		must(t, w.Append(p, []byte{byte(p), byte(p >> 8)}))
	}
	_, err = w.Commit(ctx)
	must(t, err)
	file, want, err := node.Store().Open(ctx, id.Output(0, 0))
	must(t, err)
	must(t, file.Close())
	got, err := node.Fetcher().Describe(ctx, node.Addr(), id.Output(0, 0))
	if err != nil || !slices.Equal(got.Blocks, want.Blocks) || !slices.Equal(got.Checksums, want.Checksums) {
		t.Errorf("it differs: %v", err)
	}
}

func TestANodeLeavesNothingBehind(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	listener := testenv.Listen(t)
	before := testenv.Descriptors(t)
	// A killed node leaves its owner file unlocked.
	killed := filepath.Join(temp, "sluice-node-1")
	must(t, os.MkdirAll(filepath.Join(killed, "app"), 0o700))
	must(t, os.WriteFile(filepath.Join(killed, ".owner"), []byte("x"), 0o600))
	node := start(t, sluice.Options{})
	must(t, start(t, sluice.Options{}).Close())
	if dirs, _ := os.ReadDir(temp); len(dirs) != 1 || dirs[0].Name() == filepath.Base(killed) {
		t.Fatalf("want only the live node's directory: %v", dirs)
	}
	must(t, node.Register(t.Context(), id, 1, 3))
	write(t, node, 0)
	must(t, node.Close())
	if _, err := sluice.Start(t.Context(), sluice.Options{Listener: listener, Fetcher: fetcher.Options{MaxBytesPerAddress: 1}}); !errors.Is(err, shuffle.ErrInvalid) {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 || testenv.Descriptors(t) >= before {
		t.Errorf("left %v, and %d descriptors of %d", left, testenv.Descriptors(t), before)
	}
}

// commit writes one attempt of map 0, with a single block.
func commit(t *testing.T, node *sluice.Node, attempt int64, block string) error {
	w, err := node.Create(t.Context(), id.Output(0, attempt), sluice.WriteOptions{})
	must(t, err)
	must(t, w.Append(0, []byte(block)))
	_, err = w.Commit(t.Context())
	return err
}

// text returns all that a read yields.
func text(ctx context.Context, r *fetcher.Read) (string, error) {
	var got bytes.Buffer
	for block, err := range r.All(ctx) {
		if err == nil {
			_, err = block.WriteTo(&got)
		}
		if err != nil {
			return "", err
		}
	}
	return got.String(), nil
}

func wantText(t *testing.T, node *sluice.Node, want string) {
	t.Helper()
	r, err := node.Read(t.Context(), id, sluice.Partition(0), sluice.ReadOptions{})
	must(t, err)
	if got, err := text(t.Context(), r); err != nil || got != want {
		t.Errorf("read %q, %v; want %q", got, err, want)
	}
}

func TestALateReportSparesNewBytesUnderTheOldName(t *testing.T) {
	ctx, node := testenv.Context(t), start(t, sluice.Options{})
	rewritten := make(chan struct{})
	reader := start(t, sluice.Options{Tracker: node.Addr(), Fetcher: fetcher.Options{
		Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			select {
			case <-rewritten:
			case <-ctx.Done():
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	}})
	must(t, node.Register(ctx, id, 1, 1))
	must(t, commit(t, node, 0, "old"))
	slow, err := reader.Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{ReportLost: true})
	must(t, err)
	_, err = node.Store().Remove(ctx, shuffle.OutputScope(id.Output(0, 0)))
	must(t, err)
	must(t, commit(t, node, 0, "new"))
	close(rewritten)
	if _, err := text(ctx, slow); !errors.Is(err, shuffle.ErrLost) {
		t.Errorf("the read of the old bytes: %v", err)
	}
	wantText(t, reader, "new")
}

// afterAnEarlierRun returns a node with a fresh tracker, on a directory where an
// earlier run left attempt 0 of the same shuffle.
func afterAnEarlierRun(t *testing.T) *sluice.Node {
	options := sluice.Options{Dirs: []string{t.TempDir()}}
	earlier := start(t, options)
	must(t, earlier.Register(t.Context(), id, 1, 1))
	must(t, commit(t, earlier, 0, "earlier"))
	must(t, earlier.Close())
	node := start(t, options)
	must(t, node.Register(t.Context(), id, 1, 1))
	return node
}

func TestACommitNeverRegistersTheBytesOfAnEarlierRun(t *testing.T) {
	node := afterAnEarlierRun(t)
	if err := commit(t, node, 0, "later"); !errors.Is(err, shuffle.ErrExists) {
		t.Errorf("under the name of the earlier run: %v", err)
	}
	must(t, commit(t, node, 1, "later"))
	must(t, commit(t, node, 1, "a duplicate, which yields to the first"))
	wantText(t, node, "later")
}

func TestACopyNeverRegistersTheBytesOfAnEarlierRun(t *testing.T) {
	ctx, old := testenv.Context(t), afterAnEarlierRun(t)
	heir, other := start(t, sluice.Options{Tracker: old.Addr()}), start(t, sluice.Options{Tracker: old.Addr()})
	for range 2 { // before the map has run, and after
		if copied, err := heir.Copy(ctx, old.Addr(), shuffle.Scope{}); err != nil || copied != (sluice.Copied{Skipped: 1}) {
			t.Errorf("%+v: %v", copied, err)
		}
		must(t, commit(t, other, 0, "later"))
	}
	wantText(t, heir, "later")
}

func TestAnOutputThatTheTrackerRefusesIsDeleted(t *testing.T) {
	ctx := testenv.Context(t)
	for want, refuse := range map[shuffle.Kind]func(*sluice.Node) error{
		shuffle.ErrRemoved: func(driver *sluice.Node) error { return driver.Remove(ctx, id) },
		shuffle.ErrLost: func(driver *sluice.Node) error {
			_, err := driver.Tracker().RemoveExecutor(ctx, id.App, "e")
			return err
		},
	} {
		driver := start(t, sluice.Options{})
		worker := start(t, sluice.Options{Tracker: driver.Addr(), Executor: "e"})
		must(t, driver.Register(ctx, id, 1, 1))
		w, err := worker.Create(ctx, id.Output(0, 0), sluice.WriteOptions{})
		must(t, err)
		must(t, refuse(driver))
		if _, err := w.Commit(ctx); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		for info, err := range driver.Fetcher().List(ctx, worker.Addr(), shuffle.Scope{}) {
			t.Errorf("%v: %v is left: %v", want, info.ID, err)
		}
		if want == shuffle.ErrLost {
			must(t, commit(t, worker, 0, "again"))
			if _, err := w.Commit(ctx); !errors.Is(err, want) {
				t.Errorf("a second Commit: %v", err)
			}
			wantText(t, driver, "again")
		}
	}
}

// A deafConn loses the answer to a removal at the tracker, and sets cut.
type deafConn struct {
	net.Conn
	cut *atomic.Bool
}

func (c deafConn) Write(b []byte) (int, error) {
	if h, err := wire.ParseHeader(b); err == nil && slices.Contains([]wire.Kind{wire.KindTrackerPurge, wire.KindTrackerRemoveApp}, h.Kind) {
		c.cut.Store(true)
	}
	return c.Conn.Write(b)
}

func (c deafConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if c.cut.Load() {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func TestARemovalWhoseAnswerWasLostCanBeRepeated(t *testing.T) {
	repeatRemoval(t, func(ctx context.Context, driver *sluice.Node) error { return driver.Remove(ctx, id) })
	repeatRemoval(t, func(ctx context.Context, driver *sluice.Node) error { return driver.RemoveApp(ctx, id.App) })
}

func repeatRemoval(t *testing.T, remove func(context.Context, *sluice.Node) error) {
	var cut, mended atomic.Bool
	ctx, worker := testenv.Context(t), start(t, sluice.Options{})
	driver := start(t, sluice.Options{Tracker: worker.Addr(), Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil || mended.Load() {
			return conn, err
		}
		return deafConn{conn, &cut}, nil
	}})
	must(t, driver.Register(ctx, id, 1, 1))
	must(t, commit(t, worker, 0, "block"))
	if err := remove(ctx, driver); !errors.Is(err, shuffle.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	mended.Store(true)
	must(t, remove(ctx, driver))
	if _, _, err := worker.Store().Open(ctx, id.Output(0, 0)); !errors.Is(err, shuffle.ErrRemoved) {
		t.Errorf("got %v", err)
	}
}

func TestOpenGivesAPathOnANodeWithNoDirs(t *testing.T) {
	ctx := testenv.Context(t)
	node, err := sluice.Start(ctx, sluice.Options{})
	must(t, err)
	defer node.Close()
	must(t, node.Register(ctx, id, 1, 1))
	w, err := node.Create(ctx, id.Output(0, 0), sluice.WriteOptions{})
	must(t, err)
	must(t, w.Append(0, []byte("small")))
	_, err = w.Commit(ctx)
	must(t, err)
	file, _, err := node.Store().Open(ctx, id.Output(0, 0))
	must(t, err)
	must(t, file.Close())
	if got, err := os.ReadFile(file.Name()); err != nil || string(got) != "small" {
		t.Errorf("the file %q has %q: %v", file.Name(), got, err)
	}
}

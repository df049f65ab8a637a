package status

import (
	"context"
	"errors"
	"net/http"
	"os"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestReadinessSaysWhyNot(t *testing.T) {
	node := startNode(t, sluice.Options{})
	var draining atomic.Bool
	options := partsOf(node)
	options.Ready = func() error {
		if draining.Load() {
			return errors.New("draining")
		}
		return nil
	}
	w := serve(t, options)
	w.want("/readyz", http.StatusOK, "ready\n")
	draining.Store(true)
	w.want("/readyz", http.StatusServiceUnavailable, "not ready: draining\n")
	must(t, node.Close())
	w.want("/readyz", http.StatusServiceUnavailable, "not ready: draining\n", "not ready: the server has stopped taking connections\n")

	w.want("/healthz", http.StatusOK, "ok\n")
	w.want("/metrics", http.StatusOK, "sluice_engine_connections 0")
	w.want("/shuffles.json", http.StatusServiceUnavailable, "the tracker has stopped")
}

func TestOnlyTheLastFailingDiskEndsReadiness(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the store's open files cannot be deleted")
	}
	node := startNode(t, sluice.Options{Dirs: []string{t.TempDir(), t.TempDir()}})
	w, disks := serve(t, partsOf(node)), node.Store().Disks()
	breakDisk(t, node, 0)
	w.want("/readyz", http.StatusOK)
	w.want("/metrics", http.StatusOK, `sluice_store_disk_failing{disk="`+disks[0].Dir+`"} 1`, `sluice_store_disk_failing{disk="`+disks[1].Dir+`"} 0`)
	if got := w.report().Service.Disks; got[0].State != "failing" || got[0].Problem == "" || got[1].State != "ok" {
		t.Errorf("%+v", got)
	}
	breakDisk(t, node, 1)
	w.want("/readyz", http.StatusServiceUnavailable, "not ready: no disk works", disks[0].Dir, disks[1].Dir)
}

func TestFullDiskStaysReady(t *testing.T) {
	node := startNode(t, sluice.Options{Store: blockstore.Options{MinFree: 1 << 62}})
	awaitFull(t, node)
	w := serve(t, partsOf(node))
	w.want("/readyz", http.StatusOK)
	if got := w.report().Service.Disks[0]; got.State != "full" {
		t.Errorf("%+v", got)
	}
}

// A hungDisk opens nothing until it is released, whatever the context says.
type hungDisk struct {
	*blockstore.Store
	released chan struct{}
}

func (d hungDisk) Open(ctx context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	<-d.released
	return d.Store.Open(ctx, id)
}

func TestHungDiskHoldsUpNoHandler(t *testing.T) {
	ln, id := testenv.Listen(t), sluice.ID{App: "app"}
	writer := startNode(t, sluice.Options{Dirs: []string{t.TempDir()}, Advertise: ln.Addr().String(), Service: true})
	write(t, writer, id, 100)
	hung := hungDisk{writer.Store(), make(chan struct{})}
	e, err := engine.Start(ln, engine.Options{Resolver: hung})
	must(t, err)
	defer e.Close()
	w := serve(t, Options{Engine: e, Store: writer.Store(), Registry: writer.Registry()})

	reader, fetched := startNode(t, sluice.Options{Tracker: writer.Location().Executor}), make(chan error, 1)
	go func() { fetched <- fetch(t, reader, id, 1) }()
	testenv.Until(t, "the page says that the disk is stuck", func() bool {
		disks := w.report().Service.Disks
		return len(disks) == 1 && disks[0].State == "stuck"
	})
	for _, path := range []string{"/", "/healthz", "/readyz", "/shuffles.json", "/metrics"} {
		w.want(path, http.StatusOK)
	}
	close(hung.released)
	must(t, <-fetched)
	testenv.Until(t, "the disk is well again", func() bool { return w.report().Service.Disks[0].State == "ok" })
}

// awaitFull waits for a store to notice that its floor is above its free space.
func awaitFull(t *testing.T, node *sluice.Node) {
	t.Helper()
	testenv.Until(t, "the disk is full", func() bool { return errors.Is(node.Store().Disks()[0].Err, shuffle.ErrNoSpace) })
}

// breakDisk puts a file in the place of the store's directory.
func breakDisk(t *testing.T, node *sluice.Node, disk int) {
	t.Helper()
	dir := node.Store().Disks()[disk].Dir
	testenv.Until(t, "the directory is replaced", func() bool { // the store may be quicker, and make it again
		return os.RemoveAll(dir) == nil && os.WriteFile(dir, nil, 0o600) == nil
	})
	testenv.Until(t, "the disk is set aside", func() bool {
		_, _ = node.Store().List(t.Context(), shuffle.AppScope("app"), shuffle.OutputID{}, 1) // makes it look
		return node.Store().Disks()[disk].Err != nil
	})
}

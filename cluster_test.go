package sluice_test

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
	"github.com/sluice-shuffle/sluice/wire"
)

// A cluster is a tracker that can be restarted, and nodes that reach it by one address.
type cluster struct {
	t        *testing.T
	options  tracker.Options
	old      bool // the tracker knows only the calls of the first release
	proxy    *faultproxy.Proxy
	registry *tracker.Registry
	engine   *engine.Engine
	// onFates, if set, runs once, while the next answer about removals is on its way.
	onFates atomic.Pointer[func()]
}

type hookedService struct {
	engine.Service
	cluster *cluster
}

func (s hookedService) Call(ctx context.Context, call engine.Call) (wire.Message, error) {
	reply, err := s.Service.Call(ctx, call)
	if news, _ := reply.(*wire.TrackerNews); call.Kind == wire.KindTrackerFates || news != nil && len(news.Fates) > 0 {
		if hook := s.cluster.onFates.Swap(nil); hook != nil {
			(*hook)()
		}
	}
	return reply, err
}

type oldService struct{ engine.Service }

func (oldService) Handles(kind wire.Kind) bool {
	return kind.IsTracker() && kind <= wire.KindTrackerRemoveApp
}

func newCluster(t *testing.T, options tracker.Options, old bool) *cluster {
	c := &cluster{t: t, options: options, old: old, proxy: faultproxy.New(t, "", faultproxy.Hooks{})}
	c.startTracker()
	t.Cleanup(c.stopTracker)
	return c
}

func (c *cluster) startTracker() {
	var err error
	c.registry, err = tracker.Open(c.t.Context(), c.options)
	must(c.t, err)
	var s engine.Service = hookedService{service.New(c.registry), c}
	if c.old {
		s = oldService{s}
	}
	c.engine, err = engine.Start(testenv.Listen(c.t), engine.Options{Services: []engine.Service{s}})
	must(c.t, err)
	c.proxy.SetTarget(c.engine.Addr().String())
}

func (c *cluster) stopTracker() {
	c.proxy.SetTarget("")
	must(c.t, c.engine.Close())
	must(c.t, c.registry.Close())
}

func (c *cluster) restartTracker() {
	c.stopTracker()
	c.startTracker()
}

// A worker is a node with a directory that outlives it.
type worker struct {
	*sluice.Node
	dir string
}

// join starts a node whose polls last a second, and waits until it is listed.
func (c *cluster) join(dir string, options sluice.Options) worker {
	options.Dirs, options.Tracker = []string{dir}, c.proxy.Addr()
	options.TrackerClient = tracker.ClientOptions{Timeout: 3 * time.Second, Retries: 3, RetryWait: 10 * time.Millisecond}
	node, err := sluice.Start(c.t.Context(), options)
	must(c.t, err)
	c.t.Cleanup(func() { must(c.t, node.Close()) })
	w := worker{node, dir}
	if !c.old {
		c.awaitState(w, tracker.NodeUp)
	}
	return w
}

func (c *cluster) awaitState(w worker, state tracker.NodeState) {
	testenv.Until(c.t, fmt.Sprint(w.Location(), " is ", state), func() bool {
		for _, node := range c.registry.Nodes() {
			if node.Location == w.Location() {
				return node.State == state
			}
		}
		return false
	})
}

func (c *cluster) workers(n int) []worker {
	var workers []worker
	for range n {
		workers = append(workers, c.join(c.t.TempDir(), sluice.Options{Retries: -1}))
	}
	return workers
}

// settle returns once the nodes have acted on all that the tracker has to say. It
// removes a shuffle of its own, and nodes act on removals in order.
func (c *cluster) settle(workers ...worker) {
	for _, w := range workers {
		c.awaitState(w, tracker.NodeUp)
	}
	marker := sluice.ID{App: "marker", Shuffle: int(time.Now().UnixMicro() % 1e9)}
	for round := range 2 { // The first marker may share a pass with other work.
		marker.Shuffle += round
		must(c.t, workers[0].Register(c.t.Context(), marker, len(workers), 1))
		for m, w := range workers {
			must(c.t, put(c.t, w, marker.Output(m, 0), "marker"))
		}
		must(c.t, workers[0].Remove(c.t.Context(), marker))
		awaitFiles(c.t, marker.App, 0, workers...)
	}
}

// put commits an output of one partition.
func put(t *testing.T, w worker, output shuffle.OutputID, block string) error {
	writer := begin(t, w, output, block)
	_, err := writer.Commit(t.Context())
	return err
}

func begin(t *testing.T, w worker, output shuffle.OutputID, block string) *sluice.Writer {
	writer, err := w.Create(t.Context(), output, sluice.WriteOptions{})
	must(t, err)
	t.Cleanup(func() { _ = writer.Abort() })
	must(t, writer.Append(0, []byte(block)))
	return writer
}

// fill registers a shuffle, deals its maps out, and returns what a read must give.
func fill(t *testing.T, id sluice.ID, maps int, run string, workers ...worker) string {
	must(t, workers[0].Register(t.Context(), id, maps, 1))
	return runMaps(t, id, maps, 0, run, workers...)
}

func runMaps(t *testing.T, id sluice.ID, maps int, attempt int64, run string, workers ...worker) string {
	var want strings.Builder
	for m := range maps {
		block := fmt.Sprintf("%s %d;", run, m)
		must(t, put(t, workers[m%len(workers)], id.Output(m, attempt), block))
		want.WriteString(block)
	}
	return want.String()
}

func readAll(t *testing.T, w worker, id sluice.ID, options sluice.ReadOptions) (string, error) {
	options.InOrder = true
	ctx := testenv.Context(t)
	r, err := w.Read(ctx, id, sluice.Partition(0), options)
	if err != nil {
		return "", err
	}
	return text(ctx, r)
}

func wantRead(t *testing.T, w worker, id sluice.ID, want string) {
	t.Helper()
	if got, err := readAll(t, w, id, sluice.ReadOptions{}); err != nil || got != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

// storedOutputs counts the data files of an app on the workers' disks.
func storedOutputs(app string, workers ...worker) (n int) {
	for _, w := range workers {
		_ = filepath.WalkDir(filepath.Join(w.dir, app), func(path string, _ fs.DirEntry, _ error) error {
			if strings.HasSuffix(path, ".data") {
				n++
			}
			return nil
		})
	}
	return n
}

func awaitFiles(t *testing.T, app string, want int, workers ...worker) {
	t.Helper()
	testenv.Until(t, fmt.Sprint(want, " outputs of ", app, " are stored"), func() bool { return storedOutputs(app, workers...) == want })
}

// behindProxy starts a node that others reach through a proxy, which can silence it.
func (c *cluster) behindProxy() (worker, *faultproxy.Proxy) {
	listener := testenv.Listen(c.t)
	proxy := faultproxy.New(c.t, listener.Addr().String(), faultproxy.Hooks{})
	return c.join(c.t.TempDir(), sluice.Options{Listener: listener, Advertise: proxy.Addr()}), proxy
}

// silence makes a proxy swallow the answers on its next connections.
func silence(proxy *faultproxy.Proxy) {
	for range 64 {
		proxy.Arm(faultproxy.Fault{Action: faultproxy.Stall, Direction: faultproxy.Down})
	}
}

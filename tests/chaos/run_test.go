//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

const (
	serviceCount = 3
	secret       = "the native secret"
	sparkSecret  = "the secret of Spark"

	timeout   = time.Second // of a client, on silence
	retryWait = 100 * time.Millisecond
	hang      = 2 * time.Minute // after which any one step has failed
)

var key, _ = shuffle.ParseKey(secret)

// Each part of a run has its own random numbers.
const (
	faultStream = iota
	driverStream
	readerStream
	sparkStream
)

// Events that a run must see.
const (
	retried     = "exact after a retry"
	failedOver  = "exact after a retry, in part from a copy"
	readLocally = "exact, in part from the local disk"
	spilled     = "exact through a spill file"
	cancelled   = "reads cancelled"
	refused     = "reads rightly refused as "
	copiedNode  = "services copied"
	ranAgain    = "rounds of maps run again after a loss"
)

// A run is the cluster, its clients, and the score.
type run struct {
	t       *testing.T
	seed    uint64
	scratch string
	life    context.Context
	end     context.CancelFunc

	tracker  *server
	services []*server
	nodes    []*sluice.Node // the first few share a host with the service of that number
	crowd    []*fetcher.Fetcher
	turn     atomic.Int64 // in the crowd
	slots    [3]atomic.Pointer[model]

	faults, exact, failed, events tally
	bytes                         atomic.Int64
	peak, openSum, samples        int // of the connections to services
}

func newRun(t *testing.T, seed uint64) *run {
	r := &run{t: t, seed: seed, scratch: t.TempDir()}
	r.life, r.end = context.WithCancel(t.Context())
	r.tracker = r.newTracker()
	r.services = []*server{r.newService("the service on loops"), r.newService("the portable service", "--portable"), r.newService("the service never killed")}
	return r
}

func (r *run) servers() []*server { return append([]*server{r.tracker}, r.services...) }
func (r *run) going() bool        { return r.life.Err() == nil }

func (r *run) random(stream, n int) *rand.Rand {
	return rand.New(rand.NewPCG(r.seed, uint64(n)<<8|uint64(stream)))
}

func (r *run) fail(format string, args ...any) {
	r.t.Helper()
	r.t.Errorf(format, args...)
	r.end()
}

func (r *run) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.life.Done():
	}
}

func nodeOptions(trackerAddr string) sluice.Options {
	options := sluice.Options{
		Tracker: trackerAddr, Key: key,
		Fetcher:       fetcher.Options{Key: key, Timeout: timeout, RetryWait: retryWait},
		TrackerClient: tracker.ClientOptions{Timeout: timeout, RetryWait: retryWait},
	}
	options.Engine.Loops = 1
	return options
}

// startClients sets drivers and readers going, and returns what stops them.
func (r *run) startClients() (stop func()) {
	const nodes, crowdReaders, sparkReaders = 6, 4, 2
	for i := range nodes {
		options := nodeOptions(r.tracker.proxy.Addr())
		options.Fetcher.SpillDir = r.scratch
		if i < serviceCount {
			options.Dirs, options.Advertise, options.Service = []string{r.services[i].dir}, r.services[i].proxy.Addr(), true
		}
		if i%2 == 1 {
			options.Fetcher.MaxBytesPerAddress, options.Fetcher.MaxBlocksPerAddress, options.Fetcher.MaxRequestsPerAddress = shuffle.PieceSize, 3, 2
		}
		node, err := sluice.Start(r.t.Context(), options)
		testenv.Must(r.t, err)
		r.nodes = append(r.nodes, node)
	}
	for range *connections/2 + 1 {
		f, err := fetcher.New(nodeOptions("").Fetcher)
		testenv.Must(r.t, err)
		r.crowd = append(r.crowd, f)
		r.connect(f)
	}

	var clients sync.WaitGroup
	clients.Go(r.gather)
	for slot := range r.slots {
		clients.Go(func() { r.drive(slot) })
	}
	for n := range nodes + crowdReaders {
		clients.Go(func() { r.read(n, n >= nodes) })
	}
	for n := range sparkReaders {
		clients.Go(func() { r.readSpark(n) })
	}
	return func() {
		r.end()
		for _, s := range r.servers() {
			for _, p := range s.proxies() {
				p.Disarm()
			}
		}
		clients.Wait()
		r.closeClients()
	}
}

// connect has a fetcher open a connection to each service, by asking for a block
// that none has.
func (r *run) connect(f *fetcher.Fetcher) {
	var nowhere shuffle.Source
	for _, s := range r.services {
		nowhere.Locations = append(nowhere.Locations, shuffle.Location{Addr: s.proxy.Addr()})
	}
	read, err := f.Fetch(r.life, fetcher.Request{Shuffle: shuffle.ID{App: "none"}, Partitions: shuffle.Partition(0), Sources: []shuffle.Source{nowhere}})
	if err == nil {
		_, err = read.Next(r.life)
	}
	if !errors.Is(err, shuffle.ErrLost) && !passing(err) && r.going() {
		r.fail("a block that was never written: %v", err)
	}
}

// gather makes good the connections that the crowd loses.
func (r *run) gather() {
	for ; r.going(); r.pause(time.Second) {
		for _, f := range r.crowd {
			if slices.ContainsFunc(f.Stats().Addresses, func(a fetcher.AddressStats) bool { return a.Connections == 0 }) {
				r.connect(f)
			}
		}
	}
}

func (r *run) closeClients() {
	defer func() {
		for _, f := range r.crowd {
			_ = f.Close()
		}
		for _, node := range r.nodes {
			if err := node.Close(); err != nil {
				r.t.Error(err)
			}
		}
		r.nodes, r.crowd = nil, nil
		for _, s := range r.servers() {
			for _, p := range s.proxies() {
				testenv.Until(r.t, "the connections to "+s.name+" have ended", func() bool { return p.Connections() == 0 })
			}
		}
	}()
	all := slices.Clone(r.crowd)
	for _, node := range r.nodes {
		all = append(all, node.Fetcher())
	}
	for _, f := range all {
		testenv.Until(r.t, "every read has ended and every window is empty", func() bool {
			stats := f.Stats()
			return stats.ActiveReads == 0 && !slices.ContainsFunc(stats.Addresses, func(a fetcher.AddressStats) bool {
				return a.BytesInFlight != 0 || a.BlocksInFlight != 0 || a.RequestsInFlight != 0
			})
		})
	}
}

// A tally counts by name.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
	sum    int
}

func (t *tally) add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name]++
	t.sum++
}

func (t *tally) total() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sum
}

func (t *tally) lacks(names ...string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(names, func(name string) bool { return t.counts[name] > 0 })
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var b strings.Builder
	fmt.Fprint(&b, t.sum)
	for _, name := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&b, "\n%8d  %s", t.counts[name], name)
	}
	return b.String()
}

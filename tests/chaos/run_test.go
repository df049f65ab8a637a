//go:build linux

package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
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
	mainDrivers  = 4
	secret       = "the native secret"
	sparkSecret  = "the secret of Spark"

	timeout   = time.Second // of a client, on silence
	retryWait = 100 * time.Millisecond
	pollEvery = 20 * time.Millisecond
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

	tookStandby       = "exact, in part from a standby attempt taken in mid-read"
	gatheredShared    = "exact, with a long block gathered in a shared budget"
	retainedBlocks    = "exact, with blocks retained"
	leftSilentService = "reads that left a silent service"
	returnedWithFiles = "services that came back with files of a removed shuffle"
	announced         = "shuffles announced again"
	idledPastLease    = "leased apps kept while idle"
)

// The writers whose commits must be refused.
const (
	straggler     = "straggler"
	retiredWriter = "writer on a retired service"
)

// A run is the clusters, their clients, and the score.
type run struct {
	t       *testing.T
	seed    uint64
	scratch string
	life    context.Context
	end     context.CancelFunc

	main   *cluster // its first few nodes share a host with the service of that number
	sides  []side
	shared shuffle.Budget // of all readers
	crowd  []*fetcher.Fetcher
	turn   atomic.Int64            // in the crowd
	names  atomic.Int64            // of shuffles so far
	slots  []atomic.Pointer[model] // one for each driver, those of the main cluster first

	faults, exact, failed, events tally
	bytes                         atomic.Int64
	peak, openSum, samples        int // of the connections to services
}

// A side is a side cluster, and the scene that it plays again and again.
type side struct {
	*cluster
	scene scene
}

func newRun(t *testing.T, seed uint64) *run {
	r := &run{t: t, seed: seed, scratch: t.TempDir(), shared: shuffle.NewBudget(8 * shuffle.PieceSize)}
	r.life, r.end = context.WithCancel(t.Context())
	r.main = r.newMainCluster()
	for _, s := range r.main.services {
		r.registerSpark(s)
	}
	r.sides = []side{
		{r.newSideCluster("for absences", "--dir", t.TempDir()), (*driver).absenceScene},
		{r.newSideCluster("without stored state"), (*driver).amnesiaScene},
		{r.newSideCluster("for idle apps", "--dir", t.TempDir(), "--expiry", "1s"), (*driver).idleScene},
		{r.newUploadCluster(), (*driver).uploadScene},
	}
	r.slots = make([]atomic.Pointer[model], mainDrivers+len(r.sides))
	return r
}

func (r *run) clusters() []*cluster {
	all := []*cluster{r.main}
	for _, s := range r.sides {
		all = append(all, s.cluster)
	}
	return all
}

func (r *run) going() bool { return r.life.Err() == nil }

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

func nodeOptions() sluice.Options {
	options := sluice.Options{
		Key:           key,
		Fetcher:       fetcher.Options{Key: key, Timeout: timeout, RetryWait: retryWait},
		TrackerClient: tracker.ClientOptions{Timeout: timeout, RetryWait: retryWait},
	}
	options.Engine.Loops = 1
	return options
}

// startClients sets drivers and readers going, and returns what stops them.
func (r *run) startClients() (stop func()) {
	const nodes, crowdReaders, sparkReaders = 6, 4, 2
	startNode := func(c *cluster, options sluice.Options, host *server) {
		options.Fetcher.SpillDir = r.scratch
		node, err := c.startNode(r.t.Context(), options, host)
		testenv.Must(r.t, err)
		c.nodes = append(c.nodes, node)
	}
	for i := range nodes {
		options := nodeOptions()
		var host *server
		if i < serviceCount {
			host = r.main.services[i]
		}
		if i%2 == 1 {
			options.Fetcher.MaxBytesPerAddress, options.Fetcher.MaxBlocksPerAddress, options.Fetcher.MaxRequestsPerAddress = shuffle.PieceSize, 3, 2
		}
		startNode(r.main, options, host)
	}
	for _, s := range r.sides {
		startNode(s.cluster, nodeOptions(), nil)
		startNode(s.cluster, nodeOptions(), nil)
	}
	for range *connections/2 + 1 {
		f, err := fetcher.New(nodeOptions().Fetcher)
		testenv.Must(r.t, err)
		r.crowd = append(r.crowd, f)
		r.connect(f)
	}

	var clients sync.WaitGroup
	clients.Go(r.gather)
	var played atomic.Int64
	for slot := range mainDrivers {
		clients.Go(func() {
			r.drive(slot, r.main, func() scene { return mainScenes[int(played.Add(1)-1)%len(mainScenes)] })
		})
	}
	for i, s := range r.sides {
		clients.Go(func() { r.drive(mainDrivers+i, s.cluster, func() scene { return s.scene }) })
	}
	for n := range nodes + crowdReaders {
		clients.Go(func() { r.read(n, n >= nodes) })
	}
	for n := range sparkReaders {
		clients.Go(func() { r.readSpark(n) })
	}
	return func() {
		r.end()
		for _, s := range r.main.servers() {
			for _, p := range s.proxies() {
				p.Disarm()
			}
		}
		clients.Wait()
		r.checkGivenBack(r.shared)
		r.closeClients()
	}
}

// connect has a fetcher open a connection to each service, by asking for a block
// that none has.
func (r *run) connect(f *fetcher.Fetcher) {
	var nowhere shuffle.Source
	for _, s := range r.main.services {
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
		r.crowd = nil
		for _, c := range r.clusters() {
			for _, node := range c.nodes {
				if err := node.Close(); err != nil {
					r.t.Error(err)
				}
			}
			c.nodes = nil
		}
	}()
	all := slices.Clone(r.crowd)
	for _, c := range r.clusters() {
		for _, node := range c.nodes {
			all = append(all, node.Fetcher())
		}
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

package benchmarks

import (
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/bare"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	turnTime = 100 * time.Millisecond
	turns    = 3 // of each side in one iteration
)

// A rig is one set of files, served by an engine and by the bare loop.
type rig struct {
	set    *dataset.Set
	server *engine.Engine
	sender string // the address of the bare loop
}

func newRig(b *testing.B, shape dataset.Shape) *rig {
	plain := b.TempDir()
	store, err := blockstore.Open(b.Context(), blockstore.Options{Dirs: []string{b.TempDir()}})
	testenv.Must(b, err)
	b.Cleanup(func() { testenv.Must(b, store.Close()) })
	set, err := dataset.Write(b.Context(), store, plain, shuffle.ID{App: dataset.App}, shape)
	testenv.Must(b, err)

	server, err := engine.Start(testenv.Listen(b), engine.Options{Resolver: store})
	testenv.Must(b, err)
	b.Cleanup(func() { testenv.Must(b, server.Close()) })

	ln, stopped := testenv.Listen(b), make(chan error)
	go func() { stopped <- bare.Serve(ln, plain) }()
	b.Cleanup(func() { _ = ln.Close(); <-stopped })
	return &rig{set, server, ln.Addr().String()}
}

func (r *rig) native(b *testing.B, fetchers int, options fetcher.Options) *load.Native {
	client, err := load.NewNative(r.set, r.server.Addr().String(), fetchers, options)
	testenv.Must(b, err)
	b.Cleanup(func() { testenv.Must(b, client.Close()) })
	return client
}

func (r *rig) bare(b *testing.B, connections int) *bare.Client {
	client, err := bare.Dial(b.Context(), r.set, r.sender, connections, 256*dataset.KiB)
	testenv.Must(b, err)
	b.Cleanup(func() { testenv.Must(b, client.Close()) })
	return client
}

// A side is one of the two things that a benchmark compares, and what each of its
// turns measured. CPU and allocations are those of client and server together.
type side struct {
	set      *dataset.Set
	client   load.Client
	reducers int
	next     int // partition, so that short turns get round a large shuffle too

	rate, cpu, allocs []float64 // blocks a second; ns and allocations a block
}

func (s *side) run(b *testing.B, plan load.Plan) load.Result {
	plan.Reducers, plan.First = s.reducers, s.next
	result, err := load.Run(b.Context(), s.client, s.set, plan)
	testenv.Must(b, err)
	s.next += int(result.Blocks) / s.set.Maps
	return result
}

func (s *side) turn(b *testing.B) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result := s.run(b, load.Plan{Duration: turnTime})
	runtime.ReadMemStats(&after)
	s.rate = append(s.rate, result.Rate())
	s.cpu = append(s.cpu, float64(result.CPU)/float64(result.Blocks))
	s.allocs = append(s.allocs, float64(after.Mallocs-before.Mallocs)/float64(result.Blocks))
}

func (s *side) megabytes() float64 { return load.Median(s.rate) * float64(s.set.Size) / 1e6 }

// alternate checks and warms both sides, and then has them take turns.
func alternate(b *testing.B, first, second *side) {
	for _, s := range []*side{first, second} {
		s.run(b, load.Plan{Thorough: true})
		s.run(b, load.Plan{Duration: turnTime})
	}
	for b.Loop() {
		for range turns {
			first.turn(b)
			second.turn(b)
			first, second = second, first
		}
	}
	b.ReportMetric(0, "ns/op") // turns have a fixed length
}

// ratio returns the median ratio of neighbouring turns.
func ratio(over, under []float64) float64 {
	ratios := make([]float64, len(over))
	for i := range ratios {
		ratios[i] = over[i] / under[i]
	}
	return load.Median(ratios)
}

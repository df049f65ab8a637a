package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func outOfReach(b *Batch) { b.Broken = shuffle.ErrLost }

func TestASecondLostNodeNamesTheAttemptsThatWereTakenSinceTheFirst(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{InOrder: true, CanLocate: true}, r.sources(2, "a", 10)...)
	r.wantSent("a:0,1")
	r.returnAll(outOfReach)
	r.wantSent("")
	r.relocate(r.source(0, 0, "b", 10), r.source(1, 1, "c", 10))
	r.TakeLosses()

	r.wantSent("b:0 c:1")
	r.returnAll(outOfReach)
	var got []string
	for _, loss := range r.TakeLosses() {
		got = append(got, fmt.Sprintf("%s:%d.%d", loss.Location.Addr, loss.Block.Map, loss.Block.Attempt))
	}
	if want := []string{"b:0.0", "c:1.1"}; !slices.Equal(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
}

// The time for each map should not grow with the number of maps and nodes.
func BenchmarkEveryFirstCopyIsOutOfReach(b *testing.B) {
	for _, maps := range []int{10_000, 40_000} {
		b.Run(fmt.Sprint(maps), func(b *testing.B) {
			r := newRig(b, 48*piece)
			var sources []shuffle.Source
			for m := range maps {
				sources = append(sources, r.source(m, 0, fmt.Sprintf("dead%d live%[1]d", m/10), 600))
			}
			for b.Loop() {
				r.start(Config{}, sources...)
				for !r.Done() {
					r.schedule()
					r.returnAll(func(batch *Batch) {
						if batch.Node.Addr[0] == 'd' {
							outOfReach(batch)
						} else {
							r.serveAll(batch)
						}
					})
					r.ready()
				}
				r.Close()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*maps), "ns/map")
		})
	}
}

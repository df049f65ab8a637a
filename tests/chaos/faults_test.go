//go:build linux

package chaos

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
)

// Where a proxy leads.
const (
	toService = "service"
	toTracker = "tracker"
	toSpark   = "Spark's protocol"
)

// The faults that are not a proxy's.
const (
	killService = "kill -9: service"
	killTracker = "kill -9: tracker"
	killWriter  = "kill -9: writer"
	flipOnDisk  = "disk: flipped byte"
	deleteFile  = "disk: deleted file"
)

func networkFault(route string, f faultproxy.Fault) string {
	return fmt.Sprintf("%s: %s, %s", f.Action, route, f.Direction)
}

// A card is one kind of fault, and the way to cause it.
type card struct {
	name string
	play func(*rand.Rand)
}

// networkCards has every action in both directions on every route, but for flips
// on Spark's protocol, which has no checksums on the wire.
func (r *run) networkCards() (cards []card) {
	for _, route := range []string{toService, toTracker, toSpark} {
		for _, action := range []faultproxy.Action{faultproxy.Cut, faultproxy.Reset, faultproxy.Stall, faultproxy.Flip} {
			for _, direction := range []faultproxy.Direction{faultproxy.Up, faultproxy.Down} {
				if f := (faultproxy.Fault{Action: action, Direction: direction}); route != toSpark || action != faultproxy.Flip {
					cards = append(cards, card{networkFault(route, f), func(rng *rand.Rand) { r.arm(rng, route, f) }})
				}
			}
		}
	}
	return cards
}

func (r *run) arm(rng *rand.Rand, route string, f faultproxy.Fault) {
	service := r.services[rng.IntN(serviceCount)]
	proxy := map[string]*faultproxy.Proxy{toService: service.proxy, toTracker: r.tracker.proxy, toSpark: service.sparkProxy}[route]
	if f.After = rng.IntN(200); f.Direction == faultproxy.Down && route != toTracker && rng.IntN(2) == 0 {
		f.After = rng.IntN(512 << 10) // in a payload, most likely
	}
	if f.For = time.Duration(1+rng.IntN(300)) * time.Millisecond; rng.IntN(8) == 0 {
		f.For = 2 * timeout
	}
	proxy.Arm(f)
	if rng.IntN(8) == 0 && f.Action != faultproxy.Stall { // a burst, to strike the retries too
		proxy.Arm(f, f, f)
	}
}

// killCards spare the last service, so that one process sees the whole run.
func (r *run) killCards() []card {
	restart := func(rng *rand.Rand, name string, s *server) {
		s.kill()
		r.faults.add(name)
		r.pause(time.Duration(rng.IntN(300)) * time.Millisecond)
		s.start()
	}
	return []card{
		{killService, func(rng *rand.Rand) { restart(rng, killService, r.services[rng.IntN(serviceCount-1)]) }},
		{killTracker, func(rng *rand.Rand) { restart(rng, killTracker, r.tracker) }},
	}
}

// deal plays shuffled cards at the pace that the flags ask for, until done.
func (r *run) deal(rng *rand.Rand, cards []card, done func() bool) {
	tick := time.NewTicker(*duration / time.Duration(*faultCount))
	defer tick.Stop()
	for {
		for _, i := range rng.Perm(len(cards)) {
			if <-tick.C; !r.going() || done() {
				return
			}
			cards[i].play(rng)
			open := 0
			for _, s := range r.services {
				open += s.proxy.Connections()
			}
			r.peak, r.openSum, r.samples = max(r.peak, open), r.openSum+open, r.samples+1
		}
	}
}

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
	toUploads = "service that takes uploads"
	toTracker = "tracker"
	toSpark   = "Spark's protocol"
)

// The faults that are dealt at random, besides those of the proxies.
const (
	killService    = "kill -9: service"
	killTracker    = "kill -9: tracker"
	silenceService = "silence: service"
	silenceTracker = "silence: tracker"
)

// The faults that drivers cause.
const (
	killWriter       = "kill -9: writer"
	killDriver       = "kill -9: driver with a lease"
	killUnstored     = "kill -9: tracker without stored state"
	downPastLease    = "kill -9: tracker, for the term of a lease"
	flipOnDisk       = "disk: flipped byte"
	deleteFile       = "disk: deleted file"
	restartStored    = "driver restarted with stragglers: tracker with stored state"
	restartUnstored  = "driver restarted with stragglers: tracker without stored state"
	retireService    = "service: retired under writers"
	loseService      = "service: silenced and declared lost under a read"
	removedWhileDown = "service: down during a removal and a restart of the tracker"
)

var driverFaults = []string{
	killWriter, killDriver, killUnstored, downPastLease, flipOnDisk, deleteFile,
	restartStored, restartUnstored, retireService, loseService, removedWhileDown,
}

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
	service := r.main.services[rng.IntN(serviceCount)]
	proxy := map[string]*faultproxy.Proxy{toService: service.proxy, toTracker: r.main.tracker.proxy, toSpark: service.sparkProxy}[route]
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
		{killService, func(rng *rand.Rand) { restart(rng, killService, r.main.services[rng.IntN(serviceCount-1)]) }},
		{killTracker, func(rng *rand.Rand) { restart(rng, killTracker, r.main.tracker) }},
	}
}

// silenceCards stop a process with its sockets open, every third time for longer than
// its clients' timeout.
func (r *run) silenceCards() []card {
	turns := map[string]int{}
	silence := func(rng *rand.Rand, name string, s *server) {
		length := time.Duration(1+rng.IntN(300)) * time.Millisecond
		if turns[name]%3 == 0 {
			length += timeout
		}
		turns[name]++
		time.AfterFunc(length, s.silence())
		r.faults.add(name)
	}
	return []card{
		{silenceService, func(rng *rand.Rand) { silence(rng, silenceService, r.main.services[rng.IntN(serviceCount)]) }},
		{silenceTracker, func(rng *rand.Rand) { silence(rng, silenceTracker, r.main.tracker) }},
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
			for _, s := range r.main.services {
				open += s.proxy.Connections()
			}
			r.peak, r.openSum, r.samples = max(r.peak, open), r.openSum+open, r.samples+1
		}
	}
}

package metrics

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/engine"
)

const appBytes = "engine_app_sent_bytes_total"

// tallies stand for an engine whose evictions the test chooses.
type tallies struct {
	apps map[string]int64
	sent int64
}

func (e *tallies) send(app string, bytes int64) {
	e.apps[app], e.sent = e.apps[app]+bytes, e.sent+bytes
}

func (e *tallies) stats() (s engine.Stats) {
	s.Sent.Copy.Bytes = e.sent
	for name, bytes := range e.apps {
		s.Apps = append(s.Apps, engine.Use{Name: name, Traffic: engine.Traffic{Bytes: bytes}})
	}
	return s
}

func TestIdleAppYieldsItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &tallies{apps: map[string]int64{}}
		registry := registryOf(newEngineCollector(e.stats, Options{MaxApps: 2}))
		want := func(a, b, c, other float64) {
			t.Helper()
			got := scrape(t, registry)
			for app, bytes := range map[string]float64{"a": a, "b": b, "c": c, otherApps: other} {
				if value, ok := got[appBytes+"{app="+app+"}"]; ok != (bytes >= 0) || ok && value != bytes {
					t.Errorf("app %s has %v bytes (exported: %v), want %v", app, value, ok, bytes)
				}
			}
		}
		const absent = -1
		e.send("a", 30)
		e.send("b", 20)
		e.send("c", 10)
		want(30, 20, absent, 10)

		time.Sleep(yieldAfter - time.Second)
		e.send("a", 1)
		e.send("c", 100)
		want(31, 20, absent, 110)

		time.Sleep(time.Second)
		e.send("c", 5)
		want(31, absent, 5, 110)

		time.Sleep(yieldAfter)
		e.send("b", 2)
		want(absent, 22, 5, 110) // b goes on from where it was

		delete(e.apps, "c")
		want(absent, 22, 5, 110)
		e.send("c", 7)
		want(absent, 22, 12, 110)
	})
}

func TestAppCountersOnlyRiseAndAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			places := rapid.SampledFrom([]int{-1, 1, 3}).Draw(t, "places")
			e, app := &tallies{apps: map[string]int64{}}, rapid.SampledFrom(strings.Split("abcdef", ""))
			l := newLedger(e.stats, places)
			l.evictsAt = 0
			last, truth, rises := map[string]int64{}, map[string]int64{}, int64(0)
			look := func() {
				before, now := map[string]int64{otherApps: last[otherApps]}, map[string]int64{}
				for name, a := range l.accounts {
					before[name] = a.total.Bytes
				}
				for _, use := range l.snapshot().apps {
					if use.Bytes < last[use.Name] || use.Name != otherApps && use.Bytes > truth[use.Name] {
						t.Fatalf("%s went from %d to %d, and was sent %d", use.Name, last[use.Name], use.Bytes, truth[use.Name])
					}
					now[use.Name], rises = use.Bytes, rises+use.Bytes-before[use.Name]
				}
				if last = now; len(now) > max(places, 0)+1 || len(l.accounts) > len(e.apps)+2*max(places, 0) || rises > e.sent {
					t.Fatalf("%d series and %d accounts; they rose by %d of %d", len(now), len(l.accounts), rises, e.sent)
				}
			}
			for range rapid.IntRange(1, 60).Draw(t, "steps") {
				switch name := app.Draw(t, "app"); rapid.IntRange(0, 4).Draw(t, "step") {
				case 0:
					delete(e.apps, name)
				case 1:
					time.Sleep(yieldAfter)
				case 2:
					look()
				default:
					n := rapid.Int64Range(1, 100).Draw(t, "bytes")
					e.send(name, n)
					truth[name] += n
				}
			}
			look()
			if look(); rises != e.sent {
				t.Fatalf("the counters rose by %d in all, and %d were sent", rises, e.sent)
			}
		})
	})
}

func TestTallyThatLagsIsCountedOnce(t *testing.T) {
	e := &tallies{apps: map[string]int64{}, sent: 10}
	registry := registryOf(newEngineCollector(e.stats, Options{}))
	for range 3 {
		scrape(t, registry)
	}
	e.apps["a"] = 10
	scrape(t, registry).want(t, series{appBytes: 10, appBytes + "{app=a}": 10})
}

func TestManyAppsUnderConcurrentScrapes(t *testing.T) {
	const apps, places = 40, 10
	server := startNode(t, sluice.Options{})
	reader := startNode(t, sluice.Options{Tracker: server.Addr()})
	registry := registryOf(NewEngineCollector(server.Engine(), Options{MaxApps: places}))
	var wg sync.WaitGroup
	for i := range apps {
		id := sluice.ID{App: fmt.Sprint("app", i)}
		write(t, server, id, 1000)
		must(t, fetch(t, reader, id, 0))
		wg.Go(func() {
			if _, err := registry.Gather(); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	awaitSent(t, server.Engine(), apps)
	if sum, n := scrape(t, registry).sum(appBytes); sum != apps*1000 || n != places+1 {
		t.Errorf("%v bytes in %d series", sum, n)
	}
}

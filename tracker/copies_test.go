package tracker_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// These tests run on synctest's clock, where sleeping takes no time.

// A poller keeps a node in touch until it is stopped.
type poller struct {
	stop           context.CancelFunc
	polls, prompts atomic.Int64
	fates          atomic.Int64
}

// join starts a poller with the key of an app, or of all for "".
func join(t *testing.T, registry *tracker.Registry, app string, node wire.TrackerNode) *poller {
	ctx, stop := context.WithCancel(t.Context())
	p := &poller{stop: stop}
	go func() {
		for request := (wire.TrackerPoll{Session: rand.Uint64(), Millis: 10_000, Node: node}); ; request.Sequence++ {
			reply, err := registry.Answer(ctx, tracker.Request{Kind: wire.KindTrackerPoll, Body: request.Append(nil), App: app})
			if err != nil {
				return
			}
			news := reply.(*wire.TrackerNews)
			request.Heard, request.Cleared = news.Heard, news.Heard
			p.polls.Add(1)
			if news.Repairs {
				p.prompts.Add(1)
			}
			if len(news.Fates) > 0 && news.Fates[0].Removed {
				p.fates.Add(1)
			}
		}
	}()
	synctest.Wait()
	return p
}

func uploadNode(addr string, free int64) wire.TrackerNode {
	return wire.TrackerNode{Location: shuffle.Location{Addr: addr}, Free: free, Uploads: true}
}

func place(t *testing.T, c *tracker.Client, p tracker.Placement) (addrs []string) {
	t.Helper()
	locations, err := c.Place(t.Context(), p)
	must(t, err)
	for _, l := range locations {
		addrs = append(addrs, l.Addr)
	}
	slices.Sort(addrs)
	return addrs
}

func TestPlaceLeavesOutNodesThatCannotTakeTheOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := open(t, tracker.Options{})
		for addr, spoil := range map[string]func(*wire.TrackerNode){
			"closed:1":   func(n *wire.TrackerNode) { n.Uploads = false },
			"draining:1": func(n *wire.TrackerNode) { n.Draining = true },
			"full:1":     func(n *wire.TrackerNode) { n.Condition = wire.TrackerNodeFull },
			"failing:1":  func(n *wire.TrackerNode) { n.Condition = wire.TrackerNodeFailing },
			"small:1":    func(n *wire.TrackerNode) { n.Free = 99 },
		} {
			node := uploadNode(addr, 100)
			spoil(&node)
			join(t, registry, "", node)
		}
		for addr, app := range map[string]string{"shared:1": "", "own:1": "app", "foreign:1": "other", "holder:1": "", "excluded:1": ""} {
			join(t, registry, app, uploadNode(addr, 100))
		}
		join(t, registry, "", uploadNode("silent:1", 100)).stop()
		time.Sleep(time.Second)
		c := registry.Client()
		got := place(t, c, tracker.Placement{App: "app", Count: 16, Bytes: 100, Holders: []string{"holder:1"}, Exclude: []string{"excluded:1"}})
		if !slices.Equal(got, []string{"own:1", "shared:1"}) {
			t.Errorf("got %v", got)
		}
		nodes, err := c.Nodes(t.Context())
		if must(t, err); nodes[0].Uploads || !nodes[1].Uploads || nodes[1].State != tracker.NodeDraining || registry.Stats().DrainingNodes != 1 {
			t.Errorf("got %+v", nodes)
		}
		_, err = c.Place(t.Context(), tracker.Placement{App: "app", Count: 17})
		wantKind(t, err, shuffle.ErrLimit)
		_, err = c.Place(t.Context(), tracker.Placement{App: "app", Count: 1, Bytes: -1})
		wantKind(t, err, shuffle.ErrInvalid)
	})
}

func TestPlaceSpreadsOverHostsAndByFreeSpace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := open(t, tracker.Options{})
		for addr, free := range map[string]int64{"a:1": 1000, "a:2": 3000, "b:1": 1} {
			join(t, registry, "", uploadNode(addr, free))
		}
		c, larger := registry.Client(), 0
		for range 1000 {
			two := place(t, c, tracker.Placement{App: "app", Count: 2})
			other := place(t, c, tracker.Placement{App: "app", Count: 1, Holders: []string{"a:9"}})
			if two[1] != "b:1" || other[0] != "b:1" {
				t.Fatalf("got %v, and %v beside a holder", two, other)
			}
			if two[0] == "a:2" {
				larger++
			}
		}
		if larger < 650 || larger > 850 { // over seven standard deviations
			t.Errorf("the node with three quarters of the space got %d of 1000", larger)
		}
		if all := place(t, c, tracker.Placement{App: "app", Count: 4}); len(all) != 3 {
			t.Errorf("got %v", all)
		}
	})
}

// addTwice registers a shuffle whose outputs want two copies, at a and b.
func addTwice(t *testing.T, c *tracker.Client, id shuffle.ID, maps int) {
	must(t, c.Register(t.Context(), id, maps, 1))
	for index := range maps {
		_, err := c.AddCopies(t.Context(), id, statusOf(index, 0, "", 1), []shuffle.Location{at("a"), at("b")}, 2)
		must(t, err)
	}
}

func wantRepairs(t *testing.T, c *tracker.Client, app, executor string, want int) {
	t.Helper()
	synctest.Wait()
	if _, total, err := c.Repairs(t.Context(), app, at(executor).Addr, 0); err != nil || total != want {
		t.Fatalf("%s has %d repairs, want %d: %v", executor, total, want, err)
	}
}

func TestASilentNodesCopiesAreRepaired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maps = 600
		ctx, registry := t.Context(), open(t, tracker.Options{})
		c := registry.Client()
		a, b := join(t, registry, "", wire.TrackerNode{Location: at("a")}), join(t, registry, "", wire.TrackerNode{Location: at("b")})
		addTwice(t, c, id, maps)
		addTwice(t, c, shuffle.ID{App: "other"}, 1)
		time.Sleep(3 * time.Second)
		b.stop()
		time.Sleep(30 * time.Second)
		wantRepairs(t, c, "", "a", 0)
		_, err := c.Retire(ctx, "", "a:1")
		wantKind(t, err, shuffle.ErrExists)
		time.Sleep(2 * time.Second)
		wantRepairs(t, c, "", "a", maps+1)
		wantRepairs(t, c, "other", "a", 1)
		if a.prompts.Load() != 1 || registry.Stats().ShortOutputs != maps+1 {
			t.Fatalf("%d prompts; %+v", a.prompts.Load(), registry.Stats())
		}

		// Repairs that stay undone neither hurry the polls nor hide the others.
		polls := a.polls.Load()
		time.Sleep(2 * time.Hour)
		if n := a.polls.Load() - polls; n > 800 {
			t.Errorf("%d polls in two hours", n)
		}
		for tries := 0; registry.Stats().ShortOutputs > maps/2+1; tries++ {
			repairs, _, err := c.Repairs(ctx, "app", "a:1", 20)
			if must(t, err); len(repairs) != 20 || tries == 10_000 {
				t.Fatalf("%d repairs at try %d", len(repairs), tries)
			}
			for _, r := range repairs {
				status := statusOf(r.Output.Map, 0, "", 1)
				if r.Need != 1 || r.Content != status.Content || r.Bytes != status.Sizes[0].Bytes() {
					t.Fatalf("got %+v", r)
				}
				if r.Output.Map%2 == 0 {
					status.Epoch = r.Epoch
					join(t, registry, "", wire.TrackerNode{Location: at("c")}).stop()
					_, err := c.AddCopies(ctx, id, status, []shuffle.Location{at("c")}, 0)
					must(t, err)
				}
			}
		}
		join(t, registry, "", wire.TrackerNode{Location: at("b")})
		wantRepairs(t, c, "", "a", 0)
	})
}

func TestANodeThatDiedBeforeARestartIsRepaired(t *testing.T) {
	dir := t.TempDir()
	before := open(t, tracker.Options{Dir: dir})
	addTwice(t, before.Client(), id, 20)
	must(t, before.Close())
	synctest.Test(t, func(t *testing.T) {
		registry := open(t, tracker.Options{Dir: dir})
		join(t, registry, "", wire.TrackerNode{Location: at("a")})
		time.Sleep(29 * time.Second)
		wantRepairs(t, registry.Client(), "", "a", 0)
		time.Sleep(2 * time.Second)
		wantRepairs(t, registry.Client(), "", "a", 20)
	})
}

func TestANodeDrainsOnlyTheAppsOfItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := open(t, tracker.Options{})
		c := registry.Client()
		join(t, registry, "", wire.TrackerNode{Location: at("a")})
		join(t, registry, "", wire.TrackerNode{Location: at("b")})
		addTwice(t, c, id, 3)
		addTwice(t, c, shuffle.ID{App: "other"}, 5)
		join(t, registry, "other", wire.TrackerNode{Location: at("a"), Draining: true})
		wantRepairs(t, c, "app", "a", 0)
		wantRepairs(t, c, "other", "a", 5)
		reply, err := registry.Answer(t.Context(), tracker.Request{Kind: wire.KindTrackerRepairs, Body: (&wire.TrackerRepairs{Addr: "a:1", Limit: 9}).Append(nil), App: "app"})
		if err != nil || reply.(*wire.TrackerRepairsReply).Total != 0 {
			t.Errorf("the key of one app sees %+v, %v", reply, err)
		}
	})
}

func TestPurgeCostsEachHolderOnePoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, registry, began := t.Context(), open(t, tracker.Options{}), time.Now()
		c := registry.Client()
		addTwice(t, c, id, 4)
		a, idle := join(t, registry, "", wire.TrackerNode{Location: at("a")}), join(t, registry, "", wire.TrackerNode{Location: at("c")})
		if done, err := c.Purge(ctx, id, ""); done || err != nil || registry.Stats().Shuffles != 1 {
			t.Fatalf("with a holder that has not joined: %v, %v", done, err)
		}
		for range 2 { // The second is a retry.
			if done, err := c.Purge(ctx, id, "b:1"); !done || err != nil || a.fates.Load() != 1 {
				t.Fatalf("%v, %v, after %d fates", done, err, a.fates.Load())
			}
		}
		synctest.Wait()
		if a.polls.Load() != 2 || idle.polls.Load() != 1 || time.Since(began) != 0 {
			t.Errorf("%d and %d polls, the first to join, in %v", a.polls.Load(), idle.polls.Load(), time.Since(began))
		}
	})
}

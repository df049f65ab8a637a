package state

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A world changes a State at random. It works out from scratch what the State
// keeps up to date step by step: the repairs, and what followers have heard.
type world struct {
	*testing.T
	random *rand.Rand
	s      *State
	stored records
	known  bool
	nodes  map[string]NodeStatus
	wants  map[shuffle.ContentID]int
}

const worldMaps = 6

var (
	worldID    = shuffle.ID{App: "a"}
	worldAddrs = []string{"p:1", "q:1", "r:1", "s:1", "t:1"}
)

func (w *world) step() {
	index, attempt, addr := w.random.IntN(worldMaps), w.random.Int64N(2), worldAddrs[w.random.IntN(len(worldAddrs))]
	output, at := worldID.Output(index, attempt), shuffle.Location{Addr: addr}
	content := shuffle.ContentID(1 + 2*index + int(attempt))
	var err error
	switch n := w.random.IntN(100); {
	case n < 40:
		want := w.random.IntN(4)
		if want > 0 {
			w.wants[content] = want
		}
		_, err = w.s.AddCopies(&wire.TrackerAddCopies{Output: output, Content: content, Want: want, Locations: []shuffle.Location{at}, Sizes: []shuffle.Size{shuffle.Size(content)}}, now)
	case n < 60:
		_, err = w.s.RemoveOutput(&wire.TrackerRemoveOutput{Output: output, Location: at})
	case n < 70:
		_, err = w.s.RemoveHost(&wire.TrackerLoss{Name: addr}, now)
	case n < 97:
		w.nodes[addr] = NodeStatus(w.random.IntN(int(NodeDrained) + 1))
		w.s.SetNode(NodeKey{Addr: addr}, w.nodes[addr])
	case n < 99:
		w.known = true
		w.s.SetNodesKnown()
	case w.random.IntN(3) == 0:
		restarted := config
		restarted.Incarnation = w.s.config.Incarnation + 1
		w.s, err = Restore(restarted, now, w.stored.each)
		w.known = false
		clear(w.nodes)
	}
	testenv.Must(w, err)
	w.stored.apply(w.s.TakeChanges())
}

func (w *world) sources(index int) []shuffle.Source {
	return w.s.apps["a"][0].sources(index, shuffle.Partition(0))
}

// lack returns how many copies an output lacks, and who may repair it.
func (w *world) lack(source shuffle.Source) (need int, repairers []string, all bool) {
	by := map[NodeStatus][]string{}
	for _, l := range source.Locations {
		by[w.nodes[l.Addr]] = append(by[w.nodes[l.Addr]], l.Addr)
	}
	want := max(1, w.wants[source.Content])
	need = want - len(by[NodeUp]) - len(by[NodeFailing])
	if want == 1 || !w.known || len(by) == 1 {
		need -= len(by[NodeUnknown])
	}
	switch {
	case by[NodeDraining] != nil:
		return want - len(by[NodeUp]), by[NodeDraining], true
	case by[NodeUp] != nil:
		return need - len(by[NodeSilent]), by[NodeUp], false
	}
	return need - len(by[NodeSilent]), by[NodeFailing], false
}

func (w *world) checkRepairs() {
	given, needs := map[shuffle.ContentID][]string{}, map[shuffle.ContentID]int{}
	for _, addr := range worldAddrs {
		reply, err := w.s.Repairs(&wire.TrackerRepairs{Addr: addr, Limit: 100})
		if err != nil || reply.Total != len(reply.Repairs) || w.s.HasRepairs(NodeKey{Addr: addr}) != (reply.Total > 0) {
			w.Fatalf("%s: %+v, %v", addr, reply, err)
		}
		for _, r := range reply.Repairs {
			given[r.Content], needs[r.Content] = append(given[r.Content], addr), r.Need
		}
	}
	short, held := 0, map[shuffle.ContentID]bool{}
	for index := range worldMaps {
		for _, source := range w.sources(index) {
			held[source.Content] = true
			need, able, all := w.lack(source)
			if need <= 0 {
				continue
			}
			short++
			got, count := given[source.Content], len(able)
			if !all {
				count = min(1, count)
			}
			stranger := slices.ContainsFunc(got, func(addr string) bool { return !slices.Contains(able, addr) })
			if len(got) != count || stranger || count > 0 && needs[source.Content] != need {
				w.Fatalf("%+v needs %d from %v, but %v are to make %d", source, need, able, got, needs[source.Content])
			}
			delete(given, source.Content)
		}
	}
	if len(given) > 0 || short != w.s.Short() {
		w.Fatalf("needless repairs: %v; %d outputs are short, not %d", given, short, w.s.Short())
	}
	maps.DeleteFunc(w.wants, func(content shuffle.ContentID, _ int) bool { return !held[content] })
}

// catchUp checks that a follower which asks until there is no more has the current
// attempt of every map.
func (w *world) catchUp(request *wire.TrackerFollow, heard map[int]shuffle.ContentID) {
	for more := true; more; {
		page, err := w.s.Follow(request, now)
		testenv.Must(w, err)
		request.Epoch, request.Cursor, more = page.Epoch, page.Cursor, page.More
		for i, index := range page.Maps {
			heard[index] = page.Table.Contents[i]
			if want := w.sources(index)[0]; heard[index] != want.Content || !reflect.DeepEqual(page.Sizes[i:i+1], want.Sizes) {
				w.Fatalf("map %d came as %v, with sizes %v; want %+v", index, heard[index], page.Sizes, want)
			}
		}
	}
	for index := range worldMaps {
		if sources := w.sources(index); len(sources) > 0 && heard[index] != sources[0].Content {
			w.Fatalf("the follower has %v of map %d, and not %+v", heard[index], index, sources[0])
		}
	}
}

func TestRepairsAndFollowersAgainstModel(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{
				T: t, random: rand.New(rand.NewPCG(seed, 0)), s: New(config), stored: records{},
				nodes: map[string]NodeStatus{}, wants: map[shuffle.ContentID]int{},
			}
			testenv.Must(t, w.s.Register(&wire.TrackerRegister{Shuffle: worldID, Maps: worldMaps, Partitions: 1}, now))
			// The slowest follower falls behind the arrivals that are kept.
			periods := []int{1, 7, 250}
			requests, heard := map[int]*wire.TrackerFollow{}, map[int]map[int]shuffle.ContentID{}
			for _, period := range periods {
				requests[period] = &wire.TrackerFollow{Shuffle: worldID, Partitions: shuffle.Partition(0)}
				heard[period] = map[int]shuffle.ContentID{}
			}
			for step := range 2000 {
				w.step()
				w.checkRepairs()
				for _, period := range periods {
					if step%period == 0 {
						w.catchUp(requests[period], heard[period])
					}
				}
			}
			testenv.Must(t, w.s.RemoveShuffle(worldID, now))
			w.s.Forget(now.Add(1))
			w.stored.apply(w.s.TakeChanges())
			if len(w.stored) != 1 || len(w.s.repairs) != 0 || w.s.Short() != 0 {
				t.Errorf("left over: %q, %v", w.stored, w.s.repairs)
			}
		})
	}
}

package tracker_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// model is the tracker's rules, written with no thought for cost.
type model struct {
	shuffles map[shuffle.ID]*modelShuffle
	removed  map[shuffle.ID]bool
	losses   []modelLoss
	step     int
	started  int // the step of the last restart
}

type modelShuffle struct {
	partitions int
	// For each map, its distinct bytes in order of arrival, and for each of those
	// its copies in order of arrival.
	maps [][][]shuffle.MapStatus
	had  []bool
	// started is the step at which the tracker that registered it started.
	started int
}

type modelLoss struct {
	step  int
	app   string
	takes func(shuffle.Location) bool
}

func (m *model) find(id shuffle.ID) (*modelShuffle, error) {
	switch {
	case m.removed[id]:
		return nil, shuffle.ErrRemoved
	case m.shuffles[id] == nil:
		return nil, shuffle.ErrNotRegistered
	}
	return m.shuffles[id], nil
}

func (s *modelShuffle) remove(match func(shuffle.MapStatus) bool) (n int) {
	for i, versions := range s.maps {
		for j, copies := range versions {
			versions[j] = slices.DeleteFunc(copies, match)
			n += len(copies) - len(versions[j])
		}
		s.maps[i] = slices.DeleteFunc(versions, func(copies []shuffle.MapStatus) bool { return len(copies) == 0 })
	}
	return n
}

func (m *model) lose(app string, takes func(shuffle.Location) bool) (n int) {
	m.losses = append(m.losses, modelLoss{m.step, app, takes})
	for id, s := range m.shuffles {
		if app == "" || app == id.App {
			n += s.remove(func(o shuffle.MapStatus) bool { return takes(o.Location) })
		}
	}
	return n
}

// add takes a status of a map that began at the given step.
func (m *model) add(id shuffle.ID, status shuffle.MapStatus, began int) (tracker.Added, error) {
	s, err := m.find(id)
	if err != nil {
		return tracker.Added{}, err
	}
	ignored := slices.ContainsFunc(m.losses, func(l modelLoss) bool {
		return l.step > began && (l.app == "" || l.app == id.App) && l.takes(status.Location)
	})
	if !ignored && began < s.started {
		return tracker.Added{}, shuffle.ErrLost
	}
	sameName := func(o shuffle.MapStatus) bool {
		return o.Map == status.Map && o.Attempt == status.Attempt && o.Location == status.Location
	}
	all := slices.Concat(s.maps[status.Map]...)
	old := slices.IndexFunc(all, sameName)
	if !ignored && (old < 0 || all[old].Content != status.Content) {
		if old < 0 && len(all) == shuffle.MaxCopies {
			return tracker.Added{}, shuffle.ErrLimit
		}
		s.remove(sameName)
		versions := s.maps[status.Map]
		i := slices.IndexFunc(versions, func(copies []shuffle.MapStatus) bool {
			return status.Content != 0 && copies[0].Attempt == status.Attempt && copies[0].Content == status.Content
		})
		if i < 0 {
			i, versions = len(versions), append(versions, nil)
		}
		versions[i] = append(versions[i], status)
		s.maps[status.Map], s.had[status.Map] = versions, true
	}
	if len(s.maps[status.Map]) == 0 {
		return tracker.Added{Ignored: ignored, Current: -1}, nil
	}
	return tracker.Added{Ignored: ignored, Current: s.maps[status.Map][0][0].Attempt}, nil
}

func (m *model) lookup(q tracker.Query) ([]shuffle.Source, error) {
	s, err := m.find(q.Shuffle)
	if err != nil {
		return nil, err
	}
	var sources []shuffle.Source
	missing := &shuffle.MissingError{Shuffle: q.Shuffle}
	for index, versions := range s.maps {
		if q.Maps != nil && (index < q.Maps.Start || index >= q.Maps.End) {
			continue
		}
		attempt, pinned := q.Pinned[index]
		i := slices.IndexFunc(versions, func(copies []shuffle.MapStatus) bool { return !pinned || copies[0].Attempt == attempt })
		if i < 0 {
			missing.Maps, missing.Lost = append(missing.Maps, index), missing.Lost || s.had[index]
			continue
		}
		source, _ := versions[i][0].Source(q.Partitions)
		for _, o := range versions[i][1:] {
			source.Locations = append(source.Locations, o.Location)
		}
		sources = append(sources, source)
	}
	if missing.Maps != nil {
		return nil, missing
	}
	return sources, nil
}

// A summary is all that the calls other than Lookup say of a shuffle.
type summary struct {
	Done, Outputs int
	Bytes         int64
	Totals        []int64
	Missing       []int
	Addresses     []string
}

func (m *model) summary(id shuffle.ID) (sum summary, err error) {
	s, err := m.find(id)
	if err != nil {
		return sum, err
	}
	sum.Totals = make([]int64, s.partitions)
	for index, versions := range s.maps {
		if len(versions) == 0 {
			sum.Missing = append(sum.Missing, index)
			continue
		}
		sum.Done++
		for p, size := range versions[0][0].Sizes {
			sum.Totals[p] += size.Bytes()
			sum.Bytes += size.Bytes()
		}
		for _, o := range slices.Concat(versions...) {
			sum.Outputs++
			sum.Addresses = append(sum.Addresses, o.Location.Addr)
		}
	}
	slices.Sort(sum.Addresses)
	sum.Addresses = slices.Compact(sum.Addresses)
	return sum, nil
}

func TestAgainstModel(t *testing.T) {
	onEachTransport(t, func(t *testing.T, remote bool) {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				options, steps := tracker.Options{}, 1500
				if seed%4 == 0 {
					options.Dir, steps = t.TempDir(), 400
				}
				w := walk{
					t: t, rig: newRig(t, remote, options), rng: rand.New(rand.NewPCG(seed, 0)), epochs: map[int]uint64{},
					model: model{shuffles: map[shuffle.ID]*modelShuffle{}, removed: map[shuffle.ID]bool{}},
				}
				for w.step = 1; w.step <= steps; w.step++ {
					w.next()
				}
				if w.found < steps/20 {
					t.Errorf("only %d lookups found their maps", w.found)
				}
				for _, app := range []string{"a", "b"} {
					must(t, w.rig.client("0").RemoveApp(t.Context(), app))
				}
				if s := w.rig.registry.Stats(); s.Shuffles != 0 || s.Outputs != 0 || s.Bytes != 0 {
					t.Errorf("an empty tracker holds %+v", s)
				}
			})
		}
	})
}

// A walk makes the same random calls to a tracker and to the model.
type walk struct {
	model
	t      *testing.T
	rig    *rig
	rng    *rand.Rand
	epochs map[int]uint64 // by step, where one was seen
	began  []int          // those steps
	found  int
}

func (w *walk) same(what string, got any, err error, want any, wantErr error) {
	w.t.Helper()
	gotMissing, _ := errors.AsType[*shuffle.MissingError](err)
	wantMissing, _ := errors.AsType[*shuffle.MissingError](wantErr)
	if shuffle.KindOf(err) != shuffle.KindOf(wantErr) || !reflect.DeepEqual(gotMissing, wantMissing) || err == nil && !reflect.DeepEqual(got, want) {
		w.t.Fatalf("step %d, %s:\ngot  %+v, %v\nwant %+v, %v", w.step, what, got, err, want, wantErr)
	}
}

func (w *walk) location() shuffle.Location {
	return shuffle.Location{Executor: fmt.Sprint("e", w.rng.IntN(3)), Addr: fmt.Sprintf("h%d:1", w.rng.IntN(3)), Service: w.rng.IntN(4) == 0}
}

func (w *walk) span(n int) shuffle.Range {
	start := w.rng.IntN(n)
	return shuffle.Range{Start: start, End: start + 1 + w.rng.IntN(n-start)}
}

func (w *walk) next() {
	rng, ctx, c := w.rng, w.t.Context(), w.rig.client(fmt.Sprint(w.rng.IntN(2)))
	id := shuffle.ID{App: "ab"[rng.IntN(2):][:1], Shuffle: w.step/500*2 + rng.IntN(2)}
	maps, partitions := []int{2, 35}[id.Shuffle%2], 3
	s, absent := w.find(id)
	app := []string{"", "a", "b"}[rng.IntN(3)]
	switch dice := rng.IntN(200); {
	case dice < 10 || absent != nil && dice < 100:
		want := error(shuffle.ErrExists)
		if w.removed[id] {
			want = shuffle.ErrRemoved
		} else if s == nil {
			want, w.shuffles[id] = nil, &modelShuffle{partitions, make([][][]shuffle.MapStatus, maps), make([]bool, maps), w.started}
		}
		w.same("register", nil, c.Register(ctx, id, maps, partitions), nil, want)
	case dice < 70:
		r := w.span(maps)
		for index := r.Start; index < min(r.End, r.Start+8); index++ {
			w.addOne(c, id, index, partitions)
		}
	case dice < 85:
		output, location := id.Output(rng.IntN(maps), rng.Int64N(3)), w.location()
		if copies := slices.Concat(s.maps[output.Map]...); len(copies) > 0 && dice < 80 {
			output.Attempt, location = copies[0].Attempt, copies[0].Location
		}
		got, err := c.RemoveOutput(ctx, output, location, 0)
		w.same("remove output", got, err, 0 < s.remove(func(o shuffle.MapStatus) bool {
			return o.Map == output.Map && o.Attempt == output.Attempt && o.Location == location
		}), nil)
	case dice < 87:
		executor := w.location().Executor
		got, err := c.RemoveExecutor(ctx, app, executor)
		w.same("remove executor", got, err, w.lose(app, func(l shuffle.Location) bool { return l.Executor == executor && !l.Service }), nil)
	case dice < 88:
		host := w.location().Addr[:2]
		got, err := c.RemoveHost(ctx, app, host)
		w.same("remove host", got, err, w.lose(app, func(l shuffle.Location) bool { return strings.HasPrefix(l.Addr, host) }), nil)
	case dice < 89 && w.step%500 > 300:
		must(w.t, c.RemoveShuffle(ctx, id))
		w.removed[id] = true
		delete(w.shuffles, id)
	case dice < 94 && w.rig.options.Dir != "":
		before := w.rig.registry.Stats()
		w.rig.restart()
		w.started = w.step
		after := w.rig.registry.Stats()
		w.same("bytes held after a restart", after.Bytes, nil, before.Bytes, nil)
	case dice < 120:
		w.summarize(c, id)
	default:
		w.lookupOne(c, id, maps, partitions)
	}
}

func (w *walk) addOne(c *tracker.Client, id shuffle.ID, index, partitions int) {
	attempt, content := w.rng.Int64N(3), w.rng.IntN(3)
	status := statusOf(index*3+content, attempt, "", partitions)
	status.Map, status.Content, status.Location = index, status.Content*shuffle.ContentID(content), w.location()
	began := w.step
	if n := len(w.began); n > 0 && w.rng.IntN(2) == 0 {
		began = w.began[n-1-w.rng.IntN(min(n, 5))]
		status.Epoch = w.epochs[began]
	}
	got, err := c.Add(w.t.Context(), id, status)
	want, wantErr := w.add(id, status, began)
	w.same("add", got, err, want, wantErr)
}

func (w *walk) summarize(c *tracker.Client, id shuffle.ID) {
	ctx := w.t.Context()
	totals, info, err1 := c.Totals(ctx, id)
	missing, err2 := c.Missing(ctx, id)
	addresses, err3 := c.Addresses(ctx, id)
	want, wantErr := w.summary(id)
	for _, err := range []error{err1, err2, err3} {
		w.same("summary", summary{info.Done, info.Outputs, info.Bytes, totals, missing, addresses}, err, want, wantErr)
	}
	if wantErr == nil {
		w.epochs[w.step], w.began = info.Epoch, append(w.began, w.step)
	}
}

func (w *walk) lookupOne(c *tracker.Client, id shuffle.ID, maps, partitions int) {
	// Few distinct queries, so that the cache is hit.
	query := tracker.Query{Shuffle: id, Partitions: w.span(partitions)}
	query.Maps = []*shuffle.Range{nil, {Start: 1, End: 2}, {Start: max(0, maps-5), End: maps}}[w.rng.IntN(3)]
	if w.rng.IntN(3) == 0 {
		query.Pinned = map[int]int64{1: w.rng.Int64N(3), maps - 1: w.rng.Int64N(3)}
	}
	var got []shuffle.Source
	result, err := c.Lookup(w.t.Context(), query)
	if err == nil {
		got = result.Sources
		w.found++
	}
	want, wantErr := w.lookup(query)
	w.same(fmt.Sprintf("lookup %+v", query), got, err, want, wantErr)
	for _, source := range got { // the result is the caller's to spoil
		clear(source.Sizes)
		clear(source.Locations)
	}
}

package plan

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// A storm drives a read with wrong hints, answers in any order, faults, evictions and
// changes of attempt. The model is simply the list of blocks that are owed.
type storm struct {
	*rig
	rng      *rand.Rand
	standbys []shuffle.Source // attempt 1 of every map
	all      []shuffle.Source

	// For a read that follows its maps.
	uncommitted []int               // maps that are to be added, again if they were lost
	gone        map[attemptKey]bool // outputs that no node has any more
	yielded     map[int]bool
}

func (s *storm) randomSource(mapIndex int, attempt int64, partitions int) shuffle.Source {
	lengths := make([]int64, partitions)
	for p := range lengths {
		lengths[p] = pick[int64](s.rng, 0, 0, 1, 500, 500, 9000, 200<<10, piece, piece+1, 3*piece)
	}
	source := s.source(mapIndex, attempt, pick(s.rng, "a", "b", "a b", "c a"), lengths...)
	switch s.rng.IntN(4) {
	case 0:
		source.Sizes = nil
	case 1:
		source.Coarse = true
		for p := range source.Sizes {
			source.Sizes[p] = shuffle.SizeOf(pick[int64](s.rng, 1, 3000, piece-1, piece+1, 5*piece))
		}
	}
	return source
}

// step does one thing that the world might do while the consumer is blocked.
func (s *storm) step() {
	batches, short := s.Schedule(s.now, true)
	s.out = append(s.out, batches...)
	if s.config.Follow.Len() > 0 && s.followStep() {
		return
	}
	if s.TakeLocate() != nil {
		s.Relocate(slices.Concat(s.all, s.standbys), nil, s.now)
		return
	}
	if len(s.out) == 0 {
		at, ok := s.Deadline()
		if short > 0 {
			s.t.Fatalf("%d bytes are lacking, with nothing in flight", short)
		}
		if ok {
			s.now = max(s.now, at)
		}
		return
	}
	i := s.rng.IntN(len(s.out))
	b := s.out[i]
	s.out = slices.Delete(s.out, i, i+1)
	for _, n := range s.rng.Perm(len(b.Spans)) {
		switch roll := s.rng.IntN(30); {
		case b.Broken != nil:
		case s.gone[attemptKey{mapIndex: b.Spans[n].Map, attempt: b.Spans[n].Attempt}]:
			_ = b.Fail(n, shuffle.ErrLost)
		case roll == 0:
			b.Broken, b.Reused = shuffle.ErrUnavailable, s.rng.IntN(2) == 0
		case roll == 1:
			_ = b.Fail(n, shuffle.ErrBusy)
		case roll == 2 && !b.Verify:
			s.serve(b, n)
			b.Reject(n, ErrMismatch)
		default:
			s.serve(b, n)
		}
	}
	s.Return(b, s.now)
	switch m := s.rng.IntN(len(s.all)); s.rng.IntN(12) {
	case 0:
		s.Evict()
	case 1: // the tracker drops attempt 0 of a map, whose nodes still answer
		if s.config.Follow.Len() == 0 && !s.yielded[m] {
			s.all[m].Locations = nil
			s.RequestLocate()
			s.TakeLocate()
			s.Relocate(slices.Concat(s.all, s.standbys), nil, s.now)
			s.all[m].Locations = s.config.Sources[m].Locations
			if s.rng.IntN(2) == 0 {
				s.readAhead()
			}
			s.RequestLocate()
		}
	}
}

// followStep may commit a map, or lose one that the consumer has had nothing of. It reports
// whether it did. A lost map runs again only once the tracker has heard of each of its copies.
func (s *storm) followStep() bool {
	for _, loss := range s.TakeLosses() {
		if current := &s.all[loss.Block.Map]; current.Attempt == loss.Block.Attempt && len(current.Locations) > 0 {
			current.Locations = slices.DeleteFunc(slices.Clone(current.Locations), func(l shuffle.Location) bool { return l == loss.Location })
			if len(current.Locations) == 0 {
				s.uncommitted = append(s.uncommitted, current.Map)
			}
		}
	}
	if s.Stalled() {
		for s.Evict() {
		}
		if s.memory.held > 0 && !s.InFlight() || len(s.uncommitted) == 0 {
			s.t.Fatalf("it waits with %d bytes held, while maps %v are to come", s.memory.held, s.uncommitted)
		}
	}
	m := s.rng.IntN(len(s.all))
	current := s.all[m]
	committed := !slices.Contains(s.uncommitted, m)
	switch roll := s.rng.IntN(12); {
	case roll < 3 && len(s.uncommitted) > 0 && s.AwaitsMaps():
		s.commit(1 + s.rng.IntN(len(s.uncommitted)))
	case roll == 3 && committed && s.AwaitsMaps(): // as after a restart of the tracker
		s.Add([]shuffle.Source{current}, s.now)
	case roll == 4 && committed && !s.yielded[m] && current.Attempt < 3 && !s.hasBytesOf(m):
		s.gone[attemptKey{mapIndex: m, attempt: current.Attempt}] = true
		if s.rng.IntN(2) == 0 { // Another reader has reported it.
			s.all[m].Locations = nil
			s.uncommitted = append(s.uncommitted, m)
		}
	default:
		return false
	}
	return true
}

// hasBytesOf reports whether a part of a map has been fetched. If the consumer got that and
// the rest were lost, the read would rightly fail.
func (s *storm) hasBytesOf(mapIndex int) bool {
	return slices.ContainsFunc(s.batches, func(b *Batch) bool {
		return b.stage == ready && slices.ContainsFunc(b.spans, func(x span) bool { return x.source.Map == mapIndex })
	})
}

func (s *storm) commit(n int) {
	var found []shuffle.Source
	for _, m := range s.uncommitted[:n] {
		if len(s.all[m].Locations) == 0 {
			s.all[m] = s.randomSource(m, s.all[m].Attempt+1, s.config.Partitions.End)
		}
		found = append(found, s.all[m])
	}
	s.uncommitted = s.uncommitted[n:]
	s.Add(found, s.now)
}

func (s *storm) readAhead() {
	batches, _ := s.Schedule(s.now, false)
	s.out = append(s.out, batches...)
}

// await steps until take yields, and reports whether it did before the read's end.
func (s *storm) await(take func(*Piece) bool, p *Piece) bool {
	for steps := 0; !take(p); steps++ {
		if s.Done() {
			return false
		}
		if s.Err() != nil || steps > 10_000 {
			s.t.Fatalf("stuck after %d steps: %v", steps, s.Err())
		}
		s.step()
	}
	return true
}

func TestEveryBlockComesOnceWhateverHappens(t *testing.T) {
	seeds := uint64(3000)
	if testing.Short() {
		seeds = 600
	}
	for seed := range seeds {
		rng := rand.New(rand.NewPCG(seed, 1))
		s := &storm{rig: newRig(t, pick[int64](rng, piece, piece+5000, 3*piece, 48*piece)), rng: rng, gone: map[attemptKey]bool{}, yielded: map[int]bool{}}
		partitions := 1 + rng.IntN(5)
		for m := range 1 + rng.IntN(12) {
			s.all = append(s.all, s.randomSource(m, 0, partitions))
			s.standbys = append(s.standbys, s.randomSource(m, 1, partitions))
		}
		config := Config{
			InOrder: rng.IntN(2) == 0, Seed: seed, CanLocate: true, BatchBytes: pick(rng, 1000, 256<<10), BatchBlocks: pick(rng, 1, 3, 1024),
			Retry: RetryPolicy{Retries: 1000, Wait: time.Second, Redials: 2, BusyTimeout: time.Hour},
		}
		config.Spread = rng.IntN(2) == 0
		if seed%2 == 0 {
			s.start(config, slices.Clone(s.all)...)
		} else {
			s.standbys, s.uncommitted = nil, rng.Perm(len(s.all))
			s.follow(config, len(s.all), partitions)
		}

		var got []shuffle.BlockID
		var p Piece
		for ; s.await(s.NextBlock, &p); s.LeaveBlock() {
			got = append(got, config.Shuffle.Output(p.Source.Map, p.Source.Attempt).Block(p.Partition))
			s.yielded[p.Source.Map] = true
			s.checkPieces(seed, p)
		}
		var want []shuffle.BlockID
		for m := range s.all {
			attempt := s.Attempts()[m]
			for partition, length := range s.lengths[attemptKey{mapIndex: m, attempt: attempt}] {
				if length > 0 {
					want = append(want, config.Shuffle.Output(m, attempt).Block(partition))
				}
			}
		}
		if !config.InOrder {
			slices.SortFunc(got, func(a, b shuffle.BlockID) int { return (a.Map-b.Map)*partitions + a.Partition - b.Partition })
		}
		s.Close()
		if !slices.Equal(got, want) || s.memory.held != 0 {
			t.Fatalf("seed %d: %d bytes are held; got %v; want %v", seed, s.memory.held, got, want)
		}
	}
}

// checkPieces reads some or all of the block that begins with p.
func (s *storm) checkPieces(seed uint64, p Piece) {
	source, partition := p.Source, p.Partition
	length := s.lengths[attemptKey{mapIndex: source.Map, attempt: source.Attempt}][partition]
	for n := 0; ; {
		if p.Length != length || int64(len(p.Data)) != min(length-int64(n)*piece, piece) || p.Data[0] != mark(source.Map, source.Attempt, partition, n) {
			s.t.Fatalf("seed %d: piece %d of map %d, partition %d is wrong", seed, n, source.Map, partition)
		}
		switch {
		case length > piece && s.rng.IntN(8) == 0:
			s.Rewind()
		case int64(n+1)*piece >= length || s.rng.IntN(8) == 0:
			return
		default:
			s.LeavePiece()
			n++
		}
		if !s.await(s.NextPiece, &p) {
			s.t.Fatalf("seed %d: the read ended within a block", seed)
		}
	}
}

package plan

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A source is the attempt of one map that a read takes its blocks from.
type source struct {
	*shuffle.Source
	rank      int               // its place in the order of reading
	content   shuffle.ContentID // as given or, if that was zero, as first answered
	yielded   bool              // the consumer has had some of it, so the attempt is fixed
	replaced  bool              // by another attempt; what is left of this one is dropped
	vacant    bool              // it is replaced, and its map has yet to run again
	preferred uint8             // the copy that is tried first, unless one is local

	// knownAt is how many lookups had been started when the read last heard of the map
	// from Add. Their answers may be older than that.
	knownAt int
	later   *shuffle.Source // what Add has brought of the map since, if anything

	withdrawn copySet          // copies that the tracker no longer lists
	lost      copySet          // copies that were reported lost
	standbys  []shuffle.Source // other attempts that could take its place
}

// A copySet has a bit for each of a source's Locations, which are only ever added to.
type copySet uint64

const (
	maxCopies = 63
	// localCopy stands for the local disk, as a way to the copy at the local address.
	localCopy = maxCopies
)

func (s copySet) has(i int) bool     { return s&(1<<i) != 0 }
func (s copySet) with(i int) copySet { return s | 1<<i }

// copyAt returns the index of the copy at an address, or -1.
func (s *source) copyAt(addr string) int {
	return slices.IndexFunc(s.Locations, func(l shuffle.Location) bool { return l.Addr == addr })
}

// allCopiesGone reports whether each copy was reported lost, or dropped by the tracker.
func (s *source) allCopiesGone() bool { return s.lost|s.withdrawn == 1<<len(s.Locations)-1 }

func (s *source) preferredAddr() string { return s.Locations[s.preferred].Addr }

// A sourceList is the memory for the sources of one read. It is pooled, since a read of
// small blocks would otherwise spend a tenth of its time on collecting it as garbage.
type sourceList struct {
	all     []source
	ordered []*source
}

var sourceLists = sync.Pool{New: func() any { return new(sourceList) }}

func (l *sourceList) free() {
	clear(l.all)
	clear(l.ordered)
	sourceLists.Put(l)
}

// Validate reports whether sources can be read together.
func Validate(id shuffle.ID, partitions shuffle.Range, sources []shuffle.Source) error {
	return new(sourceList).fill(id, partitions, sources)
}

// fill checks the sources of a read, and lists them by map.
func (l *sourceList) fill(id shuffle.ID, partitions shuffle.Range, given []shuffle.Source) error {
	if err := cmp.Or(id.Validate(), partitions.Validate(shuffle.MaxPartitions)); err != nil {
		return err
	}
	l.all = slices.Grow(l.all[:0], len(given))[:len(given)]
	l.ordered = slices.Grow(l.ordered[:0], len(given))[:len(given)]
	sorted := true
	for i := range given {
		if err := validateSource(id, partitions, &given[i]); err != nil {
			return err
		}
		l.all[i].Source, l.all[i].content = &given[i], given[i].Content
		l.ordered[i] = &l.all[i]
		sorted = sorted && (i == 0 || given[i-1].Map < given[i].Map)
	}
	if sorted {
		return nil
	}
	slices.SortFunc(l.ordered, func(a, b *source) int { return a.Map - b.Map })
	for i := 1; i < len(l.ordered); i++ {
		if l.ordered[i].Map == l.ordered[i-1].Map {
			return shuffle.ErrInvalid.Errorf("map %d is listed twice, and would be read twice", l.ordered[i].Map)
		}
	}
	return nil
}

func validateSource(id shuffle.ID, partitions shuffle.Range, s *shuffle.Source) error {
	switch {
	case s.Map < 0 || s.Map >= shuffle.MaxMaps || s.Attempt < 0:
		return id.Output(s.Map, s.Attempt).Validate()
	case s.Sizes != nil && len(s.Sizes) != partitions.Len():
		return shuffle.ErrInvalid.Errorf("map %d has %d sizes for a read of %d partitions", s.Map, len(s.Sizes), partitions.Len())
	case len(s.Locations) == 0 || s.Locations[0].Addr == "":
		return shuffle.ErrInvalid.Errorf("map %d has no address", s.Map)
	case len(s.Locations) > shuffle.MaxCopies:
		return shuffle.ErrLimit.Errorf("map %d has %d locations; the limit is %d", s.Map, len(s.Locations), shuffle.MaxCopies)
	}
	return nil
}

// interleave reorders sources so that the addresses take turns, with about a batch
// each, in a random order. Reducers that start together then do not all begin at
// the same node.
func interleave(sources []*source, batchBytes int64, seed uint64) {
	oneAddress := !slices.ContainsFunc(sources, func(s *source) bool { return s.preferredAddr() != sources[0].preferredAddr() })
	if oneAddress || fitIn(sources, batchBytes) { // So little is asked for all at once, in any order.
		return
	}
	var groups [][]*source
	groupOf := map[string]int{}
	for _, s := range sources {
		i, ok := groupOf[s.preferredAddr()]
		if !ok {
			i = len(groups)
			groupOf[s.preferredAddr()] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], s)
	}
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	for placed := 0; len(groups) > 0; {
		for i := range groups {
			for bytes := int64(0); bytes < batchBytes && len(groups[i]) > 0; placed++ {
				sources[placed], groups[i] = groups[i][0], groups[i][1:]
				bytes += sources[placed].hintedBytes()
			}
		}
		groups = slices.DeleteFunc(groups, func(g []*source) bool { return len(g) == 0 })
	}
}

func fitIn(sources []*source, bytes int64) bool {
	for i := 0; i < len(sources) && bytes >= 0; i++ {
		bytes -= sources[i].hintedBytes()
	}
	return bytes >= 0
}

func (s *source) hintedBytes() (total int64) {
	if s.Sizes == nil {
		return firstGuess
	}
	for _, size := range s.Sizes {
		total += size.Bytes()
	}
	return total
}

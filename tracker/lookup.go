package tracker

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Query says what to look up.
type Query struct {
	Shuffle    shuffle.ID
	Partitions shuffle.Range
	Maps       *shuffle.Range // nil for all; an empty range is an error
	// Pinned names, for some maps, the attempt to read in place of the current
	// one. If the tracker does not have that attempt, the map is missing.
	Pinned map[int]int64
}

// A Result is one snapshot of where the blocks of a [Query] are. It belongs to
// the caller, but its sources may share their Locations with each other.
type Result struct {
	Epoch   uint64           // of the tracker, at the snapshot
	Sources []shuffle.Source // one for each map, in order
	// Coarse is set if the sizes come from a summary. Size 0 still means empty,
	// and no block is larger than its size says, but it may be far smaller.
	Coarse bool
}

// ByAddress groups the sources by the address of their preferred location.
func (r *Result) ByAddress() map[string][]shuffle.Source {
	groups := map[string][]shuffle.Source{}
	for _, source := range r.Sources {
		addr := source.Locations[0].Addr
		groups[addr] = append(groups[addr], source)
	}
	return groups
}

type lookupKey struct {
	cacheKey
	changes uint64
}

// An answer is all the pages of a lookup. Callers share it, so it never changes.
type answer struct {
	epoch  uint64
	coarse bool
	maps   int
	tables []*wire.TrackerTable
	sizes  []shuffle.Size
}

// Lookup returns where the blocks of a query are. If any of its maps has no
// output it fails with a [*shuffle.MissingError] that lists them all.
//
// It always asks the tracker, which sends only what the client's cache lacks or
// has out of date. Concurrent lookups of the same query share one request.
func (c *Client) Lookup(ctx context.Context, query Query) (*Result, error) {
	request, err := query.request()
	if err != nil {
		return nil, err
	}
	key := lookupKey{cacheKey{id: query.Shuffle, maps: request.Maps, partitions: query.Partitions}, c.changes.Load()}
	if len(request.Pins) > 0 {
		key.pins = string((&wire.TrackerLookup{Pins: request.Pins}).Append(nil))
	}
	fetch := func(ctx context.Context) (*answer, error) { return c.fetch(ctx, key.cacheKey, request) }
	a, joined, err := c.lookups.do(ctx, key, fetch)
	// A shared request may have been answered just before the output, of which
	// this caller already knew, arrived. The next began after this call did.
	if joined && (errors.Is(err, shuffle.ErrLost) || errors.Is(err, shuffle.ErrNotRegistered)) {
		a, _, err = c.lookups.do(ctx, key, fetch)
	}
	if missing, ok := errors.AsType[*shuffle.MissingError](err); ok {
		return nil, &shuffle.MissingError{Shuffle: missing.Shuffle, Maps: slices.Clone(missing.Maps), Lost: missing.Lost}
	}
	if err != nil {
		return nil, err
	}
	return a.result(&request), nil
}

func (q Query) request() (wire.TrackerLookup, error) {
	request := wire.TrackerLookup{Shuffle: q.Shuffle, Partitions: q.Partitions}
	if q.Maps != nil {
		request.Maps = *q.Maps
	}
	switch err := q.Shuffle.Validate(); {
	case err != nil:
		return request, err
	case q.Partitions.Validate(shuffle.MaxPartitions) != nil:
		return request, shuffle.ErrInvalid.Errorf("partitions %v are none, or out of range", q.Partitions)
	case q.Maps != nil && q.Maps.Validate(shuffle.MaxMaps) != nil:
		return request, shuffle.ErrInvalid.Errorf("maps %v are none, or out of range", *q.Maps)
	case len(q.Pinned) > wire.TrackerMaxPins:
		return request, shuffle.ErrLimit.Errorf("%d maps are pinned; the limit is %d", len(q.Pinned), wire.TrackerMaxPins)
	}
	for index, attempt := range q.Pinned {
		if err := q.Shuffle.Output(index, attempt).Validate(); err != nil {
			return request, err
		}
		request.Pins = append(request.Pins, wire.TrackerPin{Map: index, Attempt: attempt})
	}
	slices.SortFunc(request.Pins, func(a, b wire.TrackerPin) int { return cmp.Compare(a.Map, b.Map) })
	return request, nil
}

// maxRestarts is how often a lookup starts again because its maps changed
// between two pages.
const maxRestarts = 16

// fetch gets the pages of a lookup, all under one stamp.
func (c *Client) fetch(ctx context.Context, key cacheKey, request wire.TrackerLookup) (*answer, error) {
	var a answer
	if half := c.cache.get(key.tables()); half != nil {
		request.Stamp, request.HaveTable, a.tables = half.stamp, true, half.tables
	}
	if half := c.cache.get(key); half != nil && (!request.HaveTable || half.stamp == request.Stamp) {
		request.Stamp, request.HaveSizes, a.sizes = half.stamp, true, half.sizes
	}
	for restarts := 0; ; {
		var page wire.TrackerLookupReply
		err := c.call(ctx, wire.KindTrackerLookup, &request, &page)
		if err = cmp.Or(err, missingError(key.id, page.Missing)); err != nil {
			return nil, err
		}
		if page.Stamp != request.Stamp {
			if restarts++; restarts > maxRestarts {
				return nil, shuffle.ErrBusy.Errorf("shuffle %v changed during each of %d tries at a lookup of several pages", key.id, maxRestarts)
			}
			a, request.Stamp, request.Skip, request.HaveTable, request.HaveSizes = answer{}, page.Stamp, 0, false, false
		}
		if err := a.add(&request, &page); err != nil {
			return nil, err
		}
		if request.Skip += page.Count; request.Skip == page.Total {
			break
		}
	}
	if !c.cache.worthKeeping(a.maps, len(a.sizes)) {
		return &a, nil
	}
	if !request.HaveSizes {
		c.cache.put(&cached{key: key, stamp: request.Stamp, sizes: a.sizes})
	}
	if !request.HaveTable {
		c.cache.put(&cached{key: key.tables(), stamp: request.Stamp, tables: a.tables})
	}
	return &a, nil
}

// add takes in the page that answered request, if it is what was asked for.
func (a *answer) add(request *wire.TrackerLookup, page *wire.TrackerLookupReply) error {
	width, left := int64(request.Partitions.Len()), page.Total-request.Skip
	blocks := int64(page.Total) * width
	switch {
	case request.Maps.Len() > 0 && page.Total != request.Maps.Len(), request.Skip > 0 && page.Total != a.maps, blocks > wire.TrackerMaxBlocks:
		return errBadReply("it covers other maps than the lookup")
	case page.Count > left, page.Count == 0 && left > 0:
		return errBadReply("a page is empty or too long")
	case !request.HaveTable && page.Table == nil, !request.HaveSizes && int64(len(page.Sizes)) != int64(page.Count)*width:
		return errBadReply("a page lacks locations or sizes")
	case request.HaveTable && a.located() != page.Total, request.HaveSizes && int64(len(a.sizes)) != blocks:
		return errBadReply("it confirms a cached answer of another length")
	}
	a.epoch, a.coarse, a.maps = page.Epoch, page.Coarse, page.Total
	if !request.HaveTable {
		a.tables = append(a.tables, page.Table)
	}
	if !request.HaveSizes {
		a.sizes = append(slices.Grow(a.sizes, int(blocks)-len(a.sizes)), page.Sizes...)
	}
	return nil
}

func (a *answer) located() (maps int) {
	for _, table := range a.tables {
		maps += len(table.Copies)
	}
	return maps
}

// result lays the answer out in memory of the caller's own, so that nothing the
// caller does can reach the cache. It allocates for each page, not for each map.
func (a *answer) result(query *wire.TrackerLookup) *Result {
	result := &Result{Epoch: a.epoch, Coarse: a.coarse, Sources: make([]shuffle.Source, a.maps)}
	sources, sizes, width := result.Sources, slices.Clone(a.sizes), query.Partitions.Len()
	for _, table := range a.tables {
		n := len(table.Copies)
		layOut(sources[:n], table, sizes[:n*width], a.coarse)
		sources, sizes = sources[n:], sizes[n*width:]
	}
	for i := range result.Sources {
		result.Sources[i].Map = query.Maps.Start + i
	}
	return result
}

// layOut fills in one source for each map of a table, all but its number. The
// sources keep parts of sizes, and nothing of the table.
func layOut(sources []shuffle.Source, table *wire.TrackerTable, sizes []shuffle.Size, coarse bool) {
	locations, places, width := slices.Clone(table.Locations), table.Places, len(sizes)/max(1, len(sources))
	var several []shuffle.Location // for the maps with more than one copy
	if extra := len(places) - len(table.Copies); extra > 0 {
		several = make([]shuffle.Location, 0, min(2*extra, len(places)))
	}
	for i, copies := range table.Copies {
		s := &sources[i]
		s.Attempt, s.Content, s.Coarse = table.Attempts[i], table.Contents[i], coarse
		s.Sizes, sizes = sizes[:width:width], sizes[width:]
		if copies == 1 {
			s.Locations = locations[places[0]:][:1:1]
		} else {
			for _, place := range places[:copies] {
				several = append(several, locations[place])
			}
			s.Locations = slices.Clip(several[len(several)-int(copies):])
		}
		places = places[copies:]
	}
}

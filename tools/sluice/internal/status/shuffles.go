package status

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

const (
	shownShuffles = 20
	keptPictures  = 256
	// drawBudget is how many partitions one request may summarise. Shuffles beyond
	// it keep their last picture, and come first in the next.
	drawBudget = shuffle.MaxPartitions
	// drawTimeout bounds the wait for sizes, which the tracker holds back until they
	// are on its disk.
	drawTimeout = 500 * time.Millisecond
	turnTimeout = 3 * time.Second
)

// shuffles serves the page's list of a tracker's shuffles.
type shuffles struct {
	registry *tracker.Registry
	client   *tracker.Client

	turn     chan struct{} // one request works at a time, and owns what follows
	all      []tracker.Info
	listed   time.Time
	pictures map[shuffle.ID]drawn
}

type drawn struct {
	of      tracker.Info
	at      time.Time
	picture *picture
}

func newShuffles(registry *tracker.Registry) *shuffles {
	return &shuffles{registry: registry, client: registry.Client(), turn: make(chan struct{}, 1), pictures: map[shuffle.ID]drawn{}}
}

type shuffleList struct {
	Shown   []shuffleRow `json:"shown"`
	Matches int          `json:"matches"`
	Total   int          `json:"total"`
}

type shuffleRow struct {
	App        string   `json:"app"`
	Shuffle    int      `json:"shuffle"`
	Maps       int      `json:"maps"`
	Done       int      `json:"done"`
	Partitions int      `json:"partitions"`
	Bytes      int64    `json:"bytes"`
	Coarse     bool     `json:"coarse"`
	Age        float64  `json:"age"` // in seconds
	Picture    *picture `json:"picture,omitempty"`
}

func newest(a, b tracker.Info) int {
	return cmp.Or(b.Registered.Compare(a.Registered), cmp.Compare(a.ID.App, b.ID.App), cmp.Compare(b.ID.Shuffle, a.ID.Shuffle))
}

func orderBy(name string) func(a, b tracker.Info) int {
	switch name {
	case "", "newest":
		return newest
	case "largest":
		return func(a, b tracker.Info) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), newest(a, b)) }
	case "unfinished":
		return func(a, b tracker.Info) int { return cmp.Or(min(b.Maps-b.Done, 1)-min(a.Maps-a.Done, 1), newest(a, b)) }
	}
	return nil
}

func (s *shuffles) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	order := orderBy(query.Get("order"))
	if order == nil {
		http.Error(w, "order must be newest, largest or unfinished", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), turnTimeout)
	defer cancel()
	list, err := s.list(ctx, query.Get("match"), order)
	if err != nil {
		http.Error(w, "cannot list the shuffles: "+err.Error(), http.StatusServiceUnavailable)
		return
	}
	writeJSON(w, list)
}

// list returns the first shuffles whose APP/SHUFFLE holds match, in any case.
func (s *shuffles) list(ctx context.Context, match string, order func(a, b tracker.Info) int) (shuffleList, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return shuffleList{}, ctx.Err()
	}
	if time.Since(s.listed) >= sampleEvery { // so that many viewers cost the tracker what one does
		all, err := s.client.Shuffles(ctx, "")
		if err != nil {
			return shuffleList{}, err
		}
		s.all, s.listed = all, time.Now()
	}

	list, match := shuffleList{Shown: []shuffleRow{}, Total: len(s.all)}, strings.ToLower(match)
	var first []tracker.Info
	for _, info := range s.all {
		if match == "" || strings.Contains(strings.ToLower(info.ID.String()), match) {
			list.Matches++
			at, _ := slices.BinarySearchFunc(first, info, order)
			first = slices.Insert(first, at, info)
			first = first[:min(len(first), shownShuffles)]
		}
	}
	s.draw(ctx, first)
	for _, info := range first {
		row := shuffleRow{
			App: info.ID.App, Shuffle: info.ID.Shuffle, Maps: info.Maps, Done: info.Done, Partitions: info.Partitions,
			Bytes: info.Bytes, Coarse: info.Coarse, Age: time.Since(info.Registered).Seconds(),
		}
		// An id that was removed and registered again must not show its old picture.
		if d := s.pictures[info.ID]; d.of.Registered.Equal(info.Registered) && d.of.Partitions == info.Partitions {
			row.Picture = d.picture
		}
		list.Shown = append(list.Shown, row)
	}
	return list, nil
}

// draw renews the pictures of the shuffles that have changed, oldest first.
func (s *shuffles) draw(ctx context.Context, infos []tracker.Info) {
	if s.registry.Stats().DiskError != nil {
		return // each call would fail, and count among the tracker's errors
	}
	ctx, cancel := context.WithTimeout(ctx, drawTimeout)
	defer cancel()
	if len(s.pictures) > keptPictures-shownShuffles {
		clear(s.pictures)
	}
	budget := drawBudget
	for _, info := range slices.SortedStableFunc(slices.Values(infos), func(a, b tracker.Info) int {
		return s.pictures[a.ID].at.Compare(s.pictures[b.ID].at)
	}) {
		if s.pictures[info.ID].of == info || info.Partitions > budget {
			continue
		}
		budget -= info.Partitions
		if totals, _, err := s.client.Totals(ctx, info.ID); err == nil {
			s.pictures[info.ID] = drawn{info, time.Now(), pictureOf(totals)}
		}
	}
}

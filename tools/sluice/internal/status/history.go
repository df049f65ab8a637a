package status

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/tracker"
)

const (
	sampleEvery = time.Second
	keptPoints  = 300 // on the charts
	rateSamples = 5   // that a current rate spans
	shownUsers  = 8   // apps, and clients
)

// A reading is the parts' counters at one moment.
type reading struct {
	at      time.Time
	engine  engine.Stats
	tracker tracker.Stats
}

func (s *Site) read() reading {
	r := reading{at: time.Now(), engine: s.options.Engine.Stats()}
	if s.options.Registry != nil {
		r.tracker = s.options.Registry.Stats()
	}
	return r
}

func (s *Site) sample(ctx context.Context) {
	tick := time.NewTicker(sampleEvery)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			s.history.add(s.read())
		case <-ctx.Done():
			return
		}
	}
}

// A history is kept by the server, so that a page opens on the minutes that made
// someone look.
type history struct {
	mu     sync.Mutex
	recent []reading // oldest first
	points []point
}

func (h *history) add(r reading) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.recent) > 0 {
		h.points = appendKeeping(h.points, between(h.recent[len(h.recent)-1], r), keptPoints)
	}
	h.recent = appendKeeping(h.recent, r, rateSamples+1)
}

func appendKeeping[T any](list []T, item T, most int) []T {
	return append(slices.Delete(list, 0, max(len(list)+1-most, 0)), item)
}

// view returns the charts' points, and the two readings that current rates span.
func (h *history) view() (points []point, from, to reading) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return append([]point{}, h.points...), h.recent[0], h.recent[len(h.recent)-1]
}

// A point describes the time between two readings. Counts are per second.
type point struct {
	At       int64   `json:"at"` // in Unix milliseconds
	Bytes    float64 `json:"bytes"`
	ZeroCopy float64 `json:"zeroCopy"`
	Blocks   float64 `json:"blocks"`
	Median   float64 `json:"median,omitempty"` // of the latency, in seconds, if there were answers
	P99      float64 `json:"p99,omitempty"`
	Lookups  float64 `json:"lookups"`
	Adds     float64 `json:"adds"`
}

func between(from, to reading) point {
	span, a, b := to.at.Sub(from.at), from.engine.Sent, to.engine.Sent
	calls := func(name string) float64 { return rate(int64(to.tracker.Calls[name]-from.tracker.Calls[name]), span) }
	latency := answersBetween(from.engine, to.engine)
	return point{
		At:       to.at.UnixMilli(),
		Bytes:    rate(b.Total().Bytes-a.Total().Bytes, span),
		ZeroCopy: rate(b.ZeroCopy().Bytes-a.ZeroCopy().Bytes, span),
		Blocks:   rate(b.Total().Blocks-a.Total().Blocks, span),
		Median:   quantile(latency, 0.5),
		P99:      quantile(latency, 0.99),
		Lookups:  calls("lookup"),
		Adds:     calls("add"),
	}
}

func rate(n int64, span time.Duration) float64 {
	if span <= 0 {
		return 0
	}
	return math.Round(float64(n)/span.Seconds()*10) / 10
}

// answersBetween sums the protocols, which have the same bounds.
func answersBetween(from, to engine.Stats) (h engine.Histogram) {
	for p, protocol := range to.Protocols {
		if p == 0 {
			h.Bounds, h.Counts = protocol.Latency.Bounds, make([]int64, len(protocol.Latency.Counts))
		}
		for i, n := range protocol.Latency.Counts {
			h.Counts[i] += n - from.Protocols[p].Latency.Counts[i]
		}
	}
	return h
}

// quantile interpolates within a bucket, as Prometheus does. It returns seconds,
// and 0 for an empty histogram.
func quantile(h engine.Histogram, q float64) float64 {
	var total int64
	for _, n := range h.Counts {
		total += n
	}
	if total == 0 {
		return 0
	}
	rank, low := q*float64(total), time.Duration(0)
	for i, high := range h.Bounds {
		n := float64(h.Counts[i])
		if rank <= n {
			return (low + time.Duration(float64(high-low)*rank/n)).Seconds()
		}
		rank, low = rank-n, high
	}
	return low.Seconds()
}

// A ranking is the busiest of the apps or clients.
type ranking struct {
	Top  []user `json:"top"`
	More int    `json:"more"`
}

type user struct {
	Name      string  `json:"name"`
	Rate      float64 `json:"rate"` // bytes per second
	BlockRate float64 `json:"blockRate"`
	Bytes     int64   `json:"bytes"`
}

// busiest ranks by current rate, and the idle by their totals.
func busiest(from, to []engine.Use, span time.Duration) ranking {
	before := make(map[string]engine.Traffic, len(from))
	for _, use := range from {
		before[use.Name] = use.Traffic
	}
	users := make([]user, len(to))
	for i, use := range to {
		was := before[use.Name]
		if was.Bytes > use.Bytes || was.Blocks > use.Blocks { // the engine forgot it, and began again
			was = engine.Traffic{}
		}
		users[i] = user{use.Name, rate(use.Bytes-was.Bytes, span), rate(use.Blocks-was.Blocks, span), use.Bytes}
	}
	slices.SortFunc(users, func(a, b user) int {
		return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
	})
	shown := min(len(users), shownUsers)
	return ranking{users[:shown], len(users) - shown}
}

package report

import (
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
)

// A Goal is a target for one peer in one case. With neither bound it is only shown.
type Goal struct {
	Case, Peer string
	Metric     Metric
	// Against makes the figure a ratio to the best of these peers, round by round.
	Against         []string
	AtLeast, AtMost float64
}

// An outcome is a goal, measured.
type outcome struct {
	Goal
	ours, theirs *Series
	absent       []string  // of Against
	values       []float64 // by round
	figure       float64
}

// outcomes returns the goals of a section that the results can answer.
func (r *Results) outcomes(s Section) (all []outcome) {
	for _, g := range s.Goals {
		if c := r.find(s.Row, g.Case); c != nil {
			if o, ok := g.measure(c); ok {
				all = append(all, o)
			}
		}
	}
	return all
}

func (g Goal) measure(c *Case) (o outcome, ok bool) {
	o = outcome{Goal: g, ours: c.series(g.Peer)}
	for _, name := range g.Against {
		if rival := c.series(name); rival == nil {
			o.absent = append(o.absent, name)
		} else if o.theirs == nil || g.Metric.prefers(rival, o.theirs) {
			o.theirs = rival
		}
	}
	if o.ours == nil || len(g.Against) > 0 && o.theirs == nil {
		return o, false
	}
	o.values = o.ours.values(g.Metric)
	if o.theirs != nil {
		for round, v := range o.theirs.values(g.Metric) {
			o.values[round] /= v
		}
	}
	if o.figure = load.Median(o.values); g.Metric == Memory {
		o.figure = slices.Max(o.values) // a limit must hold in every round
	}
	return o, true
}

func (m Metric) prefers(a, b *Series) bool {
	more := load.Median(a.values(m)) > load.Median(b.values(m))
	return more == (m == Rate || m == Megabytes || m == LinkShare || m == DiskShare || m == ReadSize)
}

// ratios are the metrics that have no unit.
var ratios = []Metric{Slowdown, SmallSlowdown, HeapGrowth, GoroutineGrowth, DescriptorGrowth}

func (o outcome) unit() string {
	if o.theirs != nil || slices.Contains(ratios, o.Metric) {
		return "×"
	}
	return ""
}

// verdict returns the target in words, and whether it was met.
func (o outcome) verdict() (target, result string) {
	var met bool
	switch {
	case o.AtLeast > 0:
		target, met = "≥ "+exact(o.AtLeast)+o.unit(), o.figure >= o.AtLeast
	case o.AtMost > 0:
		target, met = "≤ "+exact(o.AtMost)+o.unit(), o.figure <= o.AtMost
	default:
		return "none", ""
	}
	if !o.ours.has(o.Metric) {
		return target, "**" + notMeasured + "**"
	}
	if met {
		return target, "met"
	}
	return target, "**missed**"
}

//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

// How often each setting is tried in each stage of tuning.
const (
	briefTries = 4
	longTries  = 2 // where a try moves hundreds of megabytes
)

// fastest tries every setting, and then the best two again. One brief try says more
// of the machine than of the setting, so each stage has several.
func fastest[S comparable](l *lab, settings []S, tries int, speed func(S) (float64, error)) (S, error) {
	settings, scores := slices.Clone(settings), map[S]float64{}
	for l.tune && len(settings) > 1 {
		for _, s := range slices.Repeat(settings, tries) {
			score, err := speed(s)
			if err != nil {
				return s, err
			}
			scores[s] += score
		}
		slices.SortStableFunc(settings, func(a, b S) int { return cmp.Compare(scores[b], scores[a]) })
		settings = settings[:min(len(settings)-1, 2)]
	}
	return settings[0], nil
}

// A trial is a contestant whose turn is one function.
type trial struct {
	setting string
	measure func(context.Context) (report.Sample, error)
	close   func() error // of what lasts from turn to turn; may be nil
}

func (t trial) turn(ctx context.Context) (report.Sample, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*hangTimeout)
	defer cancel()
	runtime.GC() // so that no peer's turn collects another's garbage
	return t.measure(ctx)
}

func (t trial) describe() string { return t.setting }

func (t trial) finish(context.Context) error {
	if t.close == nil {
		return nil
	}
	return t.close()
}

// inScratch gives measure a new directory, and removes it afterwards.
func (l *lab) inScratch(measure func(dir string) (report.Sample, error)) (report.Sample, error) {
	dir, err := os.MkdirTemp(l.root, "scratch-")
	if err != nil {
		return nil, err
	}
	sample, err := measure(dir)
	return sample, errors.Join(err, os.RemoveAll(dir))
}

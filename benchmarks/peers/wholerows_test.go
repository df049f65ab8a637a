//go:build linux

package main

import (
	"context"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/rival"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// shrink returns a case that takes the same paths in a moment.
func shrink(w workload) workload {
	w.shape = dataset.Shape{Maps: min(w.shape.Maps, 9), Partitions: min(w.shape.Partitions, 5), Size: min(w.shape.Size, 200*kib)}
	w.count = min(w.count, 12)
	return w
}

func TestShuffleFollowAndUploadRowsMeasureAllTheirFigures(t *testing.T) {
	l := newTestLab(t)
	testenv.Must(t, l.rows.Set("shuffle,follow,upload"))
	rowNames, _, _ := names()
	testenv.Must(t, l.rows.expand("row", rowNames))
	for _, r := range rows() {
		if !l.rows.selects(r.Row) {
			continue
		}
		r.descriptors = 0
		metrics := slices.Clone(r.Columns)
		for _, g := range r.Goals {
			metrics = append(metrics, g.Metric)
		}
		for _, w := range r.cases {
			t.Run(r.Row+"/"+w.name, func(t *testing.T) {
				w := shrink(w)
				var c report.Case
				testenv.Must(t, l.runCase(t.Context(), &r, w, &c))
				if len(c.Series) != len(r.peers) {
					t.Fatalf("%d of %d peers ran; skipped %v", len(c.Series), len(r.peers), c.Skipped)
				}
				for _, series := range c.Series {
					for _, m := range metrics {
						checkFigure(t, w, series, m)
					}
				}
			})
		}
	}
}

// checkFigure checks what holds on any machine, however busy.
func checkFigure(t *testing.T, w workload, series report.Series, m report.Metric) {
	got, measured := series.Samples[0][m]
	least := math.SmallestNonzeroFloat64
	switch {
	case m == report.Latency && w.delayed:
		least = micros(2 * linkDelay)
	case m == report.MessageRate && w.lockstep:
		least = 0.8 // a reducer hears of each commit by itself
	case m == report.MessageRate:
		least = 0
	case m == report.UploadsAtOnce:
		least = float64(w.count)
	}
	if !measured || got < least || math.IsInf(got, 0) || math.IsNaN(got) {
		t.Errorf("%s: %s is %v; want at least %v", series.Peer, m, got, least)
	}
}

// A wrongMap is a cluster that stores map 2 with the wrong bytes.
type wrongMap struct {
	whole.Cluster
	wrong *dataset.Source
}

func (c wrongMap) Write(ctx context.Context, node, number, m int, source *dataset.Source) error {
	if m == 2 {
		source = c.wrong
	}
	return c.Cluster.Write(ctx, node, number, m, source)
}

func TestAWrongByteFailsAWholeShuffle(t *testing.T) {
	source, wrong := dataset.NewSource(whole.Short), dataset.NewSource(whole.Short)
	wrong.Block(2, 3)[1000]++
	for _, s := range []clusterSetting{{tasks: 1}, {tasks: 1, message: 256 * kib}, {tasks: 2, message: 300}} {
		for _, dir := range []string{"", t.TempDir()} {
			cluster, err := s.start(t.Context(), dir)
			testenv.Must(t, err)
			_, err = whole.NewDriver(t.Context(), wrongMap{cluster, wrong}, source, s.tasks)
			if err == nil || !strings.Contains(err.Error(), "fails its checksum") {
				t.Errorf("%v in %q: got %v", s, dir, err)
			}
			testenv.Must(t, cluster.Close())
		}
	}
}

func TestAWrongByteFailsAnUpload(t *testing.T) {
	l := newTestLab(t)
	for _, name := range uploadSpeedRow().peers {
		t.Run(name, func(t *testing.T) {
			p := peerNamed(name)
			r, err := l.startReceiver(t.Context(), p, dataset.Shape{Maps: 1, Partitions: 4, Size: 100 * kib})
			testenv.Must(t, err)
			defer func() { testenv.Must(t, r.close()) }()
			s := *uploadSettings(p)[0]

			// The comparison after a turn finds what the server stored to be different.
			r.original.bytes[300*kib]++
			if _, err := r.measure(t.Context(), s, 2); err == nil || !strings.Contains(err.Error(), "differs from what was sent") {
				t.Errorf("with another original, got %v", err)
			}
			if name == splicePeer {
				return
			}
			// The others' servers do the work of checking what they are sent.
			testenv.Must(t, os.WriteFile(r.original.path, r.original.bytes, 0o644))
			if _, err := r.measure(t.Context(), s, 2); err == nil || !strings.Contains(err.Error(), "checksum") {
				t.Errorf("with a damaged file, got %v", err)
			}
		})
	}
}

func TestGRPCRemovesWhatItWrote(t *testing.T) {
	dir := t.TempDir()
	cluster, err := rival.StartCluster(dir, 256*kib)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, cluster.Close()) }()
	_, err = whole.NewDriver(t.Context(), cluster, dataset.NewSource(whole.Short), 1)
	testenv.Must(t, err)
	if left, err := bytesUnder(dir); err != nil || left != 0 {
		t.Errorf("%d bytes are left (%v)", left, err)
	}
}

//go:build linux

package main

import (
	"testing"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// An application takes long to start, so each row runs with one of its peers.
func TestPluginRowsMeasureAllTheirFigures(t *testing.T) {
	sparktest.Require(t)
	l := newTestLab(t)
	for peer, r := range map[string]row{remotePlugin: pluginRow(), localPlugin: coldPluginRow()} {
		t.Run(r.Row, func(t *testing.T) {
			if reason := l.lacks(&r, peerNamed(peer)); reason != "" {
				t.Skip(reason)
			}
			defer l.endRow()
			r.peers = []string{peer}
			var c report.Case
			testenv.Must(t, l.runCase(t.Context(), &r, workload{shape: dataset.Shape{Maps: 20, Partitions: 20}, rows: 100_000}, &c))
			sample := c.Series[0].Samples[0]
			for _, m := range r.Columns {
				// The blocks may all arrive before they are needed.
				if value, measured := sample[m]; !measured || value <= 0 && m != report.FetchWait {
					t.Errorf("%s is %v", m, value)
				}
			}
		})
	}
}

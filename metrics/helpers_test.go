package metrics

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = testenv.Must

func startNode(t *testing.T, options sluice.Options) *sluice.Node {
	t.Helper()
	node, err := sluice.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	return node
}

// write commits a shuffle of one map, with blocks of these sizes.
func write(t *testing.T, node *sluice.Node, id sluice.ID, sizes ...int) {
	t.Helper()
	must(t, node.Register(t.Context(), id, 1, len(sizes)))
	w, err := node.Create(t.Context(), id.Output(0, 0), sluice.WriteOptions{})
	must(t, err)
	for p, size := range sizes {
		must(t, w.Append(p, make([]byte, size)))
	}
	_, err = w.Commit(t.Context())
	must(t, err)
}

func fetch(t *testing.T, reader *sluice.Node, id sluice.ID, partition int) error {
	read, err := reader.Read(t.Context(), id, sluice.Partition(partition), sluice.ReadOptions{})
	if err != nil {
		return err
	}
	for block, err := range read.All(t.Context()) {
		if err == nil {
			_, err = block.WriteTo(io.Discard)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func registryOf(collectors ...prometheus.Collector) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	return registry
}

// series maps "name{label=value}{label=value}" to a value, or a histogram's count.
type series map[string]float64

type fataler interface{ Fatal(...any) }

func scrape(t fataler, registry prometheus.Gatherer) series {
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	all := series{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(family.GetName(), "sluice_")
			for _, pair := range m.GetLabel() {
				key += fmt.Sprintf("{%s=%s}", pair.GetName(), pair.GetValue())
			}
			all[key] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return all
}

// sum adds the series whose keys hold every part, and counts them.
func (s series) sum(parts ...string) (sum float64, n int) {
next:
	for key, value := range s {
		for _, part := range parts {
			if !strings.Contains(key, part) {
				continue next
			}
		}
		sum, n = sum+value, n+1
	}
	return sum, n
}

func (s series) want(t *testing.T, want series) {
	t.Helper()
	for parts, value := range want {
		if got, n := s.sum(strings.Fields(parts)...); got != value || n == 0 {
			t.Errorf("%s: %v in %d series, want %v", parts, got, n, value)
		}
	}
}

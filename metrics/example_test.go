package metrics_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/metrics"
)

func Example() {
	ctx := context.Background()
	node, err := sluice.Start(ctx, sluice.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	registry := prometheus.NewRegistry() // serve it with promhttp.HandlerFor
	registry.MustRegister(metrics.NewNodeCollector(node, metrics.Options{}))

	if err := node.Register(ctx, sluice.ID{App: "demo"}, 10, 10); err != nil {
		log.Fatal(err)
	}
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "sluice_tracker_shuffles" {
			fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: sluice_tracker_shuffles 1
}

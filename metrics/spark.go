package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-shuffle/sluice/engine/spark"
)

// NewSparkAppsCollector collects the sluice_spark_* metrics of the applications that use
// the plug-in. Their uploads and reads are among the engine's.
func NewSparkAppsCollector(apps *spark.Apps, options Options) prometheus.Collector {
	c := newCollector("spark", options, apps.Stats)
	c.single("leases", "Attempts of Spark apps that have a lease.", func(s spark.AppsStats) int64 { return s.Leases })
	c.single("secrets", "Those of them that have handed over a secret.", func(s spark.AppsStats) int64 { return s.Secrets })
	c.family("ended_apps_total", "Attempts that were ended, by their driver or by the lapse of their lease.", []string{"by"},
		func(s spark.AppsStats, emit emit) {
			emit(float64(s.Ended), "driver")
			emit(float64(s.Lapsed), "lease")
		})
	return c
}

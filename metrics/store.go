package metrics

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// NewStoreCollector collects the sluice_store_* metrics: the space and health of
// each of a store's directories.
func NewStoreCollector(store *blockstore.Store, options Options) prometheus.Collector {
	return newStoreCollector(store.Disks, options)
}

func newStoreCollector(disks func() []blockstore.DiskStatus, options Options) prometheus.Collector {
	c := newCollector("store", options, disks)
	perDisk := func(name, help string, read func(blockstore.DiskStatus) float64) {
		c.family(name, help, []string{"disk"}, func(disks []blockstore.DiskStatus, emit emit) {
			for _, d := range disks {
				emit(read(d), label(d.Dir))
			}
		})
	}
	perDisk("disk_free_bytes", "Free space in the directory's file system.", func(d blockstore.DiskStatus) float64 { return float64(d.Free) })
	perDisk("disk_size_bytes", "Size of the directory's file system, or 0 if unknown.", func(d blockstore.DiskStatus) float64 { return float64(d.Total) })
	perDisk("disk_read_only", "1 if this process may not write to the directory.", func(d blockstore.DiskStatus) float64 { return oneIf(d.ReadOnly) })
	perDisk("disk_full", "1 if the disk is set aside for lack of space.", func(d blockstore.DiskStatus) float64 {
		return oneIf(errors.Is(d.Err, shuffle.ErrNoSpace))
	})
	perDisk("disk_failing", "1 if the disk is set aside because it fails or hangs.", func(d blockstore.DiskStatus) float64 {
		return oneIf(d.Err != nil && !errors.Is(d.Err, shuffle.ErrNoSpace))
	})
	return c
}

// NewSparkStoreCollector collects the sluice_spark_* metrics. The traffic on
// Spark's protocol is among the engine's.
func NewSparkStoreCollector(store *spark.Store, options Options) prometheus.Collector {
	c := newCollector("spark", options, store.Len)
	c.single("executors", "Registered Spark executors.", func(n int) int64 { return int64(n) })
	return c
}

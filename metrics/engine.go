package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-shuffle/sluice/engine"
)

// NewEngineCollector collects the sluice_engine_* metrics: what a server sends,
// how, how fast and for which apps, and its uploads, connections, cache and
// disk queues.
func NewEngineCollector(e *engine.Engine, options Options) prometheus.Collector {
	return newEngineCollector(e.Stats, options)
}

type engineSnapshot struct {
	engine.Stats
	apps []engine.Use // by label value
}

type engineCollector = collector[engineSnapshot]

func newEngineCollector(stats func() engine.Stats, options Options) *engineCollector {
	c := newCollector("engine", options, newLedger(stats, options.MaxApps).snapshot)
	declareTraffic(c, "bytes", "Bytes of blocks", func(t engine.Traffic) int64 { return t.Bytes })
	declareTraffic(c, "blocks", "Blocks", func(t engine.Traffic) int64 { return t.Blocks })
	c.family("sent_runs_total", "Answers that joined the blocks of many maps: the chunks of gathered reads.", []string{"protocol"},
		func(s engineSnapshot, emit emit) {
			for _, p := range s.Protocols {
				emit(float64(p.Runs), p.Name)
			}
		})
	declareLatency(c)
	declareConnections(c)
	declareCache(c)
	declareDiskQueues(c)
	declareUploads(c)
	c.family("errors_total", "Failures, by kind.", []string{"kind"},
		func(s engineSnapshot, emit emit) { emitErrors(s.Errors, emit) })
	return c
}

func declareTraffic(c *engineCollector, unit, what string, count func(engine.Traffic) int64) {
	c.family("sent_"+unit+"_total", what+" sent, by protocol and by the way they reached the socket.", []string{"protocol", "path"},
		func(s engineSnapshot, emit emit) {
			for _, p := range s.Protocols {
				emit(float64(count(p.Sent.Sendfile)), p.Name, "sendfile")
				emit(float64(count(p.Sent.Splice)), p.Name, "splice")
				emit(float64(count(p.Sent.Gather)), p.Name, "gather")
				emit(float64(count(p.Sent.Copy)), p.Name, "copy")
			}
		})
	c.family("app_sent_"+unit+"_total", what+" sent, by the app that owns them.", []string{"app"},
		func(s engineSnapshot, emit emit) {
			for _, app := range s.apps {
				emit(float64(count(app.Traffic)), app.Name)
			}
		})
}

func declareLatency(c *engineCollector) {
	desc := c.describe("answer_duration_seconds", "Time from reading a fetch to writing each of its answers.", "protocol")
	c.readers = append(c.readers, func(s engineSnapshot, out chan<- prometheus.Metric) {
		for _, p := range s.Protocols {
			var count uint64
			buckets := make(map[float64]uint64, len(p.Latency.Bounds))
			for i, n := range p.Latency.Counts {
				if count += uint64(n); i < len(p.Latency.Bounds) {
					buckets[float64(p.Latency.Bounds[i])/1e9] = count // rounds once, unlike Seconds
				}
			}
			metric, err := prometheus.NewConstHistogram(desc, count, p.Latency.Seconds, buckets, p.Name)
			if err != nil {
				metric = prometheus.NewInvalidMetric(desc, err)
			}
			out <- metric
		}
	})
}

func declareConnections(c *engineCollector) {
	c.single("connections", "Open connections, those that have yet to choose a protocol included.",
		func(s engineSnapshot) int64 { return s.Connections })
	c.family("protocol_connections", "Open connections, by protocol.", []string{"protocol"}, func(s engineSnapshot, emit emit) {
		for _, p := range s.Protocols {
			emit(float64(p.Connections), p.Name)
		}
	})
	c.single("accepted_connections_total", "Connections accepted.", func(s engineSnapshot) int64 { return s.Accepted })
	c.single("refused_connections_total", "Connections refused for being over the limit.", func(s engineSnapshot) int64 { return s.Refused })
	c.single("transfers", "Fetch requests that are not yet answered in full.", func(s engineSnapshot) int64 { return s.Transfers })
	c.single("queued_bytes", "Memory held by requests and answers that wait.", func(s engineSnapshot) int64 { return s.QueuedBytes })
}

func declareUploads(c *engineCollector) {
	c.single("active_uploads", "Uploads being received.", func(s engineSnapshot) int64 { return s.Uploads.Active })
	c.single("upload_index_bytes", "Memory held by the indexes of those uploads.", func(s engineSnapshot) int64 { return s.Uploads.IndexBytes })
	c.family("uploads_total", "Uploads that have ended, as done or failed.", []string{"result"}, func(s engineSnapshot, emit emit) {
		emit(float64(s.Uploads.Done), "done")
		emit(float64(s.Uploads.Failed), "failed")
	})
	c.family("received_bytes_total", "Bytes of uploads written, by the way they reached the file.", []string{"path"}, func(s engineSnapshot, emit emit) {
		emit(float64(s.Uploads.SplicedBytes), "splice")
		emit(float64(s.Uploads.CopiedBytes), "copy")
	})
}

func declareCache(c *engineCollector) {
	c.single("cache_indexes", "Indexes in the cache.", func(s engineSnapshot) int64 { return s.Cache.Indexes })
	c.single("cache_bytes", "Memory held by cached indexes.", func(s engineSnapshot) int64 { return s.Cache.Bytes })
	c.single("cache_max_bytes", "Limit on the memory for cached indexes.", func(s engineSnapshot) int64 { return s.Cache.MaxBytes })
	c.single("cache_open_files", "Data files kept open.", func(s engineSnapshot) int64 { return s.Cache.Files })
	c.single("cache_max_open_files", "Limit on the data files kept open.", func(s engineSnapshot) int64 { return s.Cache.MaxFiles })
	c.single("cache_loads_total", "Indexes read from disk.", func(s engineSnapshot) int64 { return s.Cache.Loads })
	c.single("cache_reopens_total", "Data files opened again for an index that was cached.", func(s engineSnapshot) int64 { return s.Cache.Reopens })
}

func declareDiskQueues(c *engineCollector) {
	perDisk := func(name, help string, read func(engine.DiskStats) float64) {
		c.family(name, help, []string{"disk"}, func(s engineSnapshot, emit emit) {
			for _, d := range s.Disks {
				emit(read(d), label(d.Name))
			}
		})
	}
	perDisk("disk_queued_tasks", "Opens and reads that wait for a disk worker.", func(d engine.DiskStats) float64 { return float64(d.Queued) })
	perDisk("disk_workers", "Workers that are busy with the disk.", func(d engine.DiskStats) float64 { return float64(d.Workers) })
	perDisk("disk_tasks_total", "Opens and reads that workers have finished.", func(d engine.DiskStats) float64 { return float64(d.Finished) })
	perDisk("disk_stuck", "1 if the disk has work and has finished none for two seconds.", func(d engine.DiskStats) float64 { return oneIf(d.Stuck) })
}

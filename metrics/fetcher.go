package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-shuffle/sluice/fetcher"
)

// NewFetcherCollector collects the sluice_fetcher_* metrics: what reducers have
// read, and how long they waited for it. Addresses are summed, since a cluster has
// too many for a label; [fetcher.Metrics] has each one's share of a read.
func NewFetcherCollector(f *fetcher.Fetcher, options Options) prometheus.Collector {
	c := newCollector("fetcher", options, f.Stats)
	c.single("active_reads", "Reads under way.", func(s fetcher.Stats) int64 { return int64(s.ActiveReads) })
	c.single("reads_total", "Reads that have ended, in any way.", func(s fetcher.Stats) int64 { return s.Reads })
	c.family("errors_total", "Reads that failed, by kind.", []string{"kind"}, func(s fetcher.Stats, emit emit) { emitErrors(s.Errors, emit) })
	c.single("retries_total", "Retries after passing faults.", func(s fetcher.Stats) int64 { return s.Retries })
	c.family("wait_seconds_total", "Time for which consumers were blocked, added when each read ends.", nil,
		func(s fetcher.Stats, emit emit) { emit(s.FetchWait.Seconds()) })
	c.family("map_wait_seconds_total", "Time for which following reads waited for maps, added when each read ends.", nil,
		func(s fetcher.Stats, emit emit) { emit(s.MapWait.Seconds()) })
	c.family("received_bytes_total", "Bytes of blocks received, from other nodes or the local disk.", []string{"source"},
		func(s fetcher.Stats, emit emit) {
			emit(float64(s.RemoteBytes), "remote")
			emit(float64(s.LocalBytes), "local")
		})
	c.family("received_blocks_total", "Blocks received, from other nodes or the local disk.", []string{"source"},
		func(s fetcher.Stats, emit emit) {
			emit(float64(s.RemoteBlocks), "remote")
			emit(float64(s.LocalBlocks), "local")
		})

	summed := func(name, help string, read func(fetcher.AddressStats) int64) {
		c.single(name, help, func(s fetcher.Stats) (sum int64) {
			for _, a := range s.Addresses {
				sum += read(a)
			}
			return sum
		})
	}
	summed("connections", "Open connections for blocks.", func(a fetcher.AddressStats) int64 { return int64(a.Connections) })
	summed("in_flight_bytes", "Bytes asked for that have not arrived.", func(a fetcher.AddressStats) int64 { return a.BytesInFlight })
	summed("in_flight_blocks", "Blocks asked for that have not arrived.", func(a fetcher.AddressStats) int64 { return int64(a.BlocksInFlight) })
	summed("in_flight_requests", "Requests that are not yet answered in full.", func(a fetcher.AddressStats) int64 { return int64(a.RequestsInFlight) })
	return c
}

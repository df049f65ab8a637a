package loadgen

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// A tally sums the requests that succeeded. It is touched once for each request,
// never for each block.
type tally struct{ blocks, bytes, wait, retries atomic.Int64 }

func (t *tally) add(blocks, bytes int64, wait time.Duration, retries int64) {
	t.blocks.Add(blocks)
	t.bytes.Add(bytes)
	t.wait.Add(int64(wait))
	t.retries.Add(retries)
}

// A Report is the result of a run in which every byte was as written. All its
// figures are of blocks fetched over TCP.
type Report struct {
	Protocol string `json:"protocol"`
	Workload
	Concurrency  int     `json:"concurrency"`
	Rate         float64 `json:"rate"`
	ShuffleBytes int64   `json:"shuffle_bytes"`
	WriteSeconds float64 `json:"write_seconds"`

	Seconds        float64 `json:"seconds"`
	Requests       int64   `json:"requests"`
	MissedRequests int64   `json:"missed_requests"`
	RemoteBlocks   int64   `json:"remote_blocks"`
	RemoteBytes    int64   `json:"remote_bytes"`
	BlocksPerSec   float64 `json:"blocks_per_sec"`
	BytesPerSec    float64 `json:"bytes_per_sec"`
	Latency        Latency `json:"latency_seconds"`
	FetchWait      float64 `json:"fetch_wait_seconds"` // summed over the readers
	PeakInFlight   int64   `json:"peak_in_flight_bytes_per_address"`
	Retries        int64   `json:"retries"`
	// ZeroCopyShare is nil if the servers' counters were out of sight.
	ZeroCopyShare *float64 `json:"zero_copy_share"`
}

// Latency is how long requests took, in seconds, from when they were due.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

func newReport(config Config, c *content, timed *timing, counted *tally) *Report {
	q := timed.latency.quantile
	r := &Report{
		Protocol: "native", Workload: c.Workload, Concurrency: config.Load.Concurrency, Rate: config.Load.Rate,
		ShuffleBytes: c.mapBytes() * int64(c.Maps),
		Seconds:      timed.elapsed.Seconds(), Requests: timed.latency.count, MissedRequests: timed.missed,
		RemoteBlocks: counted.blocks.Load(), RemoteBytes: counted.bytes.Load(), Retries: counted.retries.Load(),
		Latency:   Latency{q(0.5), q(0.9), q(0.99), q(0.999), q(1)},
		FetchWait: time.Duration(counted.wait.Load()).Seconds(),
	}
	if config.Spark {
		r.Protocol = "spark"
	}
	r.BlocksPerSec, r.BytesPerSec = float64(r.RemoteBlocks)/r.Seconds, float64(r.RemoteBytes)/r.Seconds
	return r
}

// Print writes the report for people, in two columns parted by tabs.
func (r *Report) Print(w io.Writer) {
	fmt.Fprintf(w, "shuffle\t%d maps x %d partitions x %s = %s", r.Maps, r.Partitions, cli.FormatSize(r.BlockSize), cli.FormatSize(r.ShuffleBytes))
	if r.Skew > 0 {
		fmt.Fprintf(w, ", skew %g", r.Skew)
	}
	if r.WriteSeconds > 0 {
		fmt.Fprintf(w, ", written in %s", seconds(r.WriteSeconds))
	}
	pace := "flat out"
	if r.Rate > 0 {
		pace = fmt.Sprintf("%g a second", r.Rate)
	}
	fmt.Fprintf(w, "\nrequests\t%d in %s on the %s protocol, %s, up to %d at once\n", r.Requests, seconds(r.Seconds), r.Protocol, pace, r.Concurrency)
	if r.MissedRequests > 0 {
		fmt.Fprintf(w, "missed\t%d requests fell due and never began: the rate was not kept\n", r.MissedRequests)
	}
	fmt.Fprintf(w, "throughput\t%.1f MB/s, %.0f blocks/s\n", r.BytesPerSec/1e6, r.BlocksPerSec)
	l := r.Latency
	fmt.Fprintf(w, "latency\tp50 %s, p90 %s, p99 %s, p99.9 %s, max %s\n", seconds(l.P50), seconds(l.P90), seconds(l.P99), seconds(l.P999), seconds(l.Max))
	fmt.Fprintf(w, "fetch wait\t%s, summed over the readers\n", seconds(r.FetchWait))
	fmt.Fprintf(w, "remote bytes\t%s in %d blocks, with %d retries\n", cli.FormatSize(r.RemoteBytes), r.RemoteBlocks, r.Retries)
	fmt.Fprintf(w, "in flight\tat most %s from one address\n", cli.FormatSize(r.PeakInFlight))
	if r.ZeroCopyShare == nil {
		fmt.Fprintln(w, "zero-copy\tunknown; --metrics reads it from Sluice's servers")
	} else {
		fmt.Fprintf(w, "zero-copy\t%.1f%% of the bytes sent\n", 100**r.ZeroCopyShare)
	}
	fmt.Fprintln(w, "verified\tevery byte of every block")
}

func seconds(s float64) string {
	if s < 1 {
		return fmt.Sprintf("%.2f ms", 1000*s)
	}
	return fmt.Sprintf("%.2f s", s)
}

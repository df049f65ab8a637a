package loadgen

import "time"

// A Report is the result of a run in which every byte that arrived was as written.
// Its remote blocks and bytes are those of the timed reads, all fetched over TCP.
type Report struct {
	Protocol string `json:"protocol"`
	Mode     Mode   `json:"mode"`
	Workload
	Concurrency  int     `json:"concurrency"`
	Rate         float64 `json:"rate"`
	ShuffleBytes int64   `json:"shuffle_bytes"`
	WriteSeconds float64 `json:"write_seconds"`

	Seconds        float64 `json:"seconds"`
	Requests       int64   `json:"requests"` // that succeeded
	FailedRequests int64   `json:"failed_requests"`
	MissedRequests int64   `json:"missed_requests"`
	RemoteBlocks   int64   `json:"remote_blocks"`
	RemoteBytes    int64   `json:"remote_bytes"`
	BlocksPerSec   float64 `json:"blocks_per_sec"`
	BytesPerSec    float64 `json:"bytes_per_sec"`
	Latency        Latency `json:"latency_seconds"`    // of requests, from when they were due
	FetchWait      float64 `json:"fetch_wait_seconds"` // summed over the readers
	PeakInFlight   int64   `json:"peak_in_flight_bytes_per_address"`
	Retries        int64   `json:"retries"`
	// ZeroCopyShare is nil if the servers' counters were out of sight.
	ZeroCopyShare *float64 `json:"zero_copy_share"`
	CPU           *CPU     `json:"cpu"` // of the requests

	Write    *WriteReport   `json:"write"`    // nil if the run wrote nothing
	Shuffles *ShuffleReport `json:"shuffles"` // nil but in ShuffleMode
}

// Latency sums up durations, in seconds.
type Latency struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

// CPU is the user and system time that a part of a run took.
type CPU struct {
	// Bench is this process, which also makes and compares the bytes.
	Bench CPUUse `json:"bench"`
	// BenchIncludesServers is set if the servers ran in this process too.
	BenchIncludesServers bool `json:"bench_includes_servers"`
	// Servers are those of Config.Metrics, with all else that they did meanwhile.
	Servers *CPUUse `json:"servers"`
}

// CPUUse is processor time, in all and for each byte of the shuffle.
type CPUUse struct {
	Seconds      float64 `json:"seconds"`
	NanosPerByte float64 `json:"ns_per_byte"`
}

// The values of [WriteReport.Order].
const (
	PartitionOrder = "partition"
	RandomOrder    = "random"
)

// A WriteReport describes the maps that were committed. A byte counts once,
// however many copies it has.
type WriteReport struct {
	Order      string `json:"order"`
	RecordSize int64  `json:"record_size"` // 0 for whole blocks
	Copies     int    `json:"copies"`      // that were uploaded of each map

	Maps         int64    `json:"maps"`
	Bytes        int64    `json:"bytes"`
	Seconds      float64  `json:"seconds"`
	BlocksPerSec float64  `json:"blocks_per_sec"`
	BytesPerSec  float64  `json:"bytes_per_sec"`
	Latency      Latency  `json:"latency_seconds"` // of a map, with its commit
	Commit       *Latency `json:"commit_seconds"`  // nil on Spark's protocol
	Spills       int64    `json:"spills"`
	SpilledBytes int64    `json:"spilled_bytes"`
	CPU          *CPU     `json:"cpu"` // nil in ShuffleMode, where reads share the time
}

// A ShuffleReport describes the whole shuffles that succeeded.
type ShuffleReport struct {
	Pipelined bool    `json:"pipelined"`
	Tasks     int     `json:"tasks"`
	PerSec    float64 `json:"per_sec"`
	Phases    Phases  `json:"phase_seconds"`
}

// Phases are the parts of a shuffle's time. Their means add up to the whole.
type Phases struct {
	Register Latency `json:"register"`
	Write    Latency `json:"write"`
	Lookup   Latency `json:"lookup"`
	Read     Latency `json:"read"`
	Remove   Latency `json:"remove"`
}

func newReport(config Config, c *content, timed *timing, written *WriteReport) *Report {
	r := &Report{
		Protocol: "native", Mode: config.Mode, Workload: c.Workload, Concurrency: config.Load.Concurrency, Rate: config.Load.Rate,
		ShuffleBytes: c.mapBytes() * int64(c.Maps), Write: written,
		Seconds: timed.elapsed.Seconds(), Requests: timed.latency.count, FailedRequests: timed.failed,
		MissedRequests: max(0, config.Load.scheduled()-timed.ended()), Latency: timed.latency.summary(),
	}
	if config.Spark {
		r.Protocol = "spark"
	}
	if written != nil {
		r.WriteSeconds = written.Seconds
	}
	return r
}

func (r *Report) addReads(counted *readTally, cost *meter, peakInFlight int64) {
	r.RemoteBlocks, r.RemoteBytes, r.Retries = counted.blocks.Load(), counted.bytes.Load(), counted.retries.Load()
	r.BlocksPerSec, r.BytesPerSec = ratio(float64(r.RemoteBlocks), r.Seconds), ratio(float64(r.RemoteBytes), r.Seconds)
	r.FetchWait = time.Duration(counted.wait.Load()).Seconds()
	r.PeakInFlight = peakInFlight
	r.ZeroCopyShare = cost.zeroCopyShare()
	r.CPU = cost.cpuFor(r.RemoteBytes)
}

// conclude returns the results of [Run]. With no request that succeeded, there
// are no figures.
func (r *Report) conclude(timed *timing) (*Report, error) {
	if r.Requests == 0 {
		return nil, timed.failure()
	}
	return r, timed.failure()
}

// ratio is 0 where division would give what JSON cannot hold.
func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

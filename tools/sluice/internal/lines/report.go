package lines

import (
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/records"
)

// A Report says what a shuffle did. The figures of reads are summed over all
// reducers, but for the peak, which is that of one read.
type Report struct {
	Seconds     float64 `json:"seconds"`
	Files       int     `json:"files"`
	InputBytes  int64   `json:"input_bytes"`
	InputLines  int64   `json:"input_lines"`
	OutputLines int64   `json:"output_lines"`
	Nodes       int     `json:"nodes"`
	Maps        int     `json:"maps"`
	Parts       int     `json:"partitions"`

	RecordsRead        int64   `json:"records_read"`
	RemoteBytes        int64   `json:"remote_bytes"`
	LocalBytes         int64   `json:"local_bytes"`
	ZeroCopyBytes      int64   `json:"zero_copy_bytes"`
	RemoteBlocks       int64   `json:"remote_blocks"`
	LocalBlocks        int64   `json:"local_blocks"`
	TotalBlocks        int64   `json:"total_blocks"`
	FetchWaitSeconds   float64 `json:"fetch_wait_seconds"`
	RemoteFetchSeconds float64 `json:"remote_fetch_seconds"`
	Retries            int64   `json:"retries"`
	PeakBytesInFlight  int64   `json:"peak_in_flight_bytes"`

	Spills       int   `json:"spills"`
	SpilledBytes int64 `json:"spilled_bytes"`
}

func (j *job) addRead(m fetcher.Metrics) {
	j.mu.Lock()
	defer j.mu.Unlock()
	r := &j.report
	r.RecordsRead += m.Records
	r.RemoteBytes += m.RemoteBytes
	r.LocalBytes += m.LocalBytes
	r.RemoteBlocks += m.RemoteBlocks
	r.LocalBlocks += m.LocalBlocks
	r.TotalBlocks += m.TotalBlocks
	r.FetchWaitSeconds += m.FetchWait.Seconds()
	r.RemoteFetchSeconds += m.RemoteFetchTime.Seconds()
	r.Retries += m.Retries
	r.PeakBytesInFlight = max(r.PeakBytesInFlight, m.PeakBytesInFlight)
}

func (j *job) addSpills(m records.Metrics) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.report.Spills += m.Spills
	j.report.SpilledBytes += m.SpilledBytes
}

// Package report keeps the results of a comparison, and turns them into Markdown
// and a chart.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// A Metric names a figure, with its unit. It is also the heading of its column.
type Metric string

// The metrics.
const (
	Rate      Metric = "blocks/s"
	Megabytes Metric = "MB/s"
	ServerCPU Metric = "server µs/block"
	ClientCPU Metric = "client µs/block"
	P99       Metric = "p99 ms"
	Memory    Metric = "peak MB"
	IdleP99   Metric = "hot p99 ms, idle"
	BusyP99   Metric = "hot p99 ms, meanwhile"
	Slowdown  Metric = "hot p99, meanwhile ÷ idle"
	LinkShare Metric = "% of the link"
	Seconds   Metric = "job s"
	FetchWait Metric = "fetch wait s"
	Blocks    Metric = "remote blocks"

	ReduceTime Metric = "reduce tasks s"
	BlockSize  Metric = "bytes/block"

	DiskShare     Metric = "% of the disk's MB/s"
	ReadSize      Metric = "KiB/disk read"
	DiskMegabytes Metric = "MB read from the disk"
	LoopShare     Metric = "% of disk bytes read by loops"
	SmallAlone    Metric = "small read ms, alone"
	SmallBeside   Metric = "small read ms, meanwhile"
	SmallWorst    Metric = "slowest small read ms"
	SmallSlowdown Metric = "small read, meanwhile ÷ alone"

	ShuffleTime Metric = "ms/shuffle"
	ShuffleCPU  Metric = "CPU ms/shuffle"
	WriteTime   Metric = "write ms"
	ReadTime    Metric = "read ms"
	RemoveTime  Metric = "remove ms"

	HeapStart        Metric = "live MB, start"
	HeapHalfway      Metric = "live MB, halfway"
	HeapEnd          Metric = "live MB, end"
	HeapGrowth       Metric = "live MB, end ÷ start"
	GoroutinesStart  Metric = "goroutines, start"
	GoroutinesEnd    Metric = "goroutines, end"
	GoroutineGrowth  Metric = "goroutines, end ÷ start"
	DescriptorsStart Metric = "descriptors, start"
	DescriptorsEnd   Metric = "descriptors, end"
	DescriptorGrowth Metric = "descriptors, end ÷ start"

	Latency     Metric = "median µs"
	Messages    Metric = "tracker messages of the reducers"
	MessageRate Metric = "messages for each commit and reducer"

	UploadServerCPU Metric = "server ms/upload"
	UploadClientCPU Metric = "client ms/upload"
	OutputCPU       Metric = "CPU ms/output"
	UploadsAtOnce   Metric = "uploads half sent at once"
)

// A Sample is what one peer did in one round. It lacks what could not be measured.
type Sample map[Metric]float64

// A Series is one peer's part in a case.
type Series struct {
	Peer, Label string
	Setting     string
	Samples     []Sample // by round
}

// has reports whether the metric was measured in every round.
func (s *Series) has(m Metric) bool {
	return !slices.ContainsFunc(s.Samples, func(sample Sample) bool {
		_, measured := sample[m]
		return !measured
	})
}

func (s *Series) values(m Metric) []float64 {
	values := make([]float64, len(s.Samples))
	for i, sample := range s.Samples {
		values[i] = sample[m]
	}
	return values
}

// A Case is one workload, on which the peers took turns in a single run.
type Case struct {
	Row, Name string
	Series    []Series
	Skipped   []string `json:",omitempty"` // each a peer, and why
	Run       Run
}

func (c *Case) series(peer string) *Series {
	if i := slices.IndexFunc(c.Series, func(s Series) bool { return s.Peer == peer }); i >= 0 {
		return &c.Series[i]
	}
	return nil
}

// A Run says how, where and when figures were taken.
type Run struct {
	Command, Machine, Software, Date string
	Commit                           string `json:",omitempty"` // of Sluice, if known
}

// Results are cases, perhaps of several runs.
type Results struct{ Cases []Case }

// Load reads what Save wrote. A missing file holds no results.
func Load(path string) (*Results, error) {
	r := new(Results)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	if err != nil {
		return nil, fmt.Errorf("read the results in %s: %w", path, err)
	}
	return r, nil
}

// Save writes the results as JSON.
func (r *Results) Save(path string) error {
	text, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".tmp", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".tmp", path)
}

// Put replaces a whole case, so that no ratio mixes two runs.
func (r *Results) Put(c Case) {
	if old := r.find(c.Row, c.Name); old != nil {
		*old = c
	} else {
		r.Cases = append(r.Cases, c)
	}
}

func (r *Results) find(row, name string) *Case {
	if i := slices.IndexFunc(r.Cases, func(c Case) bool { return c.Row == row && c.Name == name }); i >= 0 {
		return &r.Cases[i]
	}
	return nil
}

// A Section says how to present a row.
type Section struct {
	Row, Title, Text string
	Cases            []string // in order
	Columns          []Metric
	Goals            []Goal
	Chart            bool // draw its goals for Rate
}

func (r *Results) of(s Section) (cases []*Case) {
	for _, name := range s.Cases {
		if c := r.find(s.Row, name); c != nil {
			cases = append(cases, c)
		}
	}
	return cases
}

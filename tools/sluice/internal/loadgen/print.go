package loadgen

import (
	"fmt"
	"io"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// Print writes the report for people, in two columns parted by tabs.
func (r *Report) Print(w io.Writer) {
	fmt.Fprintf(w, "shuffle\t%d maps x %d partitions x %s = %s", r.Maps, r.Partitions, cli.FormatSize(r.BlockSize), cli.FormatSize(r.ShuffleBytes))
	if r.Skew > 0 {
		fmt.Fprintf(w, ", skew %g", r.Skew)
	}
	fmt.Fprintln(w)
	if r.Write != nil {
		r.Write.print(w)
	}
	r.printRequests(w)
	if r.Shuffles != nil {
		r.Shuffles.print(w)
	}
	if r.Mode != WriteMode {
		r.printReads(w)
	}
	if r.FailedRequests > 0 {
		fmt.Fprintln(w, "verified\tevery byte of the requests that succeeded")
	} else {
		fmt.Fprintln(w, "verified\tevery byte of every block")
	}
}

func (r *Report) printRequests(w io.Writer) {
	pace := "flat out"
	if r.Rate > 0 {
		pace = fmt.Sprintf("%g a second", r.Rate)
	}
	fmt.Fprintf(w, "requests\t%d %ss in %s on the %s protocol, %s, up to %d at once\n", r.Requests, r.Mode, seconds(r.Seconds), r.Protocol, pace, r.Concurrency)
	if r.FailedRequests > 0 {
		fmt.Fprintf(w, "FAILED\t%d more requests\n", r.FailedRequests)
	}
	if r.MissedRequests > 0 {
		fmt.Fprintf(w, "missed\t%d requests fell due and never began: the rate was not kept\n", r.MissedRequests)
	}
	// Flat out, the latency of a write request is that of its map, which is above.
	if r.Mode != WriteMode || r.Rate > 0 {
		fmt.Fprintf(w, "latency\t%s\n", r.Latency.text())
	}
}

func (r *Report) printReads(w io.Writer) {
	fmt.Fprintf(w, "throughput\t%s\n", throughput(r.BytesPerSec, r.BlocksPerSec))
	fmt.Fprintf(w, "CPU\t%s\n", r.CPU.text())
	fmt.Fprintf(w, "fetch wait\t%s, summed over the readers\n", seconds(r.FetchWait))
	fmt.Fprintf(w, "remote bytes\t%s in %d blocks of %s on average, with %d retries\n",
		cli.FormatSize(r.RemoteBytes), r.RemoteBlocks, cli.FormatSize(r.RemoteBytes/max(1, r.RemoteBlocks)), r.Retries)
	fmt.Fprintf(w, "in flight\tat most %s from one address\n", cli.FormatSize(r.PeakInFlight))
	if r.ZeroCopyShare == nil {
		fmt.Fprintln(w, "zero-copy\tunknown; --metrics reads it from Sluice's servers, if none of them stops")
	} else {
		fmt.Fprintf(w, "zero-copy\t%.1f%% of the bytes sent\n", 100**r.ZeroCopyShare)
	}
}

func (r *WriteReport) print(w io.Writer) {
	fmt.Fprintf(w, "written\t%d maps in %s, in %s order", r.Maps, seconds(r.Seconds), r.Order)
	if r.RecordSize > 0 {
		fmt.Fprintf(w, ", in records of %s", cli.FormatSize(r.RecordSize))
	}
	if r.Copies > 0 {
		fmt.Fprintf(w, ", each uploaded to %d of the nodes", r.Copies)
	}
	fmt.Fprintf(w, "\n  throughput\t%s\n", throughput(r.BytesPerSec, r.BlocksPerSec))
	fmt.Fprintf(w, "  a map\t%s\n", r.Latency.text())
	if r.Commit != nil {
		fmt.Fprintf(w, "  its commit\t%s\n", r.Commit.text())
	}
	if r.Order == RandomOrder {
		fmt.Fprintf(w, "  spills\t%d, of %s in all\n", r.Spills, cli.FormatSize(r.SpilledBytes))
	}
	if r.CPU != nil {
		fmt.Fprintf(w, "  CPU\t%s\n", r.CPU.text())
	}
}

func (r *ShuffleReport) print(w io.Writer) {
	manner := "with a barrier"
	if r.Pipelined {
		manner = "pipelined"
	}
	fmt.Fprintf(w, "shuffles\t%.1f a second, %s, each with up to %d maps and %[3]d reducers at once\n", r.PerSec, manner, r.Tasks)
	phase := func(name string, l Latency) {
		fmt.Fprintf(w, "  %s\tmean %s, p50 %s, p99 %s\n", name, seconds(l.Mean), seconds(l.P50), seconds(l.P99))
	}
	phase("register", r.Phases.Register)
	phase("write", r.Phases.Write)
	phase("look up", r.Phases.Lookup)
	phase("read", r.Phases.Read)
	phase("remove", r.Phases.Remove)
}

func (c *CPU) text() string {
	text := fmt.Sprintf("%.3f ns a byte in this process", c.Bench.NanosPerByte)
	if c.BenchIncludesServers {
		text += ", which is both clients and servers"
	} else {
		text += ", which is the clients alone"
	}
	if c.Servers != nil {
		text += fmt.Sprintf("; %.3f ns in the servers of --metrics", c.Servers.NanosPerByte)
	}
	return text
}

func (l Latency) text() string {
	return fmt.Sprintf("p50 %s, p90 %s, p99 %s, p99.9 %s, max %s", seconds(l.P50), seconds(l.P90), seconds(l.P99), seconds(l.P999), seconds(l.Max))
}

func throughput(bytesPerSec, blocksPerSec float64) string {
	return fmt.Sprintf("%.1f MB/s, %.0f blocks/s", bytesPerSec/1e6, blocksPerSec)
}

func seconds(s float64) string {
	if s < 1 {
		return fmt.Sprintf("%.2f ms", 1000*s)
	}
	return fmt.Sprintf("%.2f s", s)
}

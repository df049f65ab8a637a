package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/lines"
)

// A shuffleDisplay shows warnings and, on a terminal, a bar for the current stage.
type shuffleDisplay struct {
	mu       sync.Mutex
	stderr   io.Writer
	bars     *mpb.Progress // nil if there is no terminal
	bar      *mpb.Bar
	warnings int
}

const maxShuffleWarnings = 20

func newShuffleDisplay(stderr io.Writer) *shuffleDisplay {
	d := &shuffleDisplay{stderr: stderr}
	if file, ok := stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		refresh := 150 * time.Millisecond
		if width, height, _ := term.GetSize(int(file.Fd())); width == 0 || height == 0 {
			// No bar fits a terminal of unknown size, so print a line now and then.
			stderr, refresh = struct{ io.Writer }{file}, 2*time.Second
		}
		d.bars = mpb.New(mpb.WithOutput(stderr), mpb.WithWidth(60), mpb.WithAutoRefresh(), mpb.WithRefreshRate(refresh))
	}
	return d
}

// stage replaces the bar. A total of 0 means an unknown number of bytes.
func (d *shuffleDisplay) stage(name string, total int64) (advance func(int64)) {
	if d.bars == nil {
		return func(int64) {}
	}
	d.dropBar()
	label := mpb.PrependDecorators(decor.Name(name, decor.WC{W: 9, C: decor.DindentRight}))
	if total == 0 {
		d.bar = d.bars.New(0, mpb.NopStyle(), label, mpb.AppendDecorators(decor.CurrentKibiByte("% .1f")))
	} else {
		d.bar = d.bars.AddBar(total, label, mpb.BarRemoveOnComplete(),
			mpb.AppendDecorators(decor.Percentage(decor.WC{W: 5}), decor.AverageETA(decor.ET_STYLE_GO, decor.WC{W: 8})))
	}
	return d.bar.IncrInt64
}

func (d *shuffleDisplay) warn(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.warnings++; d.warnings > maxShuffleWarnings {
		return
	}
	w := d.stderr
	if d.bars != nil {
		w = d.bars // prints above the bar
	}
	fmt.Fprintf(w, "sluice shuffle: warning: %s\n", text)
}

func (d *shuffleDisplay) dropBar() {
	if d.bar != nil {
		d.bar.Abort(true)
	}
}

func (d *shuffleDisplay) close() {
	if d.bars != nil {
		d.dropBar()
		d.bars.Wait()
	}
	if hidden := d.warnings - maxShuffleWarnings; hidden > 0 {
		fmt.Fprintf(d.stderr, "sluice shuffle: %d more warnings are not shown\n", hidden)
	}
}

func printShuffleReport(out *cli.Output, dir string, r lines.Report) error {
	size := cli.FormatSize
	return out.Print(r, func(w io.Writer) {
		fmt.Fprintf(w, "input\t%s, %s in %s\n", size(r.InputBytes), counted(r.InputLines, "line"), counted(r.Files, "file"))
		fmt.Fprintf(w, "output\t%s in %s under %q\n", counted(r.OutputLines, "line"), counted(r.Parts, "part"), dir)
		fmt.Fprintf(w, "work\t%s on %s, %.2f s\n", counted(r.Maps, "map"), counted(r.Nodes, "node"), r.Seconds)
		fmt.Fprintf(w, "records read\t%d, from %s\n", r.RecordsRead, counted(r.TotalBlocks, "block"))
		fmt.Fprintf(w, "remote bytes\t%s in %s, %s of it zero-copy\n", size(r.RemoteBytes), counted(r.RemoteBlocks, "block"), size(r.ZeroCopyBytes))
		fmt.Fprintf(w, "local bytes\t%s in %s\n", size(r.LocalBytes), counted(r.LocalBlocks, "block"))
		fmt.Fprintf(w, "fetch wait\t%.3f s\n", r.FetchWaitSeconds)
		fmt.Fprintf(w, "remote fetch time\t%.3f s\n", r.RemoteFetchSeconds)
		fmt.Fprintf(w, "peak in flight\t%s\n", size(r.PeakBytesInFlight))
		fmt.Fprintf(w, "retries\t%d\n", r.Retries)
		fmt.Fprintf(w, "spilled\t%s in %s\n", size(r.SpilledBytes), counted(r.Spills, "run"))
	})
}

func counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Package lines shuffles, counts and sorts the lines of files, over nodes that it
// starts on loopback. It is the work behind "sluice shuffle".
package lines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// Options say what to shuffle and how. All but TempDir must be set.
type Options struct {
	Paths []string // files and folders; "-" is Stdin
	Stdin io.Reader
	Out   string

	Count, Sort bool
	Binary      bool // do not look for signs that an input is not lines
	Compression records.Compression

	Nodes, Partitions int
	Memory            int64
	TempDir           string

	// Stage is told that a stage begins, with its amount of work, or 0 if that is an
	// unknown number of bytes. The function it returns is told of work done.
	Stage func(name string, total int64) (advance func(int64))
	// Warn is told of what was skipped or looks wrong. Like advance, it is called
	// from several goroutines.
	Warn func(text string)
}

// A TempError says that the temporary folder could not be made.
type TempError struct{ Err error }

func (e *TempError) Error() string { return "making a temporary folder: " + e.Err.Error() }
func (e *TempError) Unwrap() error { return e.Err }

// Run shuffles. Unless it succeeds, it leaves the output folder as it was.
func Run(ctx context.Context, opts Options) (_ Report, err error) {
	started := time.Now()
	out, err := createOutput(opts.Out, opts.Partitions)
	if err != nil {
		return Report{}, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, out.abandon())
		}
	}()
	j := &job{opts: opts, out: out}
	if err := j.run(ctx); err != nil {
		return Report{}, err
	}
	if j.covered != j.report.InputLines {
		return Report{}, fmt.Errorf("%d lines went in but %d came out; please report this bug", j.report.InputLines, j.covered)
	}
	if err := ctx.Err(); err != nil {
		return Report{}, err
	}
	if err := out.publish(); err != nil {
		return Report{}, err
	}
	j.report.Seconds = time.Since(started).Seconds()
	return j.report, nil
}

// run fills the staging folder. It has removed its temporary files when it returns.
func (j *job) run(ctx context.Context) (err error) {
	parent, err := cli.CleanPath(cmp.Or(j.opts.TempDir, os.TempDir()))
	if err != nil {
		return &TempError{err}
	}
	if j.scratch, err = os.MkdirTemp(parent, "sluice-shuffle-"); err != nil {
		return &TempError{err}
	}
	defer func() { err = errors.Join(err, os.RemoveAll(j.scratch)) }()

	inputs, err := j.findInputs(ctx)
	if err != nil {
		return err
	}
	j.plan = newPlan(j.opts, j.report.InputBytes, runtime.GOMAXPROCS(0))
	if j.mode, err = newMode(ctx, j.opts, j.plan, inputs); err != nil {
		return err
	}
	splits := cut(inputs, j.plan.bytes, j.plan.maps)
	j.report.Nodes, j.report.Maps, j.report.Parts = j.opts.Nodes, len(splits), j.plan.parts

	defer func() { err = errors.Join(err, j.stopNodes()) }()
	if err := j.startNodes(ctx); err != nil {
		return err
	}
	if err := j.nodes[0].Register(ctx, shuffleID, len(splits), j.plan.partitions()); err != nil {
		return err
	}
	if err := j.runMaps(ctx, splits); err != nil {
		return err
	}
	return j.runReducers(ctx)
}

func (j *job) findInputs(ctx context.Context) ([]input, error) {
	f := &finder{stdin: j.opts.Stdin, scratch: j.scratch, warn: j.opts.Warn, copied: j.opts.Stage("input", 0)}
	for _, dir := range []string{j.scratch, j.out.dir} {
		info, err := os.Stat(dir)
		if err != nil {
			return nil, err
		}
		f.ours = append(f.ours, info)
	}
	if err := f.find(ctx, j.opts.Paths); err != nil {
		return nil, err
	}
	j.report.Files = f.files
	for _, in := range f.inputs {
		j.report.InputBytes += in.size
	}
	return f.inputs, nil
}

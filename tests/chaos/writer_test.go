//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// writerVariable turns the test binary into a writer. It holds a job.
const writerVariable = "CHAOS_WRITER"

// A job is the work of one writer process.
type job struct {
	Contents              contents
	Outputs               []shuffle.OutputID
	Dir, Service, Tracker string
}

// runWriter prints "-" as it begins each output, and the map's number once Commit
// has succeeded. It fails on an error that no fault explains.
func runWriter(text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), hang)
	defer cancel()
	options := nodeOptions(j.Tracker)
	options.Dirs, options.Advertise, options.Service = []string{j.Dir}, j.Service, true
	node, err := sluice.Start(ctx, options)
	if err != nil {
		return err
	}
	for _, id := range j.Outputs {
		fmt.Println("-")
		if err := j.write(ctx, node, id); err == nil {
			fmt.Println(id.Map)
		} else if !passing(err) {
			return fmt.Errorf("writing %v: %w", id, err)
		}
	}
	return node.Close()
}

// write commits every other output in order, and the rest through spills.
func (j *job) write(ctx context.Context, node *sluice.Node, id shuffle.OutputID) error {
	inOrder := id.Map%2 == 0
	w, err := node.Create(ctx, id, sluice.WriteOptions{InOrder: inOrder, MaxBytes: 256 << 10})
	if err != nil {
		return err
	}
	defer func() { _ = w.Abort() }()
	for i, p := range j.Contents.random(id.Block(partitionCount)).Perm(partitionCount) {
		if inOrder {
			p = i
		}
		if err := w.Append(p, j.Contents.block(id.Block(p))); err != nil {
			return err
		}
	}
	_, err = w.Commit(ctx)
	return err
}

// A fuse collects a writer's output, and kills it a moment after a given line.
type fuse struct {
	cmd   *exec.Cmd
	lines int // negative for never
	delay time.Duration
	text  []byte
}

func (f *fuse) Write(b []byte) (int, error) {
	if f.text = append(f.text, b...); f.lines >= 0 && strings.Count(string(f.text), "\n") > f.lines {
		f.lines = -1
		time.Sleep(f.delay)
		_ = f.cmd.Process.Kill()
	}
	return len(b), nil
}

// spawnWriter runs one attempt of some maps on a service's host, and kills a
// third of the writers in mid-work.
func (r *run) spawnWriter(ctx context.Context, rng *rand.Rand, m *model, maps []int, attempt int64, at *server) error {
	j := job{Contents: m.contents, Dir: at.dir, Service: at.proxy.Addr(), Tracker: r.tracker.proxy.Addr()}
	for _, i := range maps {
		j.Outputs = append(j.Outputs, m.id.Output(i, attempt))
		m.with(func() { m.launched[m.id.Output(i, attempt)] = true })
	}
	text, err := json.Marshal(j)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self)
	out, log := &fuse{cmd: cmd, lines: -1}, new(strings.Builder)
	if rng.IntN(3) == 0 {
		out.lines, out.delay = rng.IntN(2*len(maps)-1), time.Duration(rng.IntN(3000))*time.Microsecond
	}
	cmd.Stdout, cmd.Stderr = out, log
	cmd.Env = append(os.Environ(), writerVariable+"="+string(text), "GORACE=atexit_sleep_ms=0")
	if err := cmd.Run(); err != nil {
		if cmd.ProcessState == nil || cmd.ProcessState.Exited() || ctx.Err() != nil {
			return violated("a writer failed: %w\n%s", err, log)
		}
		r.faults.add(killWriter)
	}
	for line := range strings.FieldsSeq(string(out.text)) {
		if i, err := strconv.Atoi(line); err == nil {
			m.with(func() { m.acked[i] = true })
			r.events.add("outputs committed")
		}
	}
	return nil
}

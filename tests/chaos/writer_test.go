//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// newJob returns the job of writing one attempt of some maps.
func (m *model) newJob(maps []int, attempt int64) job {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.homeOf(attempt)
	j := job{Contents: m.contents, Dir: at.dir, Service: at.proxy.Addr(), Tracker: m.tracker.proxy.Addr(), MayBeLost: m.withdrawn, MayExist: m.reused}
	if m.uploads {
		for _, s := range m.services[:2] {
			j.UploadTo = append(j.UploadTo, s.proxy.Addr())
		}
	}
	for _, i := range maps {
		j.Outputs = append(j.Outputs, m.id.Output(i, attempt))
		m.launched[m.id.Output(i, attempt)] = true
	}
	return j
}

func (j *job) nodeOptions() sluice.Options {
	options := nodeOptions()
	options.Tracker = j.Tracker
	if len(j.UploadTo) == 0 {
		options.Dirs, options.Advertise, options.Service = []string{j.Dir}, j.Service, true
	}
	return options
}

const fullLine = "full"

// runWriter prints "-" as it begins each output, and the map's number once Commit
// has succeeded, or fullLine if a disk was full. It fails on an error that no fault explains.
func (j *job) runWriter(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, hang)
	defer cancel()
	node, err := sluice.Start(ctx, j.nodeOptions())
	if err != nil {
		return err
	}
	for _, id := range j.Outputs {
		fmt.Println("-")
		w, err := j.write(ctx, node, id)
		if err == nil {
			_, err = w.Commit(ctx)
			_ = w.Abort()
		}
		if err == nil {
			fmt.Println(id.Map)
		} else if len(j.UploadTo) > 0 && errors.Is(err, shuffle.ErrNoSpace) {
			fmt.Println(fullLine)
		} else if !j.explains(err) {
			return fmt.Errorf("writing %v: %w", id, err)
		}
	}
	return node.Close()
}

func (j *job) explains(err error) bool {
	return passing(err) || j.MayBeLost && errors.Is(err, shuffle.ErrLost) || j.MayExist && errors.Is(err, shuffle.ErrExists)
}

// write fills every other output in order, and the rest through spills.
func (j *job) write(ctx context.Context, node *sluice.Node, id shuffle.OutputID) (*sluice.Writer, error) {
	inOrder := id.Map%2 == 0
	options := sluice.WriteOptions{InOrder: inOrder, MaxBytes: 256 << 10}
	if len(j.UploadTo) > 0 {
		options.Remote, options.Copies = true, 2
		if needsSmallDisk(id) {
			options.UploadTo = strings.Join(j.UploadTo, ",")
		}
	}
	w, err := node.Create(ctx, id, options)
	if err != nil {
		return nil, err
	}
	for i, p := range j.Contents.random(id.Block(partitionCount)).Perm(partitionCount) {
		if inOrder {
			p = i
		}
		if err := w.Append(p, j.Contents.block(id.Block(p))); err != nil {
			return nil, errors.Join(err, w.Abort())
		}
	}
	return w, nil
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
func (r *run) spawnWriter(ctx context.Context, rng *rand.Rand, m *model, maps []int, attempt int64) error {
	j := m.newJob(maps, attempt)
	cmd, err := j.command(ctx)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, "TMPDIR="+r.scratch)
	out, log := &fuse{cmd: cmd, lines: -1}, new(strings.Builder)
	if rng.IntN(3) == 0 {
		out.lines, out.delay = rng.IntN(2*len(maps)-1), time.Duration(rng.IntN(3000))*time.Microsecond
	}
	cmd.Stdout, cmd.Stderr = out, log
	if err := cmd.Run(); err != nil {
		if cmd.ProcessState == nil || cmd.ProcessState.Exited() || ctx.Err() != nil {
			return violated("a writer failed: %w\n%s", err, log)
		}
		r.faults.add(killWriter)
	}
	for line := range strings.FieldsSeq(string(out.text)) {
		if i, err := strconv.Atoi(line); err == nil {
			m.with(func() { m.acked[m.id.Output(i, attempt)] = true })
			r.events.add("outputs committed")
		} else if line == fullLine {
			r.events.add(uploadRefused)
		}
	}
	return nil
}

package main

import (
	"context"
	"encoding/gob"
	"errors"
	"log"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// drive runs the maps that have no output, then the partitions that have no
// result, until none is left.
func drive(ctx context.Context, files []string, lose bool) (map[string]int, error) {
	node, err := sluice.Start(ctx, sluice.Options{}) // hosts the tracker
	if err != nil {
		return nil, err
	}
	defer node.Close()
	var workers []*worker
	for range 3 {
		w, err := startWorker(node.Addr())
		if err != nil {
			return nil, err
		}
		defer w.kill()
		workers = append(workers, w)
	}
	var reduces []task
	for p := range sum.Schema.Partitioner.Partitions() {
		reduces = append(reduces, task{Number: p})
	}
	if err := node.Register(ctx, id, len(files), len(reduces)); err != nil {
		return nil, err
	}

	counts, victim := map[string]int{}, workers[0]
	handle := func(w *worker, t task, r reply) (err error) {
		switch {
		case r.Block != nil && errors.Is(r.Block, shuffle.ErrUnavailable):
			log.Print(r.Block)
			_, err = node.Tracker().RemoveExecutor(ctx, id.App, r.Block.Location.Executor)
		case r.Block != nil:
			log.Print(r.Block)
			_, err = node.Tracker().RemoveOutput(ctx, r.Block.Block.OutputID, r.Block.Location, r.Block.Content)
		case r.Missing != nil: // the next round runs them
		case r.Err != "":
			err = errors.New(r.Err)
		case t.File == "":
			maps.Copy(counts, r.Counts)
			reduces = slices.DeleteFunc(reduces, func(other task) bool { return other == t })
			if lose && w == victim {
				w.kill()
			}
		}
		return err
	}
	for attempt := int64(0); len(reduces) > 0; attempt++ {
		if workers = slices.DeleteFunc(workers, func(w *worker) bool { return w.dead }); len(workers) == 0 || attempt == 10 {
			return nil, errors.New("too many workers or outputs were lost")
		}
		missing, err := node.Tracker().Missing(ctx, id)
		if err != nil {
			return nil, err
		}
		tasks := slices.Clone(reduces)
		if len(missing) > 0 {
			log.Printf("running maps %v", missing)
			tasks = nil
			for _, m := range missing {
				tasks = append(tasks, task{Number: m, Attempt: attempt, File: files[m]})
			}
		}
		if err := runAll(workers, tasks, handle); err != nil {
			return nil, err
		}
	}
	return counts, nil
}

// runAll deals the tasks out, and hands each reply to handle, one at a time. The
// tasks of a worker that has died get no reply.
func runAll(workers []*worker, tasks []task, handle func(*worker, task, reply) error) (err error) {
	var group sync.WaitGroup
	var mu sync.Mutex
	for first, w := range workers {
		group.Go(func() {
			for i := first; i < len(tasks); i += len(workers) {
				var r reply
				if w.dead = w.tasks.Encode(tasks[i]) != nil || w.replies.Decode(&r) != nil; w.dead {
					return
				}
				mu.Lock()
				err = errors.Join(err, handle(w, tasks[i], r))
				mu.Unlock()
			}
		})
	}
	group.Wait()
	return err
}

type worker struct {
	tasks   *gob.Encoder
	replies *gob.Decoder
	kill    func() // ends the process and deletes its files
	dead    bool
}

func startWorker(tracker string) (*worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "wordcount-")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "-tracker", tracker, dir)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err = errors.Join(inErr, outErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	kill := func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), os.RemoveAll(dir) }
	return &worker{tasks: gob.NewEncoder(in), replies: gob.NewDecoder(out), kill: sync.OnceFunc(kill)}, nil
}

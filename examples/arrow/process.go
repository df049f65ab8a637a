package main

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
)

// A worker is the driver's end of a worker process.
type worker struct {
	name  string // its executor, to the tracker
	tasks *gob.Encoder
	input io.Closer     // closing it ends the process
	ended chan struct{} // closed once it has
}

// An event is a worker's reply, or its death.
type event struct {
	from *worker
	reply
	died bool
}

// startWorker runs this program as a worker, and sends its events until ctx ends.
func startWorker(ctx context.Context, name, tracker string, events chan<- event) (*worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "-tracker", tracker, name)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err = errors.Join(inErr, outErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	log.Printf("%s is process %d", name, cmd.Process.Pid)
	w := &worker{name: name, tasks: gob.NewEncoder(in), input: in, ended: make(chan struct{})}
	go func() {
		defer close(w.ended)
		for replies, alive := gob.NewDecoder(out), true; alive; {
			var r reply
			alive = replies.Decode(&r) == nil
			select {
			case events <- event{from: w, reply: r, died: !alive}:
			case <-ctx.Done():
			}
		}
		_ = cmd.Wait()
	}()
	return w, nil
}

func (w *worker) stop() {
	_ = w.input.Close()
	<-w.ended
}

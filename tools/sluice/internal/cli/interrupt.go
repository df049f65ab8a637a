package cli

import (
	"context"
	"io"
	"io/fs"
	"os"
	"time"
)

// Interruptibly makes a call that may block on a pipe or a terminal, where nothing
// can interrupt it. Once ctx ends it returns, and leaves the call to end with the
// process.
func Interruptibly(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// signalLag is how long a signal is given to end the command's context.
const signalLag = 100 * time.Millisecond

// ConfirmEnd is called at the end of an input, and fails if an interrupt caused it.
// Ctrl-C goes to every command of a pipeline, and the pipe from one that has died
// can end before this process has heard the signal.
func ConfirmEnd(ctx context.Context, input io.Reader) error {
	if file, ok := input.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 {
			select {
			case <-time.After(signalLag):
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

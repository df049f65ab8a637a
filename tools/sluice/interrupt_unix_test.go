//go:build linux || darwin

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// The clock of a bubble stands still while a pipe is read, so the interrupt comes
// just after the end of the input, however slow the machine.
func TestAPipeThatAnInterruptCutsShortIsNoWholeInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w, err := os.Pipe()
		testenv.Must(t, err)
		defer r.Close()
		_, err = w.WriteString("the first half")
		testenv.Must(t, err)
		ctx, interrupt := context.WithCancel(t.Context())
		defer time.AfterFunc(time.Millisecond, interrupt).Stop()
		err = readInput(ctx, fmt.Sprint("/dev/fd/", r.Fd()), func(input io.Reader) error {
			_, err := input.Read(make([]byte, 64))
			testenv.Must(t, errors.Join(err, w.Close()))
			_, err = io.ReadAll(input)
			return err
		})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

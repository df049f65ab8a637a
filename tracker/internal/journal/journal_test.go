package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker/internal/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, dir string) *Journal {
	j, err := Open(dir, slog.New(slog.DiscardHandler))
	testenv.Must(t, err)
	return j
}

// steered opens a journal whose every commit waits to be told how it ends.
func steered(t *testing.T, dir string) (*Journal, chan<- error) {
	j, outcome := open(t, dir), make(chan error)
	j.commit = func(changes []state.Change) error {
		if err := <-outcome; err != nil {
			return err
		}
		return j.db.commit(changes)
	}
	return j, outcome
}

func put(key, value string) []state.Change {
	return []state.Change{{Key: []byte(key), Value: []byte(value)}}
}

func await(t *testing.T, j *Journal, version uint64) <-chan error {
	result := make(chan error, 1)
	go func() { result <- j.Wait(t.Context(), version) }()
	synctest.Wait()
	return result
}

func contents(t *testing.T, dir string) (text string) {
	j := open(t, dir)
	testenv.Must(t, j.Each(func(key, value []byte) error {
		text += fmt.Sprintf("%s=%s ", key, value)
		return nil
	}))
	testenv.Must(t, j.Close())
	return text
}

func TestGroupCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		j, outcome := steered(t, dir)
		var results []<-chan error
		for version := range uint64(100) {
			j.Append(put(fmt.Sprint("k", version), "v"), version+1)
			results = append(results, await(t, j, version+1))
		}
		j.Append(append([]state.Change{{Key: []byte("k")}}, put("k7", "last")...), 101)
		outcome <- nil
		synctest.Wait()
		if len(results[0]) != 1 || len(results[1]) != 0 {
			t.Fatal("the first commit must answer the first change, and no other")
		}
		outcome <- nil
		for _, result := range results {
			testenv.Must(t, <-result)
		}
		testenv.Must(t, j.Close())
		if commits, _ := j.Status(); commits != 2 || contents(t, dir) != "k7=last " {
			t.Errorf("%d commits left %q", commits, contents(t, dir))
		}
	})
}

func TestFailedCommitKeepsItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		j, outcome := steered(t, dir)
		j.Append(append(put("a", "1"), put("b", "1")...), 1)
		first := await(t, j, 1)
		j.Append(put("a", "2"), 2)
		second := await(t, j, 2)
		outcome <- shuffle.ErrNoSpace
		if err := <-first; !errors.Is(err, shuffle.ErrNoSpace) {
			t.Errorf("got %v", err)
		}
		outcome <- nil
		testenv.Must(t, <-second)
		testenv.Must(t, j.Ready(t.Context()))

		j.Append(put("c", "3"), 3)
		go func() { outcome <- shuffle.ErrIO; outcome <- shuffle.ErrIO }()
		if err := j.Close(); !errors.Is(err, shuffle.ErrIO) || !errors.Is(j.Wait(t.Context(), 3), shuffle.ErrIO) {
			t.Errorf("Close hid a failed write: %v", err)
		}
		if got := contents(t, dir); got != "a=2 b=1 " {
			t.Errorf("got %q", got)
		}
	})
}

func TestFailedCommitIsRetriedUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, outcome := steered(t, t.TempDir())
		j.Append(put("a", "1"), 1)
		outcome <- shuffle.ErrNoSpace
		outcome <- nil
		synctest.Wait()
		if commits, err := j.Status(); commits != 1 || err != nil {
			t.Errorf("%d commits: %v", commits, err)
		}
		testenv.Must(t, j.Close())
	})
}

func TestHungDiskBoundsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, outcome := steered(t, t.TempDir())
		change := []state.Change{{Key: []byte("k"), Value: make([]byte, 1<<20)}}
		version := uint64(0)
		for j.Ready(t.Context()) == nil && version < 1000 {
			version++
			j.Append(change, version)
		}
		if err := j.Ready(t.Context()); !errors.Is(err, shuffle.ErrBusy) || version != maxQueued>>20 {
			t.Errorf("after %d MiB: %v", version, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 1)
		defer cancel()
		if err := j.Wait(ctx, version); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		closed := make(chan error)
		go func() { closed <- j.Close() }()
		for {
			select {
			case outcome <- shuffle.ErrIO:
			case <-closed:
				return
			}
		}
	})
}

package blockstore_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestDiscardSparesWhatWasWrittenSince(t *testing.T) {
	const maps = 150
	ctx, id := t.Context(), shuffle.ID{App: "app"}
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{t.TempDir(), t.TempDir()}})
	testenv.Must(t, err)
	defer store.Close()
	write := func(m int) error {
		w, err := store.Create(ctx, id.Output(m, 0), blockstore.WriterOptions{Partitions: 1})
		if err == nil {
			_, err = w.Commit(ctx)
		}
		return err
	}
	list := func() []shuffle.OutputInfo {
		infos, err := store.List(ctx, shuffle.Scope{}, shuffle.OutputID{}, 2*maps)
		testenv.Must(t, err)
		return infos
	}
	for m := range maps {
		testenv.Must(t, write(m))
	}
	if ids, err := store.Shuffles(ctx, shuffle.Scope{}); err != nil || len(ids) != 1 || ids[0] != id {
		t.Fatalf("the store holds %v: %v", ids, err)
	}
	listed := list()
	_, err = store.Remove(ctx, shuffle.AppScope(id.App))
	testenv.Must(t, err)
	if err := write(0); !errors.Is(err, shuffle.ErrRemoved) {
		t.Fatalf("under a tombstone: %v", err)
	}
	testenv.Must(t, store.Reuse(ctx, id, time.Now().Add(-time.Minute)))
	if err := write(0); !errors.Is(err, shuffle.ErrRemoved) {
		t.Fatalf("under a later tombstone: %v", err)
	}
	testenv.Must(t, store.Reuse(ctx, id, time.Time{}))
	for m := range maps {
		testenv.Must(t, write(m))
	}
	testenv.Must(t, store.Discard(ctx, append(listed, list()[10:]...)))
	if left := list(); len(left) != 10 || left[9].ID.Map != 9 {
		t.Errorf("%d outputs are left", len(left))
	}
}

package fetcher_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A failingCatalog deletes 7 outputs each time. It is busy at first, and then fails.
type failingCatalog struct {
	shuffle.Catalog
	calls atomic.Int32
}

func (c *failingCatalog) Remove(context.Context, shuffle.Scope) (int, error) {
	if c.calls.Add(1) == 1 {
		return 7, shuffle.ErrBusy
	}
	return 7, shuffle.ErrIO.Errorf("the second disk failed")
}

func TestPartialRemovalGivesTheCountAndTheError(t *testing.T) {
	ctx, scope := testenv.Context(t), shuffle.AppScope("app")
	e, err := engine.Start(testenv.Listen(t), engine.Options{Resolver: testfiles.New(t), Catalogs: []shuffle.Catalog{new(failingCatalog)}})
	testenv.Must(t, err)
	defer e.Close()
	f, err := fetcher.New(fetcher.Options{RetryWait: 1})
	testenv.Must(t, err)
	defer f.Close()
	if n, err := f.Remove(ctx, e.Addr().String(), scope); n != 14 || !errors.Is(err, shuffle.ErrIO) {
		t.Errorf("got %d, %v", n, err)
	}

	older := mux.NewCaller(e.Addr().String(), mux.Config{})
	defer older.Close()
	if err := older.CallAbout(ctx, scope, wire.KindRemove, &wire.Remove{Scope: scope}, nil); !errors.Is(err, shuffle.ErrIO) {
		t.Errorf("a client that knows no partial results got %v", err)
	}
}

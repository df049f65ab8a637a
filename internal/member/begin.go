package member

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// fileTimeStep is how far the time that Linux gives a file can lag its clock.
const fileTimeStep = 10 * time.Millisecond

// Begin runs begin, which starts an output in the store. If a tombstone stops it
// although the tracker has registered the name again, it lifts that and runs begin
// once more. So the tracker alone decides how long a removed name stays taken.
func Begin(ctx context.Context, client *tracker.Client, store *blockstore.Store, id shuffle.ID, begin func() error) error {
	err := begin()
	if !errors.Is(err, shuffle.ErrRemoved) {
		return err
	}
	asked := time.Now()
	fates, failed := askFates(ctx, client, id)
	if failed != nil && !errors.Is(failed, shuffle.ErrUnsupported) {
		return failed // The shuffle may well be live, and ErrRemoved would stop its job.
	}
	if failed != nil || !fates[0].Registered {
		return err
	}
	var before time.Time
	if !fates[0].Removed {
		// The tracker has forgotten the removal, or was never told. A tombstone from
		// after the registration is someone's wish that this shuffle be gone.
		before = asked.Add(-millis(fates[0].AgeMillis) - fileTimeStep)
	}
	if err := store.Reuse(ctx, id, before); err != nil {
		return err
	}
	return begin()
}

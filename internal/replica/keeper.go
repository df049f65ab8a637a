package replica

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/uploader"
)

// DefaultRepairRate is in bytes a second. It is well under half of what a rented
// disk gives, so that reads go on beside a repair.
const DefaultRepairRate = 50 << 20

// Config says what a [Keeper] looks after.
type Config struct {
	Store    *blockstore.Store
	Uploader *uploader.Uploader
	// Tracker is nil if the node has none.
	Tracker *tracker.Client
	// Addr is the address under which the node joins the tracker. If it is empty,
	// the node neither repairs nor drains.
	Addr string
	// RepairRate bounds the bytes a second that repairs send. Zero means the default.
	RepairRate int64
	Logger     *slog.Logger
}

// A Keeper looks after the copies on one node. It is both the engine's importer
// and one of its services, so it is made before the engine, and started after it.
type Keeper struct {
	Config
	mover   *mover
	drainer *drainer

	started chan struct{} // closed once member is set
	member  *member.Member

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

// NewKeeper returns a Keeper whose calls wait for Start.
func NewKeeper(config Config) *Keeper {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.RepairRate = cmp.Or(config.RepairRate, DefaultRepairRate)
	k := &Keeper{Config: config, mover: newMover(config), started: make(chan struct{})}
	k.drainer = &drainer{Config: config, mover: k.mover}
	k.life, k.end = context.WithCancel(context.Background())
	return k
}

// Start begins the repairs and the audit. The member is nil if the node has no tracker.
func (k *Keeper) Start(e *engine.Engine, m *member.Member) {
	k.member, k.drainer.member, k.drainer.engine = m, m, e
	close(k.started)
	if k.Addr != "" {
		k.running.Go(func() { k.mover.repairUntilClosed(k.life, m.Repairs()) })
		k.running.Go(func() { k.auditOnce(k.life) })
	}
}

func (k *Keeper) awaitStart(ctx context.Context) error {
	select {
	case <-k.started:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close ends the repairs, and a drain that is under way.
func (k *Keeper) Close() error {
	k.end()
	k.drainer.wait()
	k.running.Wait()
	return nil
}

// Draining reports whether a drain has begun. Only a restart ends that.
func (k *Keeper) Draining() bool { return k.mover.draining() }

// Import stores an upload. It implements [engine.Importer].
func (k *Keeper) Import(ctx context.Context, id shuffle.OutputID, index *shuffle.Index, fill func(*os.File) error) error {
	if err := k.awaitStart(ctx); err != nil {
		return err
	}
	if k.Draining() {
		return shuffle.ErrUnavailable.Errorf("the node is draining, and takes nothing new")
	}
	if k.member == nil {
		return k.Store.Import(ctx, id, index, fill)
	}
	// The body can be received only once, so only a refusal before it is tried again.
	var filled bool
	var outcome error
	store := func() error {
		if !filled {
			outcome = k.Store.Import(ctx, id, index, func(file *os.File) error {
				filled = true
				return fill(file)
			})
		}
		return outcome
	}
	err := member.Begin(ctx, k.Tracker, k.Store, id.ID, store)
	if errors.Is(err, shuffle.ErrExists) && k.member.Check(ctx, id.ID) == nil {
		// What had the name may have been left by a removal that this node missed.
		err = member.Begin(ctx, k.Tracker, k.Store, id.ID, store)
	}
	if err == nil && filled {
		// The news of a removal may have come before there were files to delete.
		k.member.Recheck(id.ID)
	}
	return err
}

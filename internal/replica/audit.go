package replica

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// A node may come back at its address with an empty disk, and the tracker cannot tell.
// So once it has joined, a node audits the copies that are registered at its address,
// and reports those that it lacks. Their other holders then repair them.
//
// An output with no other copy stays registered: nothing could repair it, and its disk
// may yet be mounted.

// auditOnce waits until the node has joined, and tries until one audit has succeeded.
func (k *Keeper) auditOnce(ctx context.Context) {
	select {
	case <-k.member.Joined():
	case <-ctx.Done():
		return
	}
	for pause := minRepairPause; ; pause = min(2*pause, maxRepairPause) {
		err := k.audit(ctx)
		if err == nil || errors.Is(err, shuffle.ErrUnsupported) || errors.Is(err, shuffle.ErrClosed) || sleep(ctx, pause) != nil {
			return
		}
		k.Logger.Debug("cannot check the copies that are registered here, and trying again", "error", err)
	}
}

func (k *Keeper) audit(ctx context.Context) error {
	shuffles, err := k.Tracker.Shuffles(ctx, "")
	if err != nil {
		return err
	}
	for _, info := range shuffles {
		if info.Outputs == info.Done {
			continue // No map has a second copy.
		}
		err := k.auditShuffle(ctx, info)
		if err != nil && !errors.Is(err, shuffle.ErrRemoved) && !errors.Is(err, shuffle.ErrNotRegistered) {
			return err
		}
	}
	return nil
}

func (k *Keeper) auditShuffle(ctx context.Context, info tracker.Info) error {
	addrs, err := k.Tracker.Addresses(ctx, info.ID)
	if err != nil || !slices.Contains(addrs, k.Addr) {
		return err
	}
	for first := 0; first < info.Maps; first += wire.TrackerMaxItems {
		request := wire.TrackerLocate{Shuffle: info.ID, Epoch: info.Epoch, Partitions: shuffle.Partition(0)}
		for m := first; m < min(first+wire.TrackerMaxItems, info.Maps); m++ {
			request.Maps = append(request.Maps, m)
		}
		sources, err := member.Locate(ctx, k.Tracker, request)
		if err != nil {
			return err
		}
		lost, err := k.Tracker.ReportLost(ctx, info.ID, k.lacking(ctx, info.ID, sources))
		if err != nil {
			return err
		}
		if lost > 0 {
			k.Logger.Warn("dropped registered copies that are gone or damaged here", "shuffle", info.ID.String(), "copies", lost)
		}
	}
	return nil
}

// lacking returns the copies at this address that the store lacks, of those sources
// that have a copy elsewhere.
func (k *Keeper) lacking(ctx context.Context, id shuffle.ID, sources []shuffle.Source) (lost []*shuffle.BlockError) {
	elsewhere := func(at shuffle.Location) bool { return at.Addr != k.Addr }
	for _, source := range sources {
		if !slices.ContainsFunc(source.Locations, elsewhere) {
			continue
		}
		output := id.Output(source.Map, source.Attempt)
		for _, at := range source.Locations {
			if !elsewhere(at) && k.lacks(ctx, output, source.Content) {
				lost = append(lost, &shuffle.BlockError{Block: output.Block(0), Location: at, Content: source.Content, Err: shuffle.ErrLost})
			}
		}
	}
	return lost
}

// lacks is false for an output on a disk that cannot be read, which may recover.
func (k *Keeper) lacks(ctx context.Context, id shuffle.OutputID, content shuffle.ContentID) bool {
	file, index, err := k.Store.Open(ctx, id)
	if err != nil {
		return isGone(err)
	}
	_ = file.Close()
	return content != 0 && index.Content != content
}

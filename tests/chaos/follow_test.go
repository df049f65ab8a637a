//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
)

const (
	followingWay  = "following the maps"
	followedEarly = "exact, following maps that had yet to commit"
)

// followScene shows a shuffle to the readers before its maps have run, and then loses
// some of them. It is lossy, because a following read reports every loss.
func (d *driver) followScene() []step {
	d.lossy, d.followable, d.incomplete = true, true, true
	return []step{
		d.register, d.publish, d.linger, d.complete, d.admitAllReaders,
		d.damage(deleteFile), d.linger, d.audit, d.damage(flipOnDisk), d.linger,
		d.awaitFollowers, d.audit, d.checkKept, d.remove,
	}
}

func (d *driver) admitAllReaders(context.Context) error {
	d.with(func() { d.incomplete = false })
	return nil
}

// awaitFollowers runs lost maps until the following reads have ended. Without it, the
// removal would end a read that hangs.
func (d *driver) awaitFollowers(ctx context.Context) error {
	var followers int
	d.with(func() { d.followable, followers = false, d.followers })
	if err := d.complete(ctx); err != nil || followers == 0 {
		return err
	}
	return pending{fmt.Errorf("%d following reads have not ended", followers)}
}

// errNotFollowable stands for a following read that was not begun.
var errNotFollowable = errors.New("the driver no longer runs lost maps")

func (q *query) following(ctx context.Context) error {
	var admitted, early bool
	q.with(func() {
		admitted, early = q.followable, q.incomplete
		if admitted {
			q.followers++
		}
	})
	if !admitted {
		return errNotFollowable
	}
	defer q.with(func() { q.followers-- })
	q.options.Follow, q.options.InOrder = true, q.rng.IntN(2) == 0
	err := q.blocks(ctx)
	if err == nil && early {
		q.events.add(followedEarly)
	}
	return err
}

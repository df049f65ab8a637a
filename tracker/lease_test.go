package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestALeaseLastsWhileItsHolderLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, registry := t.Context(), open(t, tracker.Options{Expiry: time.Minute})
		observer, cut := registry.Client(), make(chan struct{})
		driver := registry.HookedClient(tracker.ClientOptions{}, func(_ context.Context, request, _ wire.Message, pass func() error) error {
			select {
			case <-cut:
				if registry.Stats().Leases > 0 {
					return shuffle.ErrUnavailable
				}
			default:
			}
			return pass()
		})
		defer driver.Close()
		lease, err := driver.Lease(ctx, id.App, 10*time.Second)
		must(t, err)
		released, err := driver.Lease(ctx, "released", time.Second)
		must(t, errors.Join(err, released.Release(ctx), driver.Register(ctx, id, 1, 1)))
		time.Sleep(10 * time.Minute)
		close(cut)
		time.Sleep(7 * time.Second)
		_, err = observer.Describe(ctx, id)
		must(t, errors.Join(err, lease.Err(), observer.Register(ctx, shuffle.ID{App: "released"}, 1, 1)))

		<-lease.Done()
		wantKind(t, lease.Err(), shuffle.ErrRemoved)
		_, err = observer.Describe(ctx, id)
		wantKind(t, err, shuffle.ErrRemoved)
		_, err = driver.Lease(ctx, id.App, time.Second)
		wantKind(t, err, shuffle.ErrRemoved)
	})
}

func TestARestartEndsNoLeaseEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, options := t.Context(), tracker.Options{Dir: t.TempDir()}
		registry := open(t, options)
		driver := registry.Client()
		for app := range 20 {
			_, err := driver.Lease(ctx, fmt.Sprint(app), time.Minute)
			must(t, errors.Join(err, driver.Register(ctx, shuffle.ID{App: fmt.Sprint(app)}, 1, 1)))
		}
		must(t, driver.Close())
		for range 3 {
			time.Sleep(59 * time.Second)
			if stats := registry.Stats(); stats.Shuffles != 20 || stats.Leases != 20 {
				t.Fatalf("%+v", stats)
			}
			must(t, registry.Close())
			time.Sleep(time.Hour)
			registry = open(t, options)
		}
		time.Sleep(61 * time.Second)
		must(t, registry.Close())
		if stats := open(t, options).Stats(); stats.Shuffles != 0 || stats.Leases != 0 {
			t.Errorf("%+v", stats)
		}
	})
}

func TestABadDiskEndsNoLease(t *testing.T) {
	for _, fault := range []string{"hangs", "fails"} {
		t.Run(fault, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const apps = 20
				ctx, registry := t.Context(), open(t, tracker.Options{Dir: t.TempDir()})
				driver := registry.Client()
				defer driver.Close()
				for app := range apps {
					_, err := driver.Lease(ctx, fmt.Sprint(app), time.Second)
					must(t, errors.Join(err, driver.Register(ctx, shuffle.ID{App: fmt.Sprint(app)}, 1, 1)))
				}
				mended := time.Now().Add(time.Minute)
				registry.InterceptDisk(func() error {
					if fault == "fails" && time.Now().Before(mended) {
						return shuffle.ErrIO
					}
					time.Sleep(time.Until(mended))
					return nil
				})
				_ = driver.Register(ctx, id, 1, 1) // It takes effect when the disk is back.
				time.Sleep(2 * time.Minute)
				if stats := registry.Stats(); stats.Shuffles != apps+1 || stats.Leases != apps {
					t.Fatalf("%d shuffles and %d leases are left", stats.Shuffles, stats.Leases)
				}
				must(t, driver.Close())
				time.Sleep(2 * time.Second)
				if stats := registry.Stats(); stats.Shuffles != 1 {
					t.Errorf("%d shuffles outlive their driver", stats.Shuffles)
				}
			})
		})
	}
}

package uploader_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// streamLength returns how many bytes an upload sends on a new connection.
func streamLength(r *rig, s *source) int {
	other := newRig(r, r.portable)
	var n atomic.Int64
	other.startBehindProxy(engine.Options{}, faultproxy.Hooks{Carried: func(d faultproxy.Direction, b []byte) {
		if d == faultproxy.Up {
			n.Add(int64(len(b)))
		}
	}})
	must(r, other.upload(0, s))
	return int(n.Load())
}

func TestACutOrAFlippedBitAtAnyByteLeavesNothing(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		proxy, random := r.startBehindProxy(engine.Options{}, faultproxy.Hooks{}), rand.New(rand.NewPCG(1, 2))
		strike := func(s *source, at int) {
			for _, action := range []faultproxy.Action{faultproxy.Cut, faultproxy.Reset, faultproxy.Flip} {
				proxy.Arm(faultproxy.Fault{Action: action, Direction: faultproxy.Up, After: at})
				want := shuffle.ErrUnavailable
				if action == faultproxy.Flip {
					want = shuffle.ErrGarbled
				}
				// A flip in the very first byte names another protocol.
				if err := r.upload(0, s); shuffle.KindOf(err) != want && (err == nil || at > 0) {
					r.Fatalf("%s at byte %d: %v", action, at, err)
				}
				testenv.Until(r, "the connection is closed", func() bool { return proxy.Connections() == 0 && r.engine.Stats().Connections == 0 })
				r.expectNothingLeft()
			}
		}
		small, large := newSource(r, 9, 0, 4), newSource(r, 2*piece+5, piece/2)
		for at := range streamLength(r, small) {
			strike(small, at)
		}
		length := streamLength(r, large)
		strike(large, length-1)
		for range 5 {
			strike(large, random.IntN(length))
		}
		must(r, r.upload(0, large))
		r.expectStored(0, large)
	})
}

func TestAnUploadWhoseAnswerWasLostCanBeRepeated(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		var proxy atomic.Pointer[faultproxy.Proxy]
		var once atomic.Bool
		proxy.Store(r.startBehindProxy(engine.Options{Uploads: importFunc(func(ctx context.Context, id shuffle.OutputID, x *shuffle.Index, fill fillFunc) error {
			err := r.store.Import(ctx, id, x, fill)
			if !once.Swap(true) {
				proxy.Load().Arm(faultproxy.Fault{Action: faultproxy.Cut, Direction: faultproxy.Down})
			}
			return err
		})}, faultproxy.Hooks{}))
		s := newSource(r, piece)
		r.expectKind(r.upload(0, s), shuffle.ErrUnavailable)
		must(r, r.upload(0, s))
		r.expectStored(0, s)
		if r.sent() != s.size {
			r.Errorf("%d bytes were sent", r.sent())
		}
	})
}

func TestADamagedSourceIsToldFromTheNetwork(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{})
		s := newSource(r, 3*piece)
		_, err := s.file.WriteAt([]byte{^s.data[piece]}, piece)
		must(r, err)
		r.expectKind(r.upload(0, s), shuffle.ErrCorrupt)
		must(r, s.file.Truncate(piece/2))
		r.expectKind(r.upload(0, s), shuffle.ErrCorrupt)
		must(r, s.file.Close())
		r.expectKind(r.upload(0, s), shuffle.ErrIO)
		r.expectNothingLeft()
	})
}

// fillInto is an Importer that fills a file of the test's choice, and ignores a failure.
func fillInto(path string, flag int) importFunc {
	return func(_ context.Context, _ shuffle.OutputID, _ *shuffle.Index, fill fillFunc) error {
		file, err := os.OpenFile(path, flag, 0o600)
		if err != nil {
			return err
		}
		_ = fill(file)
		return file.Close()
	}
}

func TestAFailedWriteReachesTheSenderInMidBody(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /dev/full")
	}
	s := newSource(t, 48*piece) // more than the sockets hold
	for want, importer := range map[shuffle.Kind]importFunc{
		shuffle.ErrNoSpace: fillInto("/dev/full", os.O_RDWR),
		shuffle.ErrIO:      fillInto(filepath.Join(t.TempDir(), "read-only"), os.O_RDONLY|os.O_CREATE),
	} {
		t.Run(want.Name(), func(t *testing.T) {
			onBothDrivers(t, func(r *rig) {
				r.start(engine.Options{Uploads: importer})
				for m := range 5 {
					r.expectKind(r.upload(m, s), want)
				}
				if r.sent() >= 5*s.size {
					r.Error("the sender went on to the end")
				}
			})
		})
	}
}

func TestStalledSendersHoldNoWorker(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{DiskWorkers: 1})
		s, free := newSource(r, 600_000), r.client
		senders := r.pauseAfter(300_000)
		var results []<-chan error
		for m := range 40 {
			results = append(results, r.uploadLater(m, s))
		}
		senders.await(r, len(results))
		must(r, free.Upload(r.ctx, r.addr, demo.Output(100, 0), s.file, s.index))
		senders.resume()
		for m, result := range results {
			must(r, <-result)
			r.expectStored(m, s)
		}
	})
}

func TestTheServerGivesUpOnASilentSender(t *testing.T) {
	for name, after := range map[string]int{"in the index": 40_000, "in the body": 200_000} {
		t.Run(name, func(t *testing.T) {
			onBothDrivers(t, func(r *rig) {
				r.start(engine.Options{IdleTimeout: 300 * time.Millisecond})
				r.pauseAfter(after)
				r.expectKind(r.upload(0, newSource(r, slices.Repeat([]int64{20}, 20000)...)), shuffle.ErrUnavailable)
				r.expectNothingLeft()
			})
		})
	}
}

func TestAHungDiskStopsTheSenderAndNoLoop(t *testing.T) {
	s := newSource(t, 48*piece)
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{DiskWorkers: 1, Loops: 1})
		release := r.holdDisk()
		result := r.uploadLater(0, s)
		testenv.Until(r, "a write is queued", func() bool { return r.engine.Stats().Disks[0].Queued > 0 })
		caller := mux.NewCaller(r.addr, mux.Config{})
		defer caller.Close()
		must(r, caller.Call(r.ctx, wire.KindPing, nil, nil))
		if got := r.stats(); got.Bytes != 0 || r.sent() == s.size {
			r.Errorf("%d bytes were sent, and the server has %+v", r.sent(), got)
		}
		release()
		must(r, <-result)
		r.expectStored(0, s)
	})
}

func TestPastALimitTheServerIsBusy(t *testing.T) {
	for name, options := range map[string]engine.Options{"uploads": {MaxUploads: 3}, "indexes": {MaxUploadIndexBytes: 3*26 + 25}} {
		t.Run(name, func(t *testing.T) {
			onBothDrivers(t, func(r *rig) {
				r.start(options)
				s, senders := newSource(r, 10000), r.pauseAfter(5000) // its index takes 26 bytes
				results := []<-chan error{r.uploadLater(0, s), r.uploadLater(1, s), r.uploadLater(2, s)}
				senders.await(r, len(results))
				r.expectKind(r.upload(3, s), shuffle.ErrBusy)
				senders.resume()
				for _, result := range results {
					must(r, <-result)
				}
				must(r, r.upload(3, s))
			})
		})
	}
}

func TestOneAppLeavesRoomForOthers(t *testing.T) {
	for name, options := range map[string]engine.Options{"uploads": {MaxUploads: 4}, "indexes": {MaxUploadIndexBytes: 4 * 26}} {
		t.Run(name, func(t *testing.T) {
			onBothDrivers(t, func(r *rig) {
				r.start(options)
				direct := r.client
				s, senders := newSource(r, 10000), r.pauseAfter(5000) // its index takes 26 bytes
				results := []<-chan error{r.uploadLater(0, s), r.uploadLater(1, s), r.uploadLater(2, s)}
				senders.await(r, len(results))
				r.expectKind(direct.Upload(r.ctx, r.addr, demo.Output(3, 0), s.file, s.index), shuffle.ErrBusy)
				must(r, direct.Upload(r.ctx, r.addr, shuffle.ID{App: "other"}.Output(0, 0), s.file, s.index))
				senders.resume()
				for _, result := range results {
					must(r, <-result)
				}
				must(r, r.upload(3, s))
			})
		})
	}
}

// A warningCounter counts the writes of a logger.
type warningCounter struct{ atomic.Int64 }

func (c *warningCounter) Write(b []byte) (int, error) {
	c.Add(1)
	return len(b), nil
}

func TestAnUploadToARemovedShuffleIsNoWarning(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		var warnings warningCounter
		r.start(engine.Options{Logger: slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))})
		_, err := r.store.Remove(r.ctx, shuffle.ShuffleScope(demo))
		must(r, err)
		r.expectKind(r.upload(0, newSource(r, 100)), shuffle.ErrRemoved)
		must(r, r.engine.Close())
		if n := warnings.Load(); n > 0 {
			r.Errorf("%d warnings", n)
		}
	})
}

func TestShutdownFinishesTheUploadsUnderWay(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{})
		s := newSource(r, 2*piece)
		must(r, r.upload(0, s)) // leaves an idle connection, which must not hold up the shutdown
		senders := r.pauseAfter(piece)
		results := []<-chan error{r.uploadLater(1, s), r.uploadLater(2, s)}
		senders.await(r, len(results))
		stopped := make(chan error)
		go func() { stopped <- r.engine.Shutdown(r.ctx) }()
		testenv.Until(r, "the idle connection is closed", func() bool { return r.engine.Stats().Connections == 2 })
		senders.resume()
		for i, result := range results {
			must(r, <-result)
			r.expectStored(i+1, s)
		}
		must(r, <-stopped)
	})
}

func TestAnUploadEndsWithEitherSideOrItsContext(t *testing.T) {
	for name, want := range map[string]error{"server": shuffle.ErrUnavailable, "uploader": shuffle.ErrClosed, "context": context.Canceled} {
		t.Run(name, func(t *testing.T) {
			onBothDrivers(t, func(r *rig) {
				r.start(engine.Options{})
				s, senders := newSource(r, 2*piece), r.pauseAfter(piece)
				ctx, cancel := context.WithCancel(r.ctx)
				defer cancel()
				r.ctx = ctx
				results := []<-chan error{r.uploadLater(0, s), r.uploadLater(1, s), r.uploadLater(2, s)}
				senders.await(r, len(results))
				switch name {
				case "server":
					must(r, r.engine.Close())
					if got := r.stats(); got.Active != 0 {
						r.Errorf("after Close: %+v", got)
					}
				case "uploader":
					must(r, r.client.Close())
				default:
					cancel()
				}
				for _, result := range append(results, r.uploadLater(3, s)) {
					if err := <-result; !errors.Is(err, want) {
						r.Errorf("got %v, want %v", err, want)
					}
				}
				r.expectNothingLeft()
			})
		})
	}
}

func TestAThousandUploadsAtOnce(t *testing.T) {
	if testing.Short() {
		t.Skip("takes 4,000 descriptors")
	}
	const uploads = 1000
	r := newRig(t, false)
	r.start(engine.Options{})
	s, senders := newSource(r, 5000, 5000), r.pauseAfter(5000)
	var results []<-chan error
	for m := range uploads {
		results = append(results, r.uploadLater(m, s))
	}
	senders.await(t, uploads)
	if got := r.stats(); got.Active != uploads {
		t.Errorf("%+v", got)
	}
	senders.resume()
	for m, result := range results {
		must(t, <-result)
		r.expectStored(m, s)
	}
}

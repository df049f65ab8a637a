package uploader_test

import (
	"context"
	"crypto/tls"
	"runtime"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/uploader"
)

func TestOutputsOfEveryShapeArriveExactlyOnOneConnection(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{})
		wide := make([]int64, shuffle.MaxPartitions)
		for p := 0; p < len(wide); p += 50 {
			wide[p] = int64(p % 7)
		}
		described := newSource(r, 10)
		described.index.Metadata = testenv.Bytes(1, shuffle.MaxMetadata)
		sources := []*source{
			newSource(r, 1),
			newSource(r, 0),
			newSource(r, 0, 0, 0),
			newSource(r, 0, piece, 0, piece-1, 3*piece+1, 5, 0),
			newSource(r, slices.Repeat([]int64{300}, 10000)...),
			newSource(r, wide...),
			described,
			newSourceAt(r, []shuffle.Extent{ // out of order, with gaps and an overlap
				{Offset: 2 * piece, Length: piece + 9}, {Offset: 7, Length: 100}, {Offset: 50}, {Offset: 107, Length: 3},
				{Offset: 0, Length: 40000}, {Offset: piece, Length: 1}, {Offset: 500, Length: 200000},
			}),
		}
		var total int64
		for i, s := range sources {
			must(r, r.upload(i, s))
			r.expectStored(i, s)
			total += s.size
		}
		if got := r.engine.Stats(); got.Accepted != 1 || got.Uploads.Done != int64(len(sources)) || got.Uploads.Bytes != total || got.Uploads.Active != 0 {
			r.Errorf("%d connections and %+v, for %d bytes", got.Accepted, got.Uploads, total)
		}
	})
}

func TestCountersTellZeroCopyFromCopy(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{})
		s := newSource(r, 3*piece, 100)
		must(r, r.upload(0, s))
		var spliced, sent int64
		if runtime.GOOS == "linux" {
			sent = s.size
			if !r.portable {
				spliced = s.size
			}
		}
		if got := r.stats(); got.SplicedBytes != spliced || got.CopiedBytes != s.size-spliced {
			r.Errorf("the server counts %+v", got)
		}
		if got := r.client.Stats(); got.SendfileBytes != sent || got.CopiedBytes != s.size-sent || got.Done != 1 {
			r.Errorf("the client counts %+v", got)
		}
		if disks := r.engine.Stats().Disks; len(disks) != 1 || disks[0].Name != r.store.Disk(demo.Output(0, 0)) || disks[0].Finished == 0 {
			r.Errorf("the writes did not go through the queue of the store's disk: %+v", disks)
		}
	})
}

func TestARepeatSendsNoBody(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{})
		s := newSource(r, 2*piece, 100)
		var racing []<-chan error
		for range 8 {
			racing = append(racing, r.uploadLater(0, s))
		}
		for _, result := range racing {
			must(r, <-result)
		}
		before := r.sent()
		must(r, r.upload(0, s))

		other := newSource(r, 5)
		other.index.Content++
		r.expectKind(r.upload(0, other), shuffle.ErrExists)
		if r.sent() != before {
			r.Errorf("%d more bytes were sent", r.sent()-before)
		}
		r.expectStored(0, s)
	})
}

func TestARefusalComesBeforeTheBody(t *testing.T) {
	secret, err := shuffle.ParseKey("secret")
	must(t, err)
	otherKey, err := secret.ForApp("other")
	must(t, err)
	refuse := func(err error) engine.Options {
		return engine.Options{Uploads: importFunc(func(context.Context, shuffle.OutputID, *shuffle.Index, fillFunc) error { return err })}
	}
	for name, c := range map[string]struct {
		server engine.Options
		key    shuffle.Key
		want   shuffle.Kind
	}{
		"another app's key":    {engine.Options{Key: secret}, otherKey, shuffle.ErrUnauthorized},
		"another app's server": {engine.Options{Key: otherKey}, secret, shuffle.ErrUnauthorized},
		"no key":               {server: engine.Options{Key: secret}, want: shuffle.ErrUnauthorized},
		"index too large":      {server: engine.Options{MaxUploadIndexBytes: 100_000}, want: shuffle.ErrLimit},
		"quota":                {server: refuse(shuffle.ErrLimit.Errorf("quota")), want: shuffle.ErrLimit},
		"floor":                {server: refuse(shuffle.ErrNoSpace.Errorf("floor")), want: shuffle.ErrNoSpace},
	} {
		t.Run(name, func(t *testing.T) {
			onBothDrivers(t, func(r *rig) {
				r.start(c.server)
				r.client = r.newClient(uploader.Options{Key: c.key})
				r.expectKind(r.upload(0, newSource(r, slices.Repeat([]int64{3}, 30000)...)), c.want)
				if r.sent() != 0 {
					r.Errorf("%d bytes were sent", r.sent())
				}
				r.expectNothingLeft()
			})
		})
	}
}

func TestAServerTakesNoUploadsUnlessAsked(t *testing.T) {
	r := newRig(t, false)
	e, err := engine.Start(testenv.Listen(t), engine.Options{Resolver: r.store})
	must(t, err)
	defer e.Close()
	r.engine, r.addr = e, e.Addr().String()
	r.expectKind(r.upload(0, newSource(r, 100)), shuffle.ErrUnsupported)
	r.expectNothingLeft()
	if got := r.stats(); got.Failed != 1 {
		t.Errorf("%+v", got)
	}
}

func TestTLSAndAnAppsKey(t *testing.T) {
	r, identity := newRig(t, false), sparktest.NewIdentity(t)
	secret, err := shuffle.ParseKey("secret")
	must(t, err)
	key, err := secret.ForApp(demo.App)
	must(t, err)
	r.start(engine.Options{Key: secret, TLS: &tls.Config{Certificates: []tls.Certificate{identity.Certificate}}})
	r.client = r.newClient(uploader.Options{Key: key, TLS: &tls.Config{RootCAs: identity.Pool}})
	s := newSource(r, 2*piece+1, 0, 9)
	for m := range 2 {
		must(t, r.upload(m, s))
		r.expectStored(m, s)
	}
	if got := r.stats(); got.CopiedBytes != 2*s.size || r.client.Stats().CopiedBytes != 2*s.size {
		t.Errorf("%+v, %+v", got, r.client.Stats())
	}
}

func TestBadArgumentsAreRefusedWithoutDialling(t *testing.T) {
	r := newRig(t, false)
	r.start(engine.Options{})
	for _, spoil := range []func(*source){
		func(s *source) { s.file = nil },
		func(s *source) { s.index = nil },
		func(s *source) { s.index.Blocks = nil },
		func(s *source) { s.index.Content = 0 },
		func(s *source) { s.index.Checksums = nil },
	} {
		s := *newSource(r, 10)
		spoil(&s)
		r.expectKind(r.upload(0, &s), shuffle.ErrInvalid)
	}
	r.expectKind(r.upload(-1, newSource(r, 10)), shuffle.ErrInvalid)
	if n := r.engine.Stats().Accepted; n != 0 {
		t.Errorf("%d connections", n)
	}
	_, err := uploader.New(uploader.Options{Timeout: -1})
	r.expectKind(err, shuffle.ErrInvalid)
}

func TestAConnectionThatTheServerClosedIsReplaced(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		proxy, s := r.startBehindProxy(engine.Options{}, faultproxy.Hooks{}), newSource(r, 100)
		must(r, r.upload(0, s))
		proxy.Arm(faultproxy.Fault{Action: faultproxy.Cut, Direction: faultproxy.Up})
		must(r, r.upload(1, s))
		r.expectStored(1, s)
		if n := r.engine.Stats().Accepted; n != 2 {
			r.Errorf("%d connections", n)
		}
	})
}

func TestUploadsLeaveNoDescriptor(t *testing.T) {
	r := newRig(t, false)
	r.start(engine.Options{})
	s := newSource(r, 2*piece)
	before := testenv.Descriptors(t)
	for m := range 5 {
		must(t, r.upload(m, s))
	}
	must(t, r.client.Close())
	testenv.Until(t, "the descriptors are closed", func() bool { return testenv.Descriptors(t) <= before })
}

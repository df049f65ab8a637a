package uploader_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/uploader"
)

// A pipeListener accepts connections that have no buffer at all.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.close()
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	l.conns <- server
	return client, nil
}

// inFakeTime runs a test under synctest, over net.Pipe, with one worker for the disk.
// The test starts the engine by naming its Importer, or nil for the store.
func inFakeTime(t *testing.T, test func(r *rig, start func(engine.Importer))) {
	synctest.Test(t, func(t *testing.T) {
		l := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
		l.close = sync.OnceFunc(func() { close(l.closed) })
		r := newRig(t, true)
		r.ctx, r.listener = t.Context(), l
		r.client = r.newClient(uploader.Options{Dial: l.dial})
		test(r, func(importer engine.Importer) { r.start(engine.Options{Uploads: importer, DiskWorkers: 1}) })
	})
}

func TestIdleConnectionsAreClosed(t *testing.T) {
	inFakeTime(t, func(r *rig, start func(engine.Importer)) {
		start(nil)
		s := newSource(r, piece+1, 0, 7)
		for m := range 3 {
			must(r, r.upload(m, s))
			r.expectStored(m, s)
			time.Sleep(29 * time.Second)
		}
		time.Sleep(2 * time.Second)
		if got := r.engine.Stats(); got.Accepted != 1 || got.Connections != 0 {
			r.Errorf("%d connections, of which %d are open", got.Accepted, got.Connections)
		}
	})
}

func TestASlowDiskIsNotASilentServer(t *testing.T) {
	inFakeTime(t, func(r *rig, start func(engine.Importer)) {
		start(nil)
		queue, began := r.diskQueue(), time.Now()
		for range 20 { // another app's jobs, with which the upload's take turns
			_, err := queue.Submit(func() { time.Sleep(10 * time.Second) }, time.Hour)
			must(r, err)
		}
		s := newSource(r, 2*piece)
		must(r, r.upload(0, s))
		r.expectStored(0, s)
		if took := time.Since(began); took < time.Minute || took > 3*time.Minute {
			r.Errorf("it took %v", took)
		}
		time.Sleep(200 * time.Second)
	})
}

func TestTheSenderGivesUpOnAHungDisk(t *testing.T) {
	inFakeTime(t, func(r *rig, start func(engine.Importer)) {
		start(nil)
		release, began := r.holdDisk(), time.Now()
		r.expectKind(r.upload(0, newSource(r, 2*piece)), shuffle.ErrUnavailable)
		if took := time.Since(began); took < 30*time.Second || took > 40*time.Second {
			r.Errorf("it took %v", took)
		}
		release()
		r.expectNothingLeft()
	})
}

func TestTheTimeForACommitGrowsWithTheOutput(t *testing.T) {
	inFakeTime(t, func(r *rig, start func(engine.Importer)) {
		start(importFunc(func(ctx context.Context, _ shuffle.OutputID, _ *shuffle.Index, _ fillFunc) error {
			select {
			case <-time.After(3 * time.Minute):
			case <-ctx.Done():
			}
			return ctx.Err()
		}))
		s := newSource(r, 1)
		r.expectKind(r.upload(0, s), shuffle.ErrUnavailable)
		s.index.Blocks[0].Length, s.index.Checksums = 1<<30, make([]uint32, 1024)
		must(r, r.upload(0, s))
	})
}

func TestUploadsDoNotQueueForeverBehindAHungImporter(t *testing.T) {
	inFakeTime(t, func(r *rig, start func(engine.Importer)) {
		start(importFunc(func(ctx context.Context, _ shuffle.OutputID, _ *shuffle.Index, _ fillFunc) error {
			<-r.ctx.Done()
			return ctx.Err()
		}))
		s := newSource(r, 1)
		var results []<-chan error
		for m := range 20 {
			results = append(results, r.uploadLater(m, s))
		}
		kinds := map[shuffle.Kind]int{}
		for _, result := range results {
			kinds[shuffle.KindOf(<-result)]++
		}
		if kinds[shuffle.ErrUnavailable] != 16 || kinds[shuffle.ErrBusy] != 4 {
			r.Errorf("the uploads ended as %v", kinds)
		}
	})
}

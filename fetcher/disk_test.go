package fetcher_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// The disk takes longer than both the server's patience and the client's timeout.
func TestASlowDiskWithALongQueueIsNeverBusy(t *testing.T) {
	t.Parallel()
	const maps, latency = 3500, time.Millisecond
	for _, local := range []bool{false, true} {
		c := newCluster(t).add(maps, 10)
		var arm sync.Mutex
		c.Before = func(context.Context, shuffle.OutputID) error {
			arm.Lock()
			defer arm.Unlock()
			time.Sleep(latency)
			return nil
		}
		options, addr := fetcher.Options{Timeout: 2 * time.Second, Retries: -1}, c.serve()
		if local {
			options.Local, options.LocalAddr = c.Files, addr
		}
		if m := c.readAll(c.fetcher(options), c.request(addr)); m.Retries > 0 || m.TotalBlocks != maps {
			t.Errorf("local %v: %+v", local, m)
		}
	}
}

// A hungDisk has the outputs of a cluster, and opens none until it is mended.
type hungDisk struct {
	*testfiles.Files
	mended chan struct{}
}

func (d hungDisk) Open(ctx context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	<-d.mended
	return d.Files.Open(ctx, id)
}

func TestAHungLocalDiskHangsNeitherAReadNorClose(t *testing.T) {
	t.Parallel()
	c := newCluster(t).add(100, 300).add(3, 2*piece)
	local := hungDisk{c.Files, make(chan struct{})}
	defer close(local.mended)
	f, err := fetcher.New(fetcher.Options{Local: local, LocalAddr: "local:1", Timeout: time.Second, Retries: -1})
	must(t, err)

	copied := c.request("local:1", c.serve())
	copied.OnLost = func(lost *shuffle.BlockError) { t.Errorf("told of %v", lost) }
	if m := c.readAll(f, copied); m.RemoteBlocks != 103 {
		t.Errorf("%+v", m)
	}
	_ = c.failure(f, c.request("local:1"), shuffle.ErrBusy)
	c.start(f, c.request("local:1"))
	if err := f.Close(); !errors.Is(err, shuffle.ErrIO) {
		t.Errorf("Close gave %v, with operations still on the disk", err)
	}
}

func TestAFetchIntoASlowFileHoldsUpNoOtherRead(t *testing.T) {
	c := newCluster(t).add(24, piece)
	server, err := engine.Start(testenv.Listen(t), engine.Options{Resolver: c.Files, DiskWorkers: 1})
	must(t, err)
	defer server.Close()
	f := c.fetcher(fetcher.Options{ConnectionsPerAddress: 1, MaxBytesPerAddress: 2 * piece, DiskScheduler: server.DiskScheduler()})
	request := c.request(server.Addr().String())

	// The only worker of the file's disk is taken, so no write can begin.
	dir := t.TempDir()
	var jobs sync.WaitGroup
	mended, mend := context.WithCancel(c.ctx)
	defer mend()
	_, err = disk.Shared(server.DiskScheduler()).Queue(dir, "other", &jobs).Submit(func() { <-mended.Done() }, time.Hour)
	must(t, err)
	file, err := os.Create(filepath.Join(dir, "fetched"))
	must(t, err)
	defer file.Close()
	var written atomic.Bool
	done := make(chan error)
	go func() {
		_, err := f.FetchTo(c.ctx, request, file)
		written.Store(true)
		done <- err
	}()
	testenv.Until(t, "a write waits", func() bool {
		disks := server.Stats().Disks
		return disks[len(disks)-1].Name == dir && disks[len(disks)-1].Queued == 1
	})

	c.readAll(f, request)
	if written.Load() {
		t.Error("the file was written while its disk was held")
	}
	mend()
	must(t, <-done)
	if got, err := os.ReadFile(file.Name()); err != nil || string(got) != string(c.bytes(request, -1)) {
		t.Errorf("the file is wrong: %v", err)
	}
}

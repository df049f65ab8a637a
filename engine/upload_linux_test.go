//go:build !poll_opt

package engine_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/uploader"
)

func (r *rig) upload(o *testfiles.Output) error {
	file, index, err := r.Open(r.ctx, o.ID)
	must(r, err)
	defer file.Close()
	client, err := uploader.New(uploader.Options{})
	must(r, err)
	defer client.Close()
	return client.Upload(r.ctx, r.engine.Addr().String(), o.ID, file, index)
}

func TestUploadsAreCopiedWhereZeroCopyIsForbidden(t *testing.T) {
	if !inChild(t, nil) {
		return
	}
	forbid(t, unix.SYS_SPLICE)
	forbid(t, unix.SYS_SENDFILE)
	r := newBatchRig(t)
	r.start(engine.Options{Uploads: scratchImporter(t.TempDir())})
	must(t, r.upload(r.Add(id.Output(0, 0), 3*piece, 5)))
	if got := r.engine.Stats().Uploads; got.CopiedBytes != 3*piece+5 || got.SplicedBytes != 0 {
		t.Errorf("%+v", got)
	}
}

// A crowdedStore is a store whose disk someone else fills once an upload has been accepted.
type crowdedStore struct {
	*blockstore.Store
	filler string
}

func (s crowdedStore) Import(ctx context.Context, id shuffle.OutputID, index *shuffle.Index, fill func(*os.File) error) error {
	defer os.Remove(s.filler)
	return s.Store.Import(ctx, id, index, func(file *os.File) error {
		if err := os.WriteFile(s.filler, make([]byte, 5*piece), 0o600); err != nil {
			return err
		}
		return fill(file)
	})
}

func TestADiskThatFillsInMidBody(t *testing.T) {
	if !inChild(t, &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}) {
		return
	}
	for _, portable := range []bool{false, true} {
		r, dir := newBatchRig(t), t.TempDir()
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=8m"); err != nil {
			t.Skip(err)
		}
		t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
		store, err := blockstore.Open(r.ctx, blockstore.Options{Dirs: []string{filepath.Join(dir, "store")}})
		must(t, err)
		t.Cleanup(func() { must(t, store.Close()) })
		r.portable = portable
		r.start(engine.Options{Uploads: crowdedStore{store, filepath.Join(dir, "filler")}})

		err = r.upload(r.Add(id.Output(0, 0), 6*piece))
		if got := r.engine.Stats().Uploads; shuffle.KindOf(err) != shuffle.ErrNoSpace || got.Bytes == 0 {
			t.Fatalf("%v, with %+v", err, got)
		}
		// This fits beside the filler only if the failed upload has left nothing.
		must(t, r.upload(r.Add(id.Output(1, 0), 2*piece)))
	}
}

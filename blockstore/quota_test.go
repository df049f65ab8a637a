package blockstore

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// importSize is what each import of importOne takes on disk.
const importSize = 1000 + entrySize + 4 + footerSize

func importOne(ctx context.Context, s *Store, id shuffle.OutputID, before func() error) error {
	data := make([]byte, 1000)
	index := &shuffle.Index{Content: 1, Blocks: []shuffle.Extent{{Length: 1000}}, Checksums: []uint32{shuffle.Checksum(data)}}
	return s.Import(ctx, id, index, func(f *os.File) error {
		if before != nil {
			if err := before(); err != nil {
				return err
			}
		}
		return filling(data)(f)
	})
}

// wantRoomFor imports into a shuffle until it is refused.
func wantRoomFor(t *testing.T, s *Store, id shuffle.ID, imports int) {
	t.Helper()
	for m := range imports {
		must(t, importOne(t.Context(), s, id.Output(m, 0), nil))
	}
	err := importOne(t.Context(), s, id.Output(imports, 0), func() error { return errors.New("the file was filled") })
	wantKind(t, err, shuffle.ErrLimit)
}

func TestQuotaIsFreedByEveryRemoval(t *testing.T) {
	onEveryKind(t, Options{AppQuota: 4 * importSize}, func(t *testing.T, s *Store) {
		ctx, nth := t.Context(), func(n int) shuffle.ID { return shuffle.ID{App: "app", Shuffle: n} }
		wantKind(t, importOne(ctx, s, sampleID, func() error { return shuffle.ErrUnavailable }), shuffle.ErrUnavailable)
		wantRoomFor(t, s, nth(0), 4)
		must(t, importOne(ctx, s, nth(0).Output(0, 0), nil)) // a repeat takes no room
		wantRoomFor(t, s, shuffle.ID{App: "other"}, 4)

		remove(t, s, shuffle.OutputScope(nth(0).Output(0, 0)), 1)
		must(t, s.Discard(ctx, []shuffle.OutputInfo{{ID: nth(0).Output(1, 0), Content: 1}}))
		wantRoomFor(t, s, nth(1), 2)
		remove(t, s, shuffle.ShuffleScope(nth(0)), 2)
		wantRoomFor(t, s, nth(2), 2)
		remove(t, s, shuffle.ShuffleScope(nth(1)), 2)
		put(t, s, nth(3).Output(0, 0), blocksOf(1, 2*MaxMemoryOutput)) // a writer is not refused, but counts
		wantRoomFor(t, s, nth(4), 0)
	})
}

func TestQuotaSurvivesARestartAndSeesOtherProcesses(t *testing.T) {
	opts := Options{Dirs: tempDirs(t, 2), AppQuota: 4 * importSize}
	first, _ := quietStore(t, opts)
	for m := range 3 {
		must(t, importOne(t.Context(), first, sample.Output(m, 0), nil))
	}
	must(t, first.Close())
	s, _ := quietStore(t, opts)
	wantRoomFor(t, s, shuffle.ID{App: "app", Shuffle: 10}, 1)
	remove(t, storeIn(t, opts.Dirs...), shuffle.ShuffleScope(sample), 3)
	must(t, s.Sweep(t.Context()))
	wantRoomFor(t, s, shuffle.ID{App: "app", Shuffle: 11}, 3)
	must(t, errors.Join(s.Sweep(t.Context()), s.Sweep(t.Context())))
	if len(s.quota.apps) > 0 {
		t.Error("the account of an idle app was kept")
	}
}

func TestQuotaReadsDirectoriesOnce(t *testing.T) {
	s, f := quietStore(t, Options{AppQuota: 10 * importSize})
	must(t, importOne(t.Context(), s, sampleID, nil))
	f.set(func(op, path string) error {
		if op == "list" {
			t.Errorf("an import read %s", path)
		}
		return nil
	})
	wantRoomFor(t, s, shuffle.ID{App: "app"}, 9)
}

func TestQuotaKeepsChangesMadeDuringACount(t *testing.T) {
	s, f := quietStore(t, Options{AppQuota: 3 * importSize})
	must(t, importOne(t.Context(), s, sampleID, nil))
	f.set(func(op, path string) error {
		if op == "stat" && path == pathOf(s, sampleID, dataSuffix) { // the directories have been read
			f.set(nil)
			must(t, importOne(t.Context(), s, sample.Output(0, 0), nil))
		}
		return nil
	})
	must(t, s.quota.sweep(t.Context()))
	wantRoomFor(t, s, shuffle.ID{App: "app"}, 1)
}

func TestThousandImportsAtOnce(t *testing.T) {
	const imports, admitted = 1000, 900
	s, _ := quietStore(t, Options{AppQuota: admitted * importSize})
	var arrived, group sync.WaitGroup
	var refused atomic.Int32
	proceed, before := make(chan none), liveHeap()
	arrived.Add(imports)
	for m := range imports {
		group.Go(func() {
			arrive := sync.OnceFunc(arrived.Done)
			defer arrive()
			err := importOne(t.Context(), s, sample.Output(m, 0), func() error {
				arrive()
				<-proceed
				return nil
			})
			if errors.Is(err, shuffle.ErrLimit) {
				refused.Add(1)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
	arrived.Wait()
	each := (liveHeap() - before) / imports
	close(proceed)
	group.Wait()
	if refused.Load() != imports-admitted || each > 8<<10 {
		t.Errorf("%d imports were refused, and each took %d bytes", refused.Load(), each)
	}
	wantFiles(t, s, 2*admitted)
}

func TestFloorCountsImportsUnderWay(t *testing.T) {
	s := storeIn(t)
	d := s.disks[0]
	free, _, err := d.fs.Space()
	must(t, err)
	if free < 4<<30 {
		t.Skip("others could change the free space by too large a share")
	}
	s.opts.MinFree = 1
	size := free * 2 / 3 // set aside, and never written
	first, err := s.begin(t.Context(), sample.Output(0, 0), size)
	must(t, err)
	index := &shuffle.Index{Blocks: []shuffle.Extent{{Length: size}}}
	wantKind(t, s.Import(t.Context(), sampleID, index, func(*os.File) error { return errors.New("the file was filled") }), shuffle.ErrNoSpace)
	must(t, importOne(t.Context(), s, sampleID, nil))
	must(t, errors.Join(d.state().Err, first.discard()))
	second, err := s.begin(t.Context(), sample.Output(1, 0), size)
	must(t, errors.Join(err, second.discard()))
	wantFiles(t, s, 2)
}

package blockstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Import stores a copy of an output under the index's content id. It calls fill
// with an empty file, open for reading and writing. Fill must write each block at
// its offset in the index, verify what it wrote, and leave the file open.
//
// If the store has a sound copy with this content id, Import succeeds without
// calling fill; a damaged one is replaced. If the name holds other content, it
// fails with [shuffle.ErrExists]. An index that lacks checksums or a content id
// is given them.
//
// The copy is always on disk when Import succeeds. Before it calls fill, it fails
// with [shuffle.ErrLimit] if the copy would pass Options.AppQuota, and with
// [shuffle.ErrNoSpace] if it would take every disk below its floor. Both count the
// other imports under way.
func (s *Store) Import(ctx context.Context, id shuffle.OutputID, index *shuffle.Index, fill func(*os.File) error) error {
	if err := id.Validate(); err != nil {
		return err
	}
	if err := s.importOutput(ctx, id, index, fill); err != nil {
		return fmt.Errorf("importing %v: %w", id, err)
	}
	return nil
}

func (s *Store) importOutput(ctx context.Context, id shuffle.OutputID, index *shuffle.Index, fill func(*os.File) error) error {
	if index == nil || len(index.Blocks) == 0 || fill == nil {
		return shuffle.ErrInvalid.Errorf("an index with at least one partition, and a function to fill the file, are needed")
	}
	if err := index.Validate(); err != nil {
		return err
	}
	x, size := *index, dataLength(index)
	if err := checkSize(&x); err != nil {
		return err
	}
	if have, err := s.findOnDisk(ctx, id); err == nil {
		s.noteUse(id.App)
		sound, err := s.isSound(ctx, have)
		have.close()
		if err == nil && sound {
			return sameContent(have.index, &x)
		}
	}

	d, err := s.newDraft(id)
	if err != nil {
		return err
	}
	defer d.drop()
	total := size + int64(indexSize(&x))
	if err := s.quota.reserve(ctx, d, total); err != nil {
		return err
	}
	if err := d.toDisk(ctx, total); err != nil {
		return err
	}
	data := d.file
	if size > minGrowth/2 {
		data.file.Reserve(0, size)
	}
	if err := fill(data.file.OS); err != nil {
		return data.blameFill(err)
	}
	info, err := data.file.OS.Stat()
	if err != nil {
		return shuffle.ErrIO.Errorf("after filling the data file: %w", err)
	}
	if info.Size() < size {
		return shuffle.ErrCorrupt.Errorf("the copy has %d bytes, and the index says %d", info.Size(), size)
	}
	data.size = info.Size()
	if len(x.Checksums) == 0 {
		if err := s.readWhole(ctx, func() error { return x.ComputeChecksums(data.file) }); err != nil {
			return err
		}
	}
	if x.Content == 0 {
		x.Content = s.nextContent()
	}
	winner, err := s.commitOnDisk(ctx, d, &x)
	if err != nil {
		return err
	}
	if winner != nil {
		if err := sameContent(winner, &x); err != nil {
			return err
		}
		return s.moveToDisk(ctx, id)
	}
	s.totals.update(func(stats *Stats) {
		stats.Imports++
		stats.ImportedBytes += size
	})
	return nil
}

func sameContent(have, want *shuffle.Index) error {
	if have.Content != want.Content {
		return shuffle.ErrExists.Errorf("the store has content %v under this name, not %v; remove that output first", have.Content, want.Content)
	}
	return nil
}

// blameFill sets the disk aside only if err came from this very file: a fill
// also fails for reasons of its own.
func (t *temp) blameFill(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == t.file.OS.Name() && !errors.Is(err, fs.ErrClosed) {
		return t.blame(err)
	}
	return err
}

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
	if have, err := s.find(ctx, id); err == nil {
		s.noteUse(id.App)
		damaged, err := Verify(ctx, have.data, have.index)
		have.close()
		if err == nil && len(damaged) == 0 {
			return sameContent(have.index, &x)
		}
	}

	data, err := s.begin(ctx, id, size)
	if err != nil {
		return err
	}
	defer data.drop()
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
	if len(x.Checksums) == 0 {
		if err := x.ComputeChecksums(data.file); err != nil {
			return err
		}
	}
	if x.Content == 0 {
		x.Content = s.nextContent()
	}
	winner, err := s.commit(ctx, id, data, &x)
	if err != nil || winner == nil {
		return err
	}
	return sameContent(winner, &x)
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

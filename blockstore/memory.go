package blockstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// MaxMemoryOutput is the most bytes that the blocks of an output in memory have
// together. See Options.MemoryBytes.
const MaxMemoryOutput = 1 << 20

// InMemory returns an output if it is in memory, and otherwise nil. It implements
// [shuffle.MemoryResolver].
func (s *Store) InMemory(id shuffle.OutputID) *shuffle.MemoryOutput {
	if s.opts.MemoryBytes == 0 {
		return nil
	}
	r, _ := s.table.find(id)
	if r.inMemory() {
		s.noteUse(id.App)
	}
	return r.memory
}

// cloneIndex returns a copy that shares nothing with x.
func cloneIndex(x *shuffle.Index) *shuffle.Index {
	return &shuffle.Index{Content: x.Content, Blocks: slices.Clone(x.Blocks), Checksums: slices.Clone(x.Checksums), Metadata: slices.Clone(x.Metadata)}
}

// errNotInMemory ends the move of an output that was removed, or moved by another
// call, meanwhile.
var errNotInMemory = shuffle.ErrLost.Errorf("the output is no longer in memory")

// moveToDisk writes an output to disk and frees its memory, if it is in memory.
// Readers find it throughout.
func (s *Store) moveToDisk(ctx context.Context, id shuffle.OutputID) error {
	r, _ := s.table.find(id)
	if !r.inMemory() {
		return nil
	}
	d, err := s.newDraft(id)
	if err != nil {
		return err
	}
	defer d.drop()
	d.moves = r.memory
	if err := d.toDisk(ctx, 0); err != nil {
		return err
	}
	if err := d.write(r.memory.Data()); err != nil {
		return err
	}
	if err := d.file.trim(); err != nil {
		return err
	}
	winner, err := s.commitOnDisk(ctx, d, r.memory.Index())
	if errors.Is(err, errNotInMemory) {
		return nil
	}
	if err != nil || winner == nil {
		return err
	}
	if err := sameContent(winner, r.memory.Index()); err != nil {
		return err
	}
	h, err := s.lockIf(ctx, func() bool { return false })
	if err != nil {
		return err
	}
	defer h.release()
	s.table.drop(shuffle.OutputScope(id), func(now row) bool { return now.memory == r.memory }) // a disk has a copy
	return nil
}

// moveAllToDisk is for a store that is closing. Its error counts the outputs that
// are lost, and names the first.
func (s *Store) moveAllToDisk() error {
	var lost int
	var first error
	ctx := bounded(s.life)
	for _, id := range s.table.outputs(shuffle.Scope{}) {
		err := s.moveToDisk(ctx, id)
		if err == nil || errors.Is(err, shuffle.ErrRemoved) {
			continue
		}
		lost++
		if first == nil {
			first = fmt.Errorf("%v: %w", id, err)
		}
	}
	if lost > 0 {
		return fmt.Errorf("%d outputs could not be moved from memory to disk, and are lost; the first is %w", lost, first)
	}
	return nil
}

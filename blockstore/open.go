package blockstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore/internal/vfs"
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// hedgeAfter is how long Open waits for an output's usual disk before it also
// looks on the others.
const hedgeAfter = 50 * time.Millisecond

// An output is a committed output, open for reading.
type output struct {
	index  *shuffle.Index
	memory *shuffle.MemoryOutput // if it is in memory; otherwise it has a disk and data
	disk   *disk
	data   *os.File
}

func inMemory(o *shuffle.MemoryOutput) output { return output{index: o.Index(), memory: o} }

func (o output) close() {
	if o.data != nil {
		_ = o.data.Close() // nothing was written
	}
}

// Open returns an output's index and its data file, which the caller closes. The
// file's name is its absolute path, free of symbolic links.
//
// An output that is in memory is first moved to disk; [Store.InMemory] reads it in place.
// If no disk takes it, the file is a copy with no name, so that a node whose disks have
// failed can still hand its outputs over.
//
// It fails with [shuffle.ErrRemoved] if the shuffle or app has a tombstone, with
// [shuffle.ErrCorrupt] if the index is damaged or the data file too short, with
// [shuffle.ErrIO] if a disk that might hold the output cannot be read, and with
// [shuffle.ErrLost] if no mounted disk has it.
func (s *Store) Open(ctx context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	if err := id.Validate(); err != nil {
		return nil, nil, err
	}
	_ = s.moveToDisk(ctx, id) // After a failure the output is still in memory, or is gone.
	return s.openInPlace(ctx, id)
}

// openInPlace is Open, but gives a copy with no name of an output that is in memory.
func (s *Store) openInPlace(ctx context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	o, err := s.find(ctx, id)
	if err == nil && o.memory != nil {
		o.index = cloneIndex(o.index)
		o.data, err = anonymousCopy(o.memory.Data())
	}
	if err != nil {
		return nil, nil, &outputError{id, err}
	}
	s.noteUse(id.App)
	return o.data, o.index, nil
}

// An outputError names the output that an error is about. Each new writer asks for a
// name that is absent, so the text is made only if someone reads it.
type outputError struct {
	id  shuffle.OutputID
	err error
}

func (e *outputError) Error() string { return fmt.Sprintf("output %v: %v", e.id, e.err) }
func (e *outputError) Unwrap() error { return e.err }

func (s *Store) find(ctx context.Context, id shuffle.OutputID) (output, error) {
	if err := s.ready(ctx); err != nil {
		return output{}, err
	}
	r, known := s.table.find(id)
	if r.inMemory() {
		return inMemory(r.memory), nil
	}
	if s.opts.Private && !known {
		return output{}, cmp.Or(s.table.checkTombstones(id.ID), errAbsent)
	}
	if len(s.disks) == 1 {
		return s.disks[0].look(id)
	}
	home := s.home(id)
	brief, cancel := context.WithTimeout(ctx, hedgeAfter)
	o, err := watched(brief, home, func() (output, error) { return home.look(id) }, output.close)
	cancel()
	if err == nil || errors.Is(err, shuffle.ErrRemoved) {
		return o, err
	}
	return s.search(ctx, id)
}

// findOnDisk is find, but moves an output that is in memory to disk.
func (s *Store) findOnDisk(ctx context.Context, id shuffle.OutputID) (output, error) {
	for {
		o, err := s.find(ctx, id)
		if err != nil || o.memory == nil {
			return o, err
		}
		if err := s.moveToDisk(ctx, id); err != nil {
			return output{}, err
		}
	}
}

// search asks all disks at once, and waits only until one has the output.
func (s *Store) search(ctx context.Context, id shuffle.OutputID) (output, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan result[output], len(s.disks))
	for _, d := range s.disks {
		go func() {
			o, err := watched(ctx, d, func() (output, error) { return d.look(id) }, output.close)
			answers <- result[output]{o, err}
		}()
	}
	var found output
	failure := errAbsent
	for range s.disks {
		switch answer := <-answers; {
		case answer.err != nil:
			if weight(answer.err) > weight(failure) {
				failure = answer.err
			}
		case found.data == nil:
			found = answer.value
			cancel()
		default:
			answer.value.close()
		}
	}
	if found.data == nil {
		return output{}, failure
	}
	return found, nil
}

// weight orders the disks' reasons for not having an output by how much they tell.
func weight(err error) int {
	switch kind := shuffle.KindOf(err); {
	case errors.Is(err, errAbsent):
		return 0
	case kind == shuffle.ErrLost:
		return 1
	case kind == shuffle.ErrIO:
		return 2
	case kind == shuffle.ErrRemoved:
		return 4
	}
	return 3
}

var errAbsent = shuffle.ErrLost.Errorf("the store does not have it")

// look is read, and says why if the output is not there.
func (d *disk) look(id shuffle.OutputID) (output, error) {
	o, err := d.read(id)
	if !errors.Is(err, fs.ErrNotExist) {
		return o, d.report(err)
	}
	if err := d.report(d.mounted()); errors.Is(err, errUnmounted) {
		return o, shuffle.ErrLost.Errorf("%q: %w", d.fs.Path, errUnmounted)
	} else if err != nil {
		return o, err
	}
	if _, err := d.tombstones(id.ID); err != nil {
		return o, d.report(err)
	}
	return o, errAbsent
}

// read opens an output on this disk. It fails with fs.ErrNotExist if either file
// is missing.
func (d *disk) read(id shuffle.OutputID) (output, error) {
	indexName, dataName := outputFile(id, indexSuffix), outputFile(id, dataSuffix)
	const tries = 16
	for range tries {
		if o, err := d.readPair(indexName, dataName); err != nil || o.data != nil {
			return o, err
		}
	}
	return output{}, shuffle.ErrBusy.Errorf("it keeps being removed and written again")
}

// readPair returns no output and no error if the name changed hands meanwhile.
func (d *disk) readPair(indexName, dataName string) (output, error) {
	indexFile, err := d.fs.Open(indexName)
	if err != nil {
		return output{}, err
	}
	defer indexFile.Close()
	dataFile, err := d.fs.Open(dataName)
	if err != nil {
		return output{}, err
	}
	// A data file is never replaced while its index is in place. So if the index
	// is there both before and after the data is opened, the two belong together.
	if current, err := indexFile.Current(); !current {
		dataFile.Close()
		return output{}, err
	}
	index, err := readIndex(&indexFile, dataFile.Size)
	if err != nil {
		dataFile.Close()
		return output{}, fmt.Errorf("%q: %w", d.fs.Abs(indexName), err)
	}
	return output{index: index, disk: d, data: dataFile.File()}, nil
}

func readIndex(file *vfs.Reader, dataSize int64) (*shuffle.Index, error) {
	if file.Size > maxIndexSize {
		return nil, shuffle.ErrCorrupt.Errorf("no index is as large as %d bytes", file.Size)
	}
	buf := bufpool.Get(int(file.Size))
	defer bufpool.Put(buf)
	if err := file.ReadFull(buf.B, 0); err != nil {
		return nil, err
	}
	index, f, err := parseIndex(buf.B)
	if err == nil && dataSize < f.dataLength {
		return nil, shuffle.ErrCorrupt.Errorf("the data file has %d bytes, and the index says %d", dataSize, f.dataLength)
	}
	return index, err
}

// A Segment is a run of bytes in a file.
type Segment struct {
	Path           string // absolute
	Offset, Length int64
}

// Resolve returns where each of the partitions lies: one Segment for each, in
// order, empty ones included. It fails as [Store.Open] does. The paths hold only
// until the output is removed; a file from Open can be read even after that.
//
// An output that is in memory is first moved to disk.
func (s *Store) Resolve(ctx context.Context, id shuffle.OutputID, partitions shuffle.Range) ([]Segment, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	o, err := s.findOnDisk(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("output %v: %w", id, err)
	}
	defer o.close()
	s.noteUse(id.App)
	data, index := o.data, o.index
	if err := partitions.Validate(len(index.Blocks)); err != nil {
		return nil, fmt.Errorf("output %v: %w", id, err)
	}
	segments := make([]Segment, partitions.Len())
	for i, block := range index.Blocks[partitions.Start:partitions.End] {
		segments[i] = Segment{data.Name(), block.Offset, block.Length}
	}
	return segments, nil
}

package blockstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// ReadIndex returns a part of an output's index, without checking it against the
// index's checksum. It implements [shuffle.PagedResolver]; others should use Open.
func (s *Store) ReadIndex(ctx context.Context, id shuffle.OutputID, blocks, checksums shuffle.Range) (*shuffle.Index, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	if o := s.InMemory(id); o != nil {
		return cutIndex(o.Index(), blocks, checksums)
	}
	readOn := func(d *disk) (*shuffle.Index, error) {
		return call(ctx, d, func() (*shuffle.Index, error) { return d.readIndexPart(id, blocks, checksums) }, nil)
	}
	home := s.home(id)
	part, err := readOn(home)
	for _, d := range s.disks {
		if err != nil && d != home && !errors.Is(err, shuffle.ErrInvalid) {
			part, err = readOn(d)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("output %v: %w", id, err)
	}
	return part, nil
}

func cutIndex(x *shuffle.Index, blocks, checksums shuffle.Range) (*shuffle.Index, error) {
	if err := blocks.Validate(len(x.Blocks)); err != nil {
		return nil, err
	}
	if checksums.Len() == 0 {
		checksums = shuffle.Range{}
	} else if err := checksums.Validate(len(x.Checksums)); err != nil {
		return nil, err
	}
	return cloneIndex(&shuffle.Index{
		Content: x.Content, Blocks: x.Blocks[blocks.Start:blocks.End], Checksums: x.Checksums[checksums.Start:checksums.End],
	}), nil
}

func (d *disk) readIndexPart(id shuffle.OutputID, blocks, checksums shuffle.Range) (*shuffle.Index, error) {
	file, err := d.fs.Open(outputFile(id, indexSuffix))
	if err != nil {
		return nil, shuffle.ErrLost.Errorf("%w", err)
	}
	defer file.Close()
	read := func(offset, length int64) ([]byte, error) {
		b := make([]byte, length)
		if err := file.ReadFull(b, offset); err != nil {
			return nil, shuffle.ErrIO.Errorf("%w", err)
		}
		return b, nil
	}
	tail, err := read(file.Size-footerSize, footerSize)
	if err != nil {
		return nil, err
	}
	f, err := parseFooter(tail, file.Size)
	if err != nil {
		return nil, err
	}
	if err := blocks.Validate(f.partitions); err != nil {
		return nil, err
	}
	if checksums.Len() == 0 {
		checksums = shuffle.Range{}
	} else if err := checksums.Validate(f.pieces); err != nil {
		return nil, err
	}

	entries, err := read(int64(blocks.Start)*entrySize, int64(blocks.Len())*entrySize)
	if err != nil {
		return nil, err
	}
	sums, err := read(int64(f.partitions)*entrySize+int64(checksums.Start)*crc32.Size, int64(checksums.Len())*crc32.Size)
	if err != nil {
		return nil, err
	}
	be := binary.BigEndian
	part := &shuffle.Index{Content: f.content, Blocks: make([]shuffle.Extent, blocks.Len()), Checksums: make([]uint32, checksums.Len())}
	for i := range part.Blocks {
		entry := entries[i*entrySize:]
		part.Blocks[i] = shuffle.Extent{Offset: int64(be.Uint64(entry)), Length: int64(be.Uint64(entry[8:]))}
	}
	for i := range part.Checksums {
		part.Checksums[i] = be.Uint32(sums[i*crc32.Size:])
	}
	return part, nil
}

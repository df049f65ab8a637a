package blockstore

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An index file, big-endian:
//
//	| offset (8) | length (8) |  for each partition, at partition × 16
//	| CRC32C (4) |               for each piece of each block, in order
//	| metadata ... |
//	| magic (8) | version (4) | partitions (4) | pieces (4) | metadata length (4) |
//	| data length (8) | content id (8) | CRC32C of all bytes before it (4) |
//
// Every version keeps the magic, the version and the last checksum at these
// distances from the end.
const (
	indexMagic   = "SLUICEIX"
	indexVersion = 1
	entrySize    = 16
	footerSize   = 44

	maxPieces    = 1 << 24 // in one output: about 16 TiB
	maxIndexSize = shuffle.MaxPartitions*entrySize + maxPieces*crc32.Size + shuffle.MaxMetadata + footerSize
)

type footer struct {
	partitions, pieces, metadata int
	dataLength                   int64
	content                      shuffle.ContentID
}

// dataLength returns where the last block ends.
func dataLength(x *shuffle.Index) (end int64) {
	for _, block := range x.Blocks {
		end = max(end, block.Offset+block.Length)
	}
	return end
}

func indexSize(x *shuffle.Index) int {
	return len(x.Blocks)*entrySize + len(x.Checksums)*crc32.Size + len(x.Metadata) + footerSize
}

// appendIndex encodes x into b, which must be empty.
func appendIndex(b []byte, x *shuffle.Index) []byte {
	be := binary.BigEndian
	for _, block := range x.Blocks {
		b = be.AppendUint64(be.AppendUint64(b, uint64(block.Offset)), uint64(block.Length))
	}
	for _, sum := range x.Checksums {
		b = be.AppendUint32(b, sum)
	}
	b = append(append(b, x.Metadata...), indexMagic...)
	for _, field := range []int{indexVersion, len(x.Blocks), len(x.Checksums), len(x.Metadata)} {
		b = be.AppendUint32(b, uint32(field))
	}
	b = be.AppendUint64(be.AppendUint64(b, uint64(dataLength(x))), uint64(x.Content))
	return be.AppendUint32(b, shuffle.Checksum(b))
}

// parseFooter reads the last footerSize bytes of an index of the given size.
func parseFooter(b []byte, size int64) (footer, error) {
	be := binary.BigEndian
	if string(b[:8]) != indexMagic {
		return footer{}, shuffle.ErrCorrupt.Errorf("the index has no footer")
	}
	if version := be.Uint32(b[8:]); version != indexVersion {
		return footer{}, shuffle.ErrUnsupported.Errorf("index version %d; this release reads version %d", version, indexVersion)
	}
	partitions, pieces, metadata := int64(be.Uint32(b[12:])), int64(be.Uint32(b[16:])), int64(be.Uint32(b[20:]))
	if partitions == 0 || partitions > shuffle.MaxPartitions || pieces > maxPieces || metadata > shuffle.MaxMetadata ||
		partitions*entrySize+pieces*crc32.Size+metadata+footerSize != size {
		return footer{}, shuffle.ErrCorrupt.Errorf("an index of %d bytes claims %d partitions, %d pieces and %d bytes of metadata",
			size, partitions, pieces, metadata)
	}
	f := footer{int(partitions), int(pieces), int(metadata), int64(be.Uint64(b[24:])), shuffle.ContentID(be.Uint64(b[32:]))}
	if f.dataLength < 0 || f.content == 0 {
		return footer{}, shuffle.ErrCorrupt.Errorf("the index has data length %d and content id %v", f.dataLength, f.content)
	}
	return f, nil
}

// ParseIndex decodes the whole of an index file, and keeps no reference to b.
// It fails with [shuffle.ErrCorrupt] if b is damaged or is no index, and with
// [shuffle.ErrUnsupported] if a later release wrote it.
func ParseIndex(b []byte) (*shuffle.Index, error) {
	x, _, err := parseIndex(b)
	return x, err
}

func parseIndex(b []byte) (*shuffle.Index, footer, error) {
	be := binary.BigEndian
	start, end := len(b)-footerSize, len(b)-crc32.Size
	if start < 0 || string(b[start:start+len(indexMagic)]) != indexMagic {
		return nil, footer{}, shuffle.ErrCorrupt.Errorf("the index is cut short, or is not a Sluice index")
	}
	if shuffle.Checksum(b[:end]) != be.Uint32(b[end:]) {
		return nil, footer{}, shuffle.ErrCorrupt.Errorf("the index fails its checksum")
	}
	f, err := parseFooter(b[start:], int64(len(b)))
	if err != nil {
		return nil, f, err
	}
	x := &shuffle.Index{Content: f.content, Blocks: make([]shuffle.Extent, f.partitions)}
	var pieces, last uint64
	for p := range x.Blocks {
		offset, length := be.Uint64(b), be.Uint64(b[8:16])
		if length > maxPieces*shuffle.PieceSize || offset > maxPieces*shuffle.PieceSize {
			return nil, f, shuffle.ErrCorrupt.Errorf("partition %d has offset %d and length %d", p, offset, length)
		}
		x.Blocks[p] = shuffle.Extent{Offset: int64(offset), Length: int64(length)}
		pieces, last = pieces+(length+shuffle.PieceSize-1)/shuffle.PieceSize, max(last, offset+length)
		b = b[entrySize:]
	}
	if pieces != uint64(f.pieces) || last != uint64(f.dataLength) {
		return nil, f, shuffle.ErrCorrupt.Errorf("the blocks have %d pieces and end at byte %d; the footer says %d and %d",
			pieces, last, f.pieces, f.dataLength)
	}
	if f.pieces > 0 {
		x.Checksums = make([]uint32, f.pieces)
	}
	for i := range x.Checksums {
		x.Checksums[i], b = be.Uint32(b), b[crc32.Size:]
	}
	x.Metadata = append([]byte(nil), b[:f.metadata]...)
	return x, f, nil
}

// checkSize refuses an output whose index could not be read back.
func checkSize(x *shuffle.Index) error {
	pieces := 0
	for _, block := range x.Blocks {
		pieces += block.Pieces()
		if pieces > maxPieces || block.Offset > maxPieces*shuffle.PieceSize {
			return shuffle.ErrLimit.Errorf("the output is past the limit of %d pieces of 1 MiB", maxPieces)
		}
	}
	return nil
}

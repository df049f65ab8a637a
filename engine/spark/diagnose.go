package spark

import (
	"context"
	"errors"
	"slices"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

func (s *session) diagnose(id int64, body []byte) error {
	var m wire.Diagnose
	if err := m.Decode(body); err != nil {
		return err
	}
	from, err := s.source(m.App, m.Executor, false)
	if err != nil {
		return err
	}
	const readBuffer = 256 << 10
	return s.call(id, len(body)+readBuffer, func(ctx context.Context) (wire.Message, error) {
		file := sparkstore.File{ID: m.Shuffle, Map: m.Map}
		sound, actual, err := s.examine(ctx, from, file, int(m.Partition), m.Algorithm)
		cause := wire.ChecksumsAgree
		switch {
		case errors.Is(err, shuffle.ErrUnsupported):
			cause = wire.UnsupportedAlgorithm
		case err != nil:
			cause = wire.UnknownIssue
		case !sound:
			cause, err = wire.DiskIssue, shuffle.ErrCorrupt.Errorf("it fails its checksum")
		case actual != m.Checksum:
			cause, err = wire.NetworkIssue, shuffle.ErrGarbled.Errorf("the client received other bytes than are stored")
		}
		if err != nil {
			s.conn.Report(from.blame(file, m.Partition, err))
		}
		return &cause, nil
	})
}

// examine reports whether a partition passes its stored checksums, and returns the
// checksum of its bytes by one of Spark's algorithms.
func (p *protocol) examine(ctx context.Context, from source, file sparkstore.File, partition int, algorithm string) (sound bool, actual int64, err error) {
	if !from.uploaded() {
		stored, actual, err := from.executor.Checksums(ctx, file, partition, algorithm)
		return stored == actual, actual, err
	}
	data, index, err := from.opener(p, file).Open(ctx)
	if err != nil {
		return false, 0, err
	}
	defer data.Close()
	if err := shuffle.Partition(partition).Validate(len(index.Blocks)); err != nil {
		return false, 0, err
	}
	actual, err = sparkstore.Checksum(ctx, data, index.Blocks[partition], algorithm)
	if err != nil {
		return false, 0, err
	}
	now := shuffle.Index{Blocks: index.Blocks[partition : partition+1]}
	if err := now.ComputeChecksums(data); err != nil {
		return false, 0, err
	}
	first := 0
	for _, before := range index.Blocks[:partition] {
		first += before.Pieces()
	}
	return slices.Equal(now.Checksums, index.Checksums[first:first+len(now.Checksums)]), actual, nil
}

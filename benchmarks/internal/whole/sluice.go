package whole

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
)

// Sluice is the Cluster of Sluice's nodes.
type Sluice struct {
	Nodes        []*sluice.Node // the first hosts the tracker
	WriteOptions sluice.WriteOptions
	// ShareInfo has Register put the shuffle's Info in WriteOptions, as a driver would
	// send it with each task. Only the last shuffle to be registered can then be written.
	ShareInfo bool
}

// StartSluice starts count nodes with the same options. Each gets a directory under
// dir. If dir is empty they get none, and keep small outputs in memory.
func StartSluice(ctx context.Context, count int, dir string, options sluice.Options) (*Sluice, error) {
	s := new(Sluice)
	for i := range count {
		if dir != "" {
			options.Dirs = []string{filepath.Join(dir, strconv.Itoa(i))}
		}
		if err := s.Add(ctx, options); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// Add starts one more node. It joins the tracker at the address that the first advertises.
func (s *Sluice) Add(ctx context.Context, options sluice.Options) error {
	options.Retries = -1 // a fault must fail the run, not slow it
	if len(s.Nodes) > 0 {
		options.Tracker = s.Nodes[0].Location().Addr
	}
	node, err := sluice.Start(ctx, options)
	if err == nil {
		s.Nodes = append(s.Nodes, node)
	}
	return err
}

// ID returns the name of the shuffle with a number.
func ID(number int) sluice.ID { return sluice.ID{App: dataset.App, Shuffle: number} }

// Register implements Cluster.
func (s *Sluice) Register(ctx context.Context, number int, shape dataset.Shape) error {
	if err := s.Nodes[0].Register(ctx, ID(number), shape.Maps, shape.Partitions); err != nil || !s.ShareInfo {
		return err
	}
	info, err := s.Nodes[0].Tracker().Describe(ctx, ID(number))
	s.WriteOptions.Info = &info
	return err
}

// Write implements Cluster.
func (s *Sluice) Write(ctx context.Context, node, number, m int, source *dataset.Source) error {
	w, err := s.Fill(ctx, node, number, m, source)
	if err != nil {
		return err
	}
	defer w.Abort()
	_, err = w.Commit(ctx)
	return err
}

// Fill is Write up to the commit, which it leaves to the caller.
func (s *Sluice) Fill(ctx context.Context, node, number, m int, source *dataset.Source) (*sluice.Writer, error) {
	w, err := s.Nodes[node].Create(ctx, ID(number).Output(m, 0), s.WriteOptions)
	if err != nil {
		return nil, err
	}
	for p := range source.Partitions {
		if err := w.Append(p, source.Block(m, p)); err != nil {
			return nil, errors.Join(err, w.Abort())
		}
	}
	return w, nil
}

// Read implements Cluster.
func (s *Sluice) Read(ctx context.Context, node, number int, tally *dataset.Tally) error {
	read, err := s.Nodes[node].Read(ctx, ID(number), sluice.Partition(tally.Partition), sluice.ReadOptions{})
	if err != nil {
		return err
	}
	return load.Consume(ctx, read, tally)
}

// Remove implements Cluster.
func (s *Sluice) Remove(ctx context.Context, number int) error {
	return s.Nodes[0].Remove(ctx, ID(number))
}

// Checksums implements Cluster.
func (*Sluice) Checksums() bool { return true }

// Close implements Cluster.
func (s *Sluice) Close() (err error) {
	for _, node := range slices.Backward(s.Nodes) {
		err = errors.Join(err, node.Close())
	}
	return err
}

// Package dataset writes the shuffles that the benchmarks fetch, and checks what
// comes back against what was written.
package dataset

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// App is the name of the app that most sets belong to.
const App = "bench"

// Units of size.
const (
	KiB = 1 << 10
	MiB = 1 << 20
)

// stampLen is how many bytes at the start of a block say which one it is.
const stampLen = 8

// A Shape is a shuffle whose blocks all have one size, of at least 8 bytes.
type Shape struct {
	Maps, Partitions int
	Size             int64
}

// OfSize returns the usual shape for a block size: 200 × 200 up to 16 KiB, and
// about 256 MiB in all above that.
func OfSize(size int64) Shape {
	switch {
	case size <= 16*KiB:
		return Shape{200, 200, size}
	case size <= 64*KiB:
		return Shape{100, 40, size}
	case size <= MiB:
		return Shape{32, 8, size}
	}
	return Shape{2, 2, size}
}

// SizeName returns the block size as "512B", "4KiB" or "1MiB".
func (s Shape) SizeName() string {
	switch {
	case s.Size%MiB == 0:
		return fmt.Sprint(s.Size/MiB, "MiB")
	case s.Size%KiB == 0:
		return fmt.Sprint(s.Size/KiB, "KiB")
	}
	return fmt.Sprint(s.Size, "B")
}

// Offset returns where a partition starts in each data file.
func (s Shape) Offset(partition int) int64 { return int64(partition) * s.Size }

// A Set describes the blocks of a shuffle, so that a [Tally] can check them.
type Set struct {
	Shape
	ID       shuffle.ID
	Contents []shuffle.ContentID // by map
	Sums     []uint32            // the CRC32C of each block, by map and then partition
}

// Write commits a shuffle of seeded random bytes to the store, and links each data
// file into the directory plain, for servers that know nothing of stores. The
// sets of one plain directory must differ in their numbers, whatever their apps.
func Write(ctx context.Context, store *blockstore.Store, plain string, id shuffle.ID, shape Shape) (*Set, error) {
	set, number := &Set{Shape: shape, ID: id}, id.Shuffle
	if err := os.MkdirAll(filepath.Dir(Path(plain, number, 0)), 0o755); err != nil {
		return nil, err
	}
	random, block := rand.NewChaCha8([32]byte{byte(number)}), make([]byte, shape.Size)
	for m := range shape.Maps {
		if err := set.writeMap(ctx, store, m, random, block); err != nil {
			return nil, err
		}
		segments, err := store.Resolve(ctx, set.ID.Output(m, 0), shuffle.Partition(0))
		if err != nil {
			return nil, err
		}
		if err := os.Link(segments[0].Path, Path(plain, number, m)); err != nil {
			return nil, err
		}
	}
	return set, nil
}

func (s *Set) writeMap(ctx context.Context, store *blockstore.Store, m int, random *rand.ChaCha8, block []byte) error {
	w, err := store.Create(ctx, s.ID.Output(m, 0), blockstore.WriterOptions{Partitions: s.Partitions, InOrder: true})
	if err != nil {
		return err
	}
	defer func() { _ = w.Abort() }()
	for p := range s.Partitions {
		_, _ = random.Read(block)
		binary.BigEndian.PutUint64(block, stamp(m, p))
		s.Sums = append(s.Sums, shuffle.Checksum(block))
		if err := w.Append(p, block); err != nil {
			return err
		}
	}
	commit, err := w.Commit(ctx)
	s.Contents = append(s.Contents, commit.Status.Content)
	return err
}

func stamp(m, partition int) uint64 { return uint64(m)<<32 | uint64(partition) }

// Path returns the name of a map's data file in a plain directory.
func Path(plain string, number, m int) string {
	return filepath.Join(plain, strconv.Itoa(number), strconv.Itoa(m))
}

// Sources returns what a tracker would say of any one partition, served at addr.
func (s *Set) Sources(addr string) []shuffle.Source {
	locations, sizes := []shuffle.Location{{Addr: addr}}, []shuffle.Size{shuffle.SizeOf(s.Size)}
	sources := make([]shuffle.Source, s.Maps)
	for m := range sources {
		sources[m] = shuffle.Source{Map: m, Content: s.Contents[m], Locations: locations, Sizes: sizes}
	}
	return sources
}

package blockstore

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const benchBytes = 64 << 20

func benchStore(b *testing.B, disks int) *Store {
	s, err := Open(b.Context(), Options{Dirs: tempDirs(b, disks)})
	must(b, err)
	b.Cleanup(func() { must(b, s.Close()) })
	return s
}

// benchWriter times Create, the appends and Commit of an output of benchBytes.
func benchWriter(b *testing.B, opts WriterOptions, record []byte) {
	s, records := benchStore(b, 1), benchBytes/len(record)
	each := max(records/opts.Partitions, 1)
	b.SetBytes(benchBytes)
	b.ReportAllocs()
	for b.Loop() {
		w, err := s.Create(b.Context(), sampleID, opts)
		must(b, err)
		for i := 0; i < records && err == nil; {
			if !opts.InOrder {
				err = w.Append(int(uint64(uint32(i)*2654435761)*uint64(opts.Partitions)>>32), record)
				i++
				continue
			}
			for p, end := i/each, i+each; i < end && err == nil; i++ {
				err = w.Append(p, record)
			}
		}
		must(b, err)
		_, err = w.Commit(b.Context())
		must(b, err)
		b.StopTimer()
		remove(b, s, shuffle.OutputScope(sampleID), 1)
		b.StartTimer()
	}
}

// BenchmarkInOrder sets the in-order writer beside a plain buffered write of the
// same records, which takes no checksums and writes no index.
func BenchmarkInOrder(b *testing.B) {
	for _, size := range []int{16, 128, 4 << 10, 64 << 10, 1 << 20} {
		record := testenv.Bytes(1, size)
		b.Run(fmt.Sprintf("record=%d/writer=sluice", size), func(b *testing.B) {
			benchWriter(b, WriterOptions{Partitions: 64, InOrder: true}, record)
		})
		b.Run(fmt.Sprintf("record=%d/writer=bufio", size), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "plain")
			b.SetBytes(benchBytes)
			for b.Loop() {
				f, err := os.Create(path)
				must(b, err)
				w := bufio.NewWriterSize(f, maxOutBuffer)
				for i := benchBytes / size; i > 0 && err == nil; i-- {
					_, err = w.Write(record)
				}
				must(b, err)
				must(b, w.Flush())
				must(b, f.Close())
				b.StopTimer()
				must(b, os.Remove(path))
				b.StartTimer()
			}
		})
	}
}

func BenchmarkAnyOrder(b *testing.B) {
	for _, partitions := range []int{200, 10_000, 100_000} {
		for _, memory := range []int64{256 << 20, 8 << 20} {
			b.Run(fmt.Sprintf("partitions=%d/memory=%dMiB", partitions, memory>>20), func(b *testing.B) {
				benchWriter(b, WriterOptions{Partitions: partitions, MaxBytes: memory}, testenv.Bytes(1, 32))
			})
		}
	}
}

func BenchmarkCommit(b *testing.B) {
	for _, disks := range []int{1, 4} {
		b.Run(fmt.Sprintf("disks=%d", disks), func(b *testing.B) {
			s, blocks, attempt := benchStore(b, disks), blocksOf(1, 100, 100), int64(0)
			b.ReportAllocs()
			for ; b.Loop(); attempt++ {
				put(b, s, sample.Output(0, attempt), blocks)
			}
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	for _, disks := range []int{1, 4} {
		b.Run(fmt.Sprintf("disks=%d", disks), func(b *testing.B) {
			const outputs = 500
			s, ctx, blocks := benchStore(b, disks), b.Context(), make([][]byte, 200)
			for p := range blocks {
				blocks[p] = []byte("block")
			}
			for m := range outputs {
				put(b, s, sample.Output(m, 0), blocks)
			}
			b.ReportAllocs()
			for m := 0; b.Loop(); m++ {
				data, _, err := s.Open(ctx, sample.Output(m%outputs, 0))
				if err != nil {
					b.Fatal(err)
				}
				_ = data.Close()
			}
		})
	}
}

package blockstore

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const benchBytes = 64 << 20

func benchStore(b *testing.B, disks int) *Store {
	s, err := Open(b.Context(), Options{Dirs: tempDirs(b, disks)})
	must(b, err)
	b.Cleanup(func() { must(b, s.Close()) })
	return s
}

// timeWriter times Create, the appends and Commit of an output of benchBytes.
func timeWriter(b *testing.B, s *Store, opts WriterOptions, record []byte) time.Duration {
	records := benchBytes / len(record)
	each := max(records/opts.Partitions, 1)
	start := time.Now()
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
	took := time.Since(start)
	b.StopTimer()
	remove(b, s, shuffle.OutputScope(sampleID), 1)
	b.StartTimer()
	return took
}

// timePlain times a buffered write of benchBytes, with no checksums and no index.
func timePlain(b *testing.B, path string, record []byte) time.Duration {
	start := time.Now()
	f, err := os.Create(path)
	must(b, err)
	w := bufio.NewWriterSize(f, maxOutBuffer)
	for i := benchBytes / len(record); i > 0 && err == nil; i-- {
		_, err = w.Write(record)
	}
	must(b, err)
	must(b, w.Flush())
	must(b, f.Close())
	took := time.Since(start)
	must(b, os.Remove(path))
	return took
}

// BenchmarkInOrder has the in-order writer and a plain buffered write of the same
// records take turns. x-plain is the median of the turns' ratios of speed.
func BenchmarkInOrder(b *testing.B) {
	for _, size := range []int{16, 128, 4 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint("record=", size), func(b *testing.B) {
			s, path, record := benchStore(b, 1), filepath.Join(b.TempDir(), "plain"), testenv.Bytes(1, size)
			var rates, ratios []float64
			for b.Loop() {
				ours := timeWriter(b, s, WriterOptions{Partitions: 64, InOrder: true}, record).Seconds()
				plain := timePlain(b, path, record).Seconds()
				rates, ratios = append(rates, benchBytes/1e6/ours), append(ratios, plain/ours)
			}
			slices.Sort(rates)
			slices.Sort(ratios)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rates[len(rates)/2], "MB/s")
			b.ReportMetric(ratios[len(ratios)/2], "x-plain")
		})
	}
}

func BenchmarkAnyOrder(b *testing.B) {
	for _, partitions := range []int{200, 10_000, 100_000} {
		for _, memory := range []int64{256 << 20, 8 << 20} {
			b.Run(fmt.Sprintf("partitions=%d/memory=%dMiB", partitions, memory>>20), func(b *testing.B) {
				s, record := benchStore(b, 1), testenv.Bytes(1, 32)
				b.SetBytes(benchBytes)
				b.ReportAllocs()
				for b.Loop() {
					timeWriter(b, s, WriterOptions{Partitions: partitions, MaxBytes: memory}, record)
				}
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

package benchmarks

import (
	"context"
	"io"
	"os"
	"testing"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// connections is the number of connections, and of reducers, on both sides.
const connections = 2

// BenchmarkFetch sets Sluice beside the bare sendfile loop. Its x-sendfile is the
// ratio of their speeds. A read is one partition of every map; what it allocates
// once is spread over its blocks in allocs/block.
func BenchmarkFetch(b *testing.B) {
	sizes := []int64{512, 4 * dataset.KiB, 64 * dataset.KiB, dataset.MiB, 64 * dataset.MiB}
	besideBare(b, sizes, func(b *testing.B, r *rig, options fetcher.Options) (ours, theirs load.Client) {
		return r.native(b, 1, options), r.bare(b, connections)
	})
}

// BenchmarkFetchToFile sets FetchTo beside the bare loop spliced into a file.
func BenchmarkFetchToFile(b *testing.B) {
	sizes := []int64{64 * dataset.KiB, dataset.MiB, 64 * dataset.MiB}
	besideBare(b, sizes, func(b *testing.B, r *rig, options fetcher.Options) (ours, theirs load.Client) {
		native, loop := r.native(b, 1, options), r.bare(b, connections)
		ours = newDownloader(b, func(ctx context.Context, _, partition int, file *os.File) error {
			_, err := native.Fetchers[0].FetchTo(ctx, native.Request(partition), file)
			return err
		})
		theirs = newDownloader(b, func(ctx context.Context, reducer, partition int, file *os.File) error {
			_, err := loop.Copy(ctx, reducer, partition, file)
			return err
		})
		return ours, theirs
	})
}

func besideBare(b *testing.B, sizes []int64, clients func(*testing.B, *rig, fetcher.Options) (ours, theirs load.Client)) {
	for _, size := range sizes {
		shape := dataset.OfSize(size)
		b.Run("size="+shape.SizeName(), func(b *testing.B) {
			r := newRig(b, shape)
			for _, checksums := range []string{"on", "off"} {
				b.Run("checksums="+checksums, func(b *testing.B) {
					ours, theirs := &side{set: r.set, reducers: connections}, &side{set: r.set, reducers: connections}
					ours.client, theirs.client = clients(b, r, fetcher.Options{ConnectionsPerAddress: connections, SkipChecksums: checksums == "off"})
					alternate(b, ours, theirs)
					b.ReportMetric(ours.megabytes(), "MB/s")
					b.ReportMetric(load.Median(ours.rate), "blocks/s")
					b.ReportMetric(load.Median(ours.allocs), "allocs/block")
					b.ReportMetric(load.Median(ours.allocs)*float64(shape.Maps), "allocs/read")
					b.ReportMetric(load.Median(ours.cpu), "cpu-ns/block")
					b.ReportMetric(theirs.megabytes(), "sendfile-MB/s")
					b.ReportMetric(ratio(ours.rate, theirs.rate), "x-sendfile")
				})
			}
		})
	}
}

// A downloader is a load.Client that fetches into an emptied file.
type downloader struct {
	files []*os.File // by reducer
	fetch func(ctx context.Context, reducer, partition int, file *os.File) error
}

func newDownloader(b *testing.B, fetch func(context.Context, int, int, *os.File) error) *downloader {
	d := &downloader{fetch: fetch}
	for range connections {
		file, err := os.CreateTemp(b.TempDir(), "")
		testenv.Must(b, err)
		d.files = append(d.files, file)
	}
	b.Cleanup(func() { testenv.Must(b, d.Close()) })
	return d
}

func (d *downloader) Read(ctx context.Context, reducer int, tally *dataset.Tally) error {
	file := d.files[reducer]
	if err := d.fetch(ctx, reducer, tally.Partition, file); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := tally.AddFile(file, info.Size()); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return file.Truncate(0)
}

func (d *downloader) Close() error {
	for _, file := range d.files {
		if err := file.Close(); err != nil {
			return err
		}
	}
	return nil
}

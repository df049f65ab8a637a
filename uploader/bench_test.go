package uploader_test

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// BenchmarkUpload uploads one output after another, and removes each outside the timer.
func BenchmarkUpload(b *testing.B) {
	for _, c := range []struct {
		name     string
		block    int64
		portable bool
	}{{"64MiB", piece, false}, {"64MiB-copied", piece, true}, {"64KiB", 1 << 10, false}} {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b, c.portable)
			r.start(engine.Options{})
			s := newSource(b, slices.Repeat([]int64{c.block}, 64)...)
			b.SetBytes(s.size)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				must(b, r.upload(i, s))
				b.StopTimer()
				_, err := r.store.Remove(r.ctx, shuffle.OutputScope(demo.Output(i, 0)))
				must(b, err)
				b.StartTimer()
			}
		})
	}
}

// BenchmarkBareSplice is the bound for 64 MiB: the standard library's sendfile at one
// end and its splice at the other, with no checks and no commit.
func BenchmarkBareSplice(b *testing.B) {
	s, path, listener := newSource(b, 64*piece), filepath.Join(b.TempDir(), "copy"), testenv.Listen(b)
	sender, err := new(net.Dialer).DialContext(b.Context(), "tcp", listener.Addr().String())
	must(b, err)
	defer sender.Close()
	receiver, err := listener.Accept()
	must(b, err)
	defer receiver.Close()
	b.SetBytes(s.size)
	for b.Loop() {
		_, err := s.file.Seek(0, io.SeekStart)
		must(b, err)
		var sending sync.WaitGroup
		sending.Go(func() { _, _ = io.CopyN(sender, s.file, s.size) })
		file, err := os.Create(path)
		must(b, err)
		_, err = io.CopyN(file, receiver, s.size)
		must(b, err)
		must(b, file.Close())
		sending.Wait()
		b.StopTimer()
		must(b, os.Remove(path))
		b.StartTimer()
	}
}

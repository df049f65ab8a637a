package fetcher

import (
	"context"
	"os"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// localBatch is how many spans are read from disk before the consumer is told.
const localBatch = 32

// readLocally has a goroutine of the read's own answer spans from disk.
func (l *lane) readLocally(spans []*span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue.push(spans...)
	if !l.listed {
		l.listed = true
		l.read.fetcher.wg.Go(l.work)
	}
}

func (l *lane) work() {
	r := l.read
	want := outputs.Want{Key: outputs.Key{Owner: outputs.NativeOwner(r.request.Shuffle.App), Shuffle: int64(r.request.Shuffle.Shuffle)}}
	var data wire.Data
	var room [localBatch]*span
	for {
		l.mu.Lock()
		batch := room[:0]
		for bytes := 0; l.queue.len() > 0 && len(batch) < localBatch && bytes < stageBytes; bytes += batch[len(batch)-1].Cap {
			batch = append(batch, l.queue.pop())
		}
		l.listed = len(batch) > 0 && !r.over.Load()
		more := l.listed
		l.mu.Unlock()
		if !more {
			return
		}
		for _, s := range batch {
			want.Key.Map, want.Key.Attempt, want.Content, want.Fresh = int64(s.Map), s.Attempt, s.Content, s.Content == 0
			s.err = r.readSpan(s, &want, &data)
			r.fetcher.totals.localBytes.Add(int64(s.bytes))
			r.fetcher.totals.localBlocks.Add(int64(s.finished))
		}
		r.inbox.put(batch...)
	}
}

func (r *Read) readSpan(s *span, want *outputs.Want, d *wire.Data) (err error) {
	f := r.fetcher
	file := f.local.Get(want, f.local.Now())
	if file == nil {
		id := r.request.Shuffle.Output(s.Map, s.Attempt)
		file, err = f.local.Load(f.life, want, "", func(ctx context.Context) (*os.File, *shuffle.Index, error) { return f.options.Local.Open(ctx, id) })
		if err != nil {
			return err
		}
	}
	defer file.Release()
	cut, err := file.Cut(&s.Span, r.flags)
	if err != nil {
		return err
	}
	file.Describe(d, &s.Span, cut)
	if err := s.describe(d, r.flags); err != nil || cut.Length == 0 {
		return err
	}
	check := !f.options.SkipChecksums
	if check && !file.Checksums {
		return errNoChecksums
	}
	s.buf = bufpool.Get(d.Payload)
	if !file.ReadNearby(s.buf.B, cut.Offset) {
		file.ReadAhead(cut.Extent)
		if err := file.ReadFull(s.buf.B, cut.Offset); err != nil {
			return err
		}
	}
	if check && !s.intact(s.buf.B) {
		return shuffle.ErrCorrupt.Errorf("piece %d fails its checksum as read from the local disk", s.Piece)
	}
	if r.sink != nil {
		defer s.dropBytes()
		return r.sink.store(s, s.buf.B, check)
	}
	return nil
}

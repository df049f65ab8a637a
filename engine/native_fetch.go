package engine

import (
	"context"
	"os"
	"unique"

	"github.com/sluice-shuffle/sluice/engine/internal/transport"
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// fetching answers a session's fetches, one span at a time.
type fetching struct {
	*session
	sender *transport.Sender[span]
	reader wire.FetchReader
	id     uint32
	next   int // the position of the next span
	left   int // bytes of the frame not yet consumed
	want   outputs.Want
	data   wire.Data // scratch
}

// A span is a wire.Span with all that its answer needs.
type span struct {
	wire.Span
	owner    unique.Handle[outputs.Owner]
	shuffle  int
	id       uint32
	position int32
	flags    wire.FetchFlags
	cut      outputs.Cut
}

func (r *span) output() shuffle.OutputID {
	return shuffle.ID{App: r.owner.Value().App, Shuffle: r.shuffle}.Output(r.Map, r.Attempt)
}

func newFetching(s *session) *fetching {
	f := &fetching{session: s}
	f.sender = transport.NewSender[span](s.conn, f, transport.StuckAfter)
	return f
}

// start begins a request whose frame is whole, and returns the bytes it used.
func (f *fetching) start(id uint32, body []byte) int {
	n, err := f.reader.Start(body)
	if err == nil {
		err = f.reader.Shuffle.Validate()
	}
	if err == nil {
		err = permit(f.app, f.reader.Shuffle.App)
	}
	if err != nil {
		f.refuse(id, err)
	}
	if err != nil || f.reader.Left == 0 {
		return len(body)
	}
	f.id, f.next, f.left = id, 0, len(body)-n
	f.want.Key.Owner, f.want.Key.Shuffle = outputs.NativeOwner(f.reader.Shuffle.App), int64(f.reader.Shuffle.Shuffle)
	return n
}

// consume answers the next span, and returns the bytes it used.
func (f *fetching) consume(in []byte) int {
	n, err := f.reader.Next(in[:f.left])
	if err == nil && n == f.left && f.reader.Left > 0 {
		err = shuffle.ErrInvalid.Errorf("malformed message: it ends before its last span")
	}
	if err != nil || f.reader.Left == 0 {
		n = f.left
	}
	f.left -= n
	if err != nil {
		f.refuse(f.id, err)
		return n
	}
	r := span{Span: f.reader.Span, owner: f.want.Key.Owner, shuffle: f.reader.Shuffle.Shuffle, id: f.id, position: int32(f.next), flags: f.reader.Flags}
	f.next++
	f.want.Key.Map, f.want.Key.Attempt, f.want.Content, f.want.Fresh = int64(r.Map), r.Attempt, r.Content, r.Content == 0
	if r.flags == wire.FetchVerify {
		f.sender.SendChecked(&f.want, r, verify)
	} else {
		f.sender.Send(&f.want, r)
	}
	return n
}

func (f *fetching) Disk(r *span) string {
	if disks, ok := f.resolver.(shuffle.DiskResolver); ok {
		return disks.Disk(r.output())
	}
	return ""
}

func (f *fetching) Open(ctx context.Context, r *span) (*os.File, *shuffle.Index, error) {
	return f.resolver.Open(ctx, r.output())
}

func (f *fetching) Locate(r *span, t *outputs.Table) (_ shuffle.Extent, err error) {
	r.cut, err = t.Cut(&r.Span, r.flags)
	return r.cut.Extent, err
}

func (f *fetching) Header(b []byte, r *span, t *outputs.Table, _ shuffle.Extent) (_ []byte, finished int) {
	d := &f.data
	finished = t.Describe(d, &r.Span, r.cut)
	d.Span = int(r.position)
	b, _ = wire.AppendFrame(b, wire.KindData, r.id, d)
	const keptBlocks = 64
	if cap(d.Blocks) > keptBlocks && len(d.Blocks) <= keptBlocks {
		d.Blocks = nil
	}
	return b, finished
}

func (f *fetching) Fail(r *span, err error) {
	f.conn.Report(&shuffle.BlockError{Block: r.output().Block(r.Partition), Location: shuffle.Location{Addr: "this server"}, Err: err})
	f.send(wire.KindFailed, r.id, &wire.Failed{Span: int(r.position), Err: *wire.ErrorOf(err)})
}

func verify(r *span, file *outputs.File, e shuffle.Extent) error {
	buf := bufpool.Get(int(e.Length))
	defer bufpool.Put(buf)
	if err := file.ReadFull(buf.B, e.Offset); err != nil {
		return err
	}
	return file.Verify(buf.B, r.Partition, r.Piece, r.cut.Blocks)
}

package outputs

import (
	"context"
	"errors"
	"os"
	"unique"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// An Owner is the part of a Key that many outputs share.
type Owner struct {
	App      string
	Executor string // empty for native outputs
	Kind     uint8  // 0 for native outputs
}

// NativeOwner returns the owner of an app's native outputs.
func NativeOwner(app string) unique.Handle[Owner] { return unique.Make(Owner{App: app}) }

// A Key names a cached output.
type Key struct {
	Owner                 unique.Handle[Owner]
	Shuffle, Map, Attempt int64
}

// NativeKey returns the key of a native output.
func NativeKey(id shuffle.OutputID) Key {
	return Key{NativeOwner(id.App), int64(id.Shuffle), int64(id.Map), id.Attempt}
}

// OutputID returns the name of a native output.
func (k Key) OutputID() shuffle.OutputID {
	return shuffle.ID{App: k.Owner.Value().App, Shuffle: int(k.Shuffle)}.Output(int(k.Map), k.Attempt)
}

// A Want says which blocks of which output are sought.
type Want struct {
	Key        Key
	Content    shuffle.ContentID // zero accepts any
	Partitions shuffle.Range     // those that the output lacks are ignored
	// Fresh checks on every use, not only now and then, that the file is still
	// there. It is for names that may be used again for other bytes.
	Fresh bool
}

// SetSpan aims w at a span of the native protocol, within the same shuffle.
func (w *Want) SetSpan(span *wire.Span) {
	w.Key.Map, w.Key.Attempt = int64(span.Map), span.Attempt
	w.Content, w.Fresh = span.Content, span.Content == 0
	w.Partitions = shuffle.Range{Start: span.Partition, End: span.Partition + span.Count}
}

// checkContent fails unless an output with this content id is the wanted one.
func (w *Want) checkContent(content shuffle.ContentID) error {
	if w.Content != 0 && w.Content != content {
		return shuffle.ErrLost.Errorf("the output was replaced: it has content %v, not %v", content, w.Content)
	}
	return nil
}

// An Opener reads one output from its disk.
type Opener interface {
	// Disk names the disk that Open will go to. It must not block.
	Disk() string
	// Open is as [shuffle.Resolver.Open]. It may return a nil file with an index
	// whose blocks are all empty.
	Open(ctx context.Context) (*os.File, *shuffle.Index, error)
	// ReadIndex is as [shuffle.PagedResolver.ReadIndex], or fails with
	// [errors.ErrUnsupported].
	ReadIndex(ctx context.Context, blocks, checksums shuffle.Range) (*shuffle.Index, error)
}

// Resolved is the Opener of a native output.
type Resolved struct {
	Resolver shuffle.Resolver
	ID       shuffle.OutputID
}

// Disk implements Opener.
func (r Resolved) Disk() string {
	if disks, ok := r.Resolver.(shuffle.DiskResolver); ok {
		return disks.Disk(r.ID)
	}
	return ""
}

// Open implements Opener.
func (r Resolved) Open(ctx context.Context) (*os.File, *shuffle.Index, error) {
	return r.Resolver.Open(ctx, r.ID)
}

// ReadIndex implements Opener.
func (r Resolved) ReadIndex(ctx context.Context, blocks, checksums shuffle.Range) (*shuffle.Index, error) {
	if paged, ok := r.Resolver.(shuffle.PagedResolver); ok {
		return paged.ReadIndex(ctx, r.ID, blocks, checksums)
	}
	return nil, errors.ErrUnsupported
}

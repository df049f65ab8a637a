package fetcher

import (
	"context"
	"iter"
	"time"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// List yields the outputs in scope that the node at addr holds, in order, or an
// error as the last thing.
func (f *Fetcher) List(ctx context.Context, addr string, scope shuffle.Scope) iter.Seq2[shuffle.OutputInfo, error] {
	return func(yield func(shuffle.OutputInfo, error) bool) {
		const page = 2000
		for request := (wire.List{Scope: scope, Limit: page}); ; {
			var reply wire.Listing
			if err := f.call(ctx, addr, scope, wire.KindList, &request, &reply); err != nil {
				yield(shuffle.OutputInfo{}, err)
				return
			}
			for _, info := range reply.Outputs {
				request.After = info.ID
				if !yield(info, nil) {
					return
				}
			}
			if len(reply.Outputs) < page {
				return
			}
		}
	}
}

// Describe returns the index of an output at addr, with its metadata.
func (f *Fetcher) Describe(ctx context.Context, addr string, id shuffle.OutputID) (*shuffle.Index, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	var index shuffle.Index
	for page, more := 0, true; more; page++ {
		var reply wire.Description
		if err := f.call(ctx, addr, shuffle.OutputScope(id), wire.KindDescribe, &wire.Describe{Output: id, Page: page}, &reply); err != nil {
			return nil, err
		}
		const maxPages = 1024 // 64 TiB of pieces
		more = reply.More
		switch {
		case page == 0:
			index = reply.Index
		case reply.Content != index.Content:
			return nil, shuffle.ErrLost.Errorf("output %v at %s was replaced while it was described", id, addr)
		case page >= maxPages || len(index.Blocks) > shuffle.MaxPartitions:
			return nil, shuffle.ErrLimit.Errorf("the index of output %v at %s is past the limits", id, addr)
		default:
			index.Blocks, index.Checksums = append(index.Blocks, reply.Blocks...), append(index.Checksums, reply.Checksums...)
		}
	}
	if err := index.Validate(); err != nil {
		return nil, err
	}
	return &index, nil
}

// Remove has the node at addr delete the outputs in scope, and returns how many
// there were. If the node deletes only some, as when one of its disks fails, it
// returns their count with the error. The count leaves out what was deleted by a
// try whose answer was lost.
func (f *Fetcher) Remove(ctx context.Context, addr string, scope shuffle.Scope) (int, error) {
	if err := scope.Validate(); err != nil {
		return 0, err
	}
	defer f.Forget(scope)
	var reply removalTotal
	err := f.call(ctx, addr, scope, wire.KindRemove, &wire.Remove{Scope: scope, Partial: true}, &reply)
	return reply.total, err
}

// A removalTotal adds up the answers to all tries of one removal.
type removalTotal struct {
	wire.Removed
	total int
}

// Decode returns the node's error, so that the call fails or is retried as it
// would after an Error frame.
func (r *removalTotal) Decode(body []byte) error {
	if err := r.Removed.Decode(body); err != nil {
		return err
	}
	r.total += r.Outputs
	if r.Err != nil {
		return r.Err
	}
	return nil
}

// call makes one call, with the retries of a fetch.
func (f *Fetcher) call(ctx context.Context, addr string, about shuffle.Scope, kind wire.Kind, request, reply wire.Message) error {
	p := f.acquire(addr)
	defer f.release(p)
	for retries := f.options.Retries; f.life.Err() == nil; retries-- {
		err := p.caller.CallAbout(ctx, about, kind, request, reply)
		if retries == 0 || !mux.Retryable(err) {
			return err
		}
		select {
		case <-time.After(f.options.RetryWait):
		case <-f.life.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errClosed
}

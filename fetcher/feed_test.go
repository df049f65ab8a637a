package fetcher_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A feed gives what is sent on its channel, and io.EOF once that is closed.
type feed struct {
	maps    int
	commits chan []shuffle.Source
}

func (f feed) Maps() shuffle.Range { return shuffle.Range{End: f.maps} }

func (f feed) Next(ctx context.Context) ([]shuffle.Source, error) {
	select {
	case sources, ok := <-f.commits:
		if !ok {
			return nil, io.EOF
		}
		return sources, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func following(request fetcher.Request) (fetcher.Request, chan<- []shuffle.Source) {
	f := feed{len(request.Sources), make(chan []shuffle.Source, len(request.Sources))}
	request.Sources, request.Feed = nil, f
	return request, f.commits
}

func TestAFedReadFetchesWhileItsConsumerIsAwayAndWithinItsBound(t *testing.T) {
	c := newCluster(t).add(30, 300<<10, 0, piece+1)
	whole := c.request(c.serve())
	whole.MaxBytes = 2 * piece
	request, commits := following(whole)
	f := c.fetcher(fetcher.Options{})
	read := c.start(f, request)
	for m := range whole.Sources {
		commits <- whole.Sources[m : m+1]
	}
	testenv.Until(t, "a block has been fetched", func() bool { return f.Stats().RemoteBlocks > 0 })
	_, err := c.drain(read, whole)
	if m := read.Metrics(); err != nil || m.PeakBytesHeld > whole.MaxBytes {
		t.Errorf("held %d bytes: %v", m.PeakBytesHeld, err)
	}
}

func TestAFeedThatEndsEarlyIsNoEndOfTheRead(t *testing.T) {
	c := newCluster(t).add(2, 10)
	whole := c.request(c.serve())
	request, commits := following(whole)
	commits <- whole.Sources[:1]
	close(commits)
	if _, err := c.drain(c.start(c.fetcher(fetcher.Options{}), request), whole); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}

func TestAFeedNeedsMapsAndNoSources(t *testing.T) {
	c := newCluster(t).add(1, 10)
	f, both, none := c.fetcher(fetcher.Options{}), c.request("a:1"), c.request("a:1")
	both.Feed = feed{maps: 1}
	none.Sources, none.Feed = nil, feed{}
	for _, request := range []fetcher.Request{both, none} {
		_, fetchErr := f.Fetch(c.ctx, request)
		_, streamsErr := f.Streams(c.ctx, request)
		if !errors.Is(fetchErr, shuffle.ErrInvalid) || !errors.Is(streamsErr, shuffle.ErrInvalid) {
			t.Errorf("got %v and %v", fetchErr, streamsErr)
		}
	}
}

// Package testfiles is a resolver over plain files for tests, which can also
// misbehave on request.
package testfiles

import (
	"bytes"
	"context"
	"os"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// An Output is one stored file.
type Output struct {
	ID     shuffle.OutputID
	Path   string
	Index  shuffle.Index
	Blocks [][]byte
	Disk   string
}

// Files is a shuffle.DiskResolver.
type Files struct {
	Dir string
	// Before, if set, runs at the start of each Open, and may block or fail it.
	Before func(context.Context, shuffle.OutputID) error

	tb      testing.TB
	mu      sync.Mutex
	outputs map[shuffle.OutputID]*Output
	added   int
}

// New returns a resolver with no outputs.
func New(tb testing.TB) *Files {
	return &Files{Dir: tb.TempDir(), tb: tb, outputs: map[shuffle.OutputID]*Output{}}
}

// Add stores an output with blocks of these lengths, in place of any other of
// its name. Each has bytes and a content id of its own.
func (f *Files) Add(id shuffle.OutputID, lengths ...int) *Output {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.added++
	o := &Output{ID: id, Index: shuffle.Index{Content: shuffle.ContentID(f.added)}}
	var data []byte
	for p, n := range lengths {
		o.Index.Blocks = append(o.Index.Blocks, shuffle.Extent{Offset: int64(len(data)), Length: int64(n)})
		o.Blocks = append(o.Blocks, testenv.Bytes(uint64(f.added)<<32|uint64(p), n))
		data = append(data, o.Blocks[p]...)
	}
	testenv.Must(f.tb, o.Index.ComputeChecksums(bytes.NewReader(data)))
	file, err := os.CreateTemp(f.Dir, "output")
	testenv.Must(f.tb, err)
	_, err = file.Write(data)
	testenv.Must(f.tb, err)
	testenv.Must(f.tb, file.Close())
	o.Path, f.outputs[id] = file.Name(), o
	return o
}

// Source returns the output as a source of these partitions at the addresses.
func (o *Output) Source(partitions shuffle.Range, addrs ...string) shuffle.Source {
	s := shuffle.Source{Map: o.ID.Map, Attempt: o.ID.Attempt, Content: o.Index.Content, Sizes: o.Index.Sizes()[partitions.Start:partitions.End]}
	for _, addr := range addrs {
		s.Locations = append(s.Locations, shuffle.Location{Addr: addr})
	}
	return s
}

func (f *Files) find(id shuffle.OutputID) *Output {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.outputs[id]
}

// Disk implements shuffle.DiskResolver.
func (f *Files) Disk(id shuffle.OutputID) string {
	if o := f.find(id); o != nil {
		return o.Disk
	}
	return ""
}

// Open implements shuffle.Resolver.
func (f *Files) Open(ctx context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	if f.Before != nil {
		if err := f.Before(ctx, id); err != nil {
			return nil, nil, err
		}
	}
	o := f.find(id)
	if o == nil {
		return nil, nil, shuffle.ErrLost.Errorf("no output %v", id)
	}
	file, err := os.Open(o.Path)
	if os.IsNotExist(err) {
		return nil, nil, shuffle.ErrLost.Errorf("%w", err)
	}
	return file, &o.Index, err
}

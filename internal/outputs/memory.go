package outputs

import (
	"sync"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An output that its resolver holds in memory is never cached. The resolver is asked
// for each request, so a removal takes effect at once and frees the memory.

// memoryEntry is the entry of every File that stands for an output in memory.
var memoryEntry = &entry{access: accessMemory, key: Key{Owner: NativeOwner("")}}

var memoryFiles = sync.Pool{New: func() any { return &File{entry: memoryEntry} }}

// FromMemory is [Cache.Get] for an output that a resolver, which may be nil, holds
// in memory.
func FromMemory(resolver shuffle.MemoryResolver, want *Want, table *Table) *File {
	output := FindInMemory(resolver, want)
	if output == nil {
		return nil
	}
	return fileInMemory(output, table)
}

// FindInMemory returns the wanted output if a resolver, which may be nil, holds it in memory.
func FindInMemory(resolver shuffle.MemoryResolver, want *Want) *shuffle.MemoryOutput {
	if resolver == nil {
		return nil
	}
	output := resolver.InMemory(want.Key.OutputID())
	if output == nil || want.Content != 0 && want.Content != output.Index().Content {
		return nil
	}
	return output
}

func fileInMemory(output *shuffle.MemoryOutput, table *Table) *File {
	table.SetMemory(output)
	f := memoryFiles.Get().(*File)
	f.memory = output
	f.refs.Store(1)
	return f
}

// loadFromMemory is Load for an output in memory. It returns neither a file nor an
// error for any other.
func loadFromMemory(want *Want, opener Opener, table *Table) (*File, error) {
	native, _ := opener.(Resolved)
	resolver, ok := native.Resolver.(shuffle.MemoryResolver)
	if !ok {
		return nil, nil
	}
	output := resolver.InMemory(native.ID)
	if output == nil {
		return nil, nil
	}
	if err := want.checkContent(output.Index().Content); err != nil {
		return nil, err
	}
	return fileInMemory(output, table), nil
}

// InMemory reports whether the file stands for an output in memory. It then has no
// descriptor.
func (f *File) InMemory() bool { return f.memory != nil }

// Bytes returns an extent of a file that is InMemory. They must not be changed.
func (f *File) Bytes(e shuffle.Extent) []byte { return Slice(f.memory, e) }

// Slice returns an extent of an output's blocks. An empty one may lie anywhere.
func Slice(output *shuffle.MemoryOutput, e shuffle.Extent) []byte {
	if e.Length == 0 {
		return nil
	}
	return output.Data()[e.Offset : e.Offset+e.Length]
}

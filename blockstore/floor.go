package blockstore

import (
	"maps"
	"sync"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// incoming holds a disk's imports under way. Their files are filled by others, who
// do not look at the free space, so each is admitted with its whole size.
type incoming struct {
	mu    sync.Mutex
	sizes map[*temp]int64
	total int64
}

// admit sets size bytes aside for a file until it is given up, unless the imports
// together would then take the disk below its floor.
func (d *disk) admit(t *temp, size int64) error {
	in := &d.incoming
	others := in.add(t, size)
	room, err := d.roomFor(size)
	if err != nil || others <= room-size {
		return err
	}
	// What the others have written is missing from the free space already. It is
	// measured first, so that bytes written meanwhile count twice rather than not at all.
	others = in.unwritten(t)
	room, err = d.roomFor(size)
	if err == nil && others > room-size {
		err = shuffle.ErrNoSpace.Errorf("%q has %d bytes above its free-space floor, imports under way will take %d, and %d are needed",
			d.fs.Path, room, others, size)
	}
	return err
}

// add enters a file, and returns the sizes of the others together.
func (in *incoming) add(t *temp, size int64) (others int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.sizes == nil {
		in.sizes = map[*temp]int64{}
	}
	in.sizes[t] = size
	in.total += size
	return in.total - size
}

func (in *incoming) remove(t *temp) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.total -= in.sizes[t]
	delete(in.sizes, t)
}

// unwritten returns how many bytes the files other than except have yet to take.
func (in *incoming) unwritten(except *temp) (n int64) {
	in.mu.Lock()
	sizes := maps.Clone(in.sizes)
	in.mu.Unlock()
	delete(sizes, except)
	for t, size := range sizes {
		n += max(size-t.file.Allocated(), 0)
	}
	return n
}

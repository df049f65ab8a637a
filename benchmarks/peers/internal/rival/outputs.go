package rival

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
)

// An output is the blocks of one map, back to back in memory or in an open file.
type output struct {
	data    io.ReaderAt
	offsets []int64 // of each block, and of the end
}

// outputs holds the map outputs of one node.
type outputs struct {
	dir     string // or "" for memory
	writers sync.Pool

	mu       sync.RWMutex
	shuffles map[int64]map[int64]output // by number and map
}

// write stores the blocks of a map, and returns their sizes.
func (o *outputs) write(number, m int64, source *dataset.Source) (sizes numbers, err error) {
	out := output{offsets: make([]int64, 1, source.Partitions+1)}
	fill := func(w io.Writer) error {
		for p := range source.Partitions {
			n, err := w.Write(source.Block(int(m), p))
			if err != nil {
				return err
			}
			sizes = append(sizes, int64(n))
			out.offsets = append(out.offsets, out.offsets[p]+int64(n))
		}
		return nil
	}
	size := source.Offset(source.Partitions)
	if o.dir == "" {
		buffer := bytes.NewBuffer(make([]byte, 0, size))
		err = fill(buffer)
		out.data = bytes.NewReader(buffer.Bytes())
	} else {
		out.data, err = o.writeFile(fmt.Sprint(number, "-", m), size, fill)
	}
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.shuffles[number] == nil {
		o.shuffles[number] = map[int64]output{}
	}
	o.shuffles[number][m] = out
	return sizes, nil
}

func (o *outputs) writeFile(name string, size int64, fill func(io.Writer) error) (*os.File, error) {
	file, err := create(filepath.Join(o.dir, name), size)
	if err != nil {
		return nil, err
	}
	w, ok := o.writers.Get().(*bufio.Writer)
	if !ok {
		w = bufio.NewWriterSize(nil, 256*dataset.KiB)
	}
	defer o.writers.Put(w)
	w.Reset(file)
	if err := errors.Join(fill(w), w.Flush()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// create makes a file that will have the given size.
func create(path string, size int64) (*os.File, error) {
	file, err := os.Create(path)
	if err == nil {
		preallocate(file, size)
	}
	return file, err
}

// blocks returns one partition of some maps, back to back, and its length.
func (o *outputs) blocks(number, partition int64, maps numbers) (_ io.Reader, length int64, _ error) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	readers := make([]io.Reader, len(maps))
	for i, m := range maps {
		out, found := o.shuffles[number][m]
		if !found {
			return nil, 0, fmt.Errorf("map %d of shuffle %d is not here", m, number)
		}
		start, end := out.offsets[partition], out.offsets[partition+1]
		readers[i] = io.NewSectionReader(out.data, start, end-start)
		length += end - start
	}
	return io.MultiReader(readers...), length, nil
}

func (o *outputs) remove(number int64) (err error) {
	o.mu.Lock()
	removed := o.shuffles[number]
	delete(o.shuffles, number)
	o.mu.Unlock()
	for _, out := range removed {
		if file, ok := out.data.(*os.File); ok {
			err = errors.Join(err, os.Remove(file.Name()), file.Close())
		}
	}
	return err
}

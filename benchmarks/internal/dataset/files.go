package dataset

import (
	"os"
	"sync"
)

// Files keeps the data files of a plain directory open, so that a server which
// Sluice is compared with pays for no open.
type Files struct {
	Dir string

	mu   sync.Mutex
	open map[int][]*os.File
}

// Of returns the first maps data files of a shuffle.
func (f *Files) Of(number, maps int) ([]*os.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == nil {
		f.open = map[int][]*os.File{}
	}
	for m := len(f.open[number]); m < maps; m++ {
		file, err := os.Open(Path(f.Dir, number, m))
		if err != nil {
			return nil, err
		}
		f.open[number] = append(f.open[number], file)
	}
	return f.open[number][:maps], nil
}

// Close closes them all.
func (f *Files) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, files := range f.open {
		for _, file := range files {
			_ = file.Close()
		}
	}
	f.open = nil
}

package rival

import (
	"fmt"
	"sync"
)

// A directory knows where the outputs of each shuffle are, and how large their blocks.
type directory struct {
	mu       sync.RWMutex
	shuffles map[int64][]entry // by number and map
}

type entry struct {
	node  int64
	sizes numbers // by partition; nil until the map commits
}

func (d *directory) register(number int64, maps int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shuffles[number] = make([]entry, maps)
}

// commit takes a shuffle, a map, its node and the sizes of its blocks.
func (d *directory) commit(request numbers) (numbers, error) {
	number, m := request[0], request[1]
	d.mu.Lock()
	defer d.mu.Unlock()
	if m >= int64(len(d.shuffles[number])) {
		return nil, fmt.Errorf("shuffle %d has no map %d", number, m)
	}
	d.shuffles[number][m] = entry{node: request[2], sizes: request[3:]}
	return nil, nil
}

// lookup takes a shuffle and a partition. It returns a node and a size for each map.
func (d *directory) lookup(request numbers) (numbers, error) {
	number, partition := request[0], request[1]
	d.mu.RLock()
	defer d.mu.RUnlock()
	entries, found := d.shuffles[number]
	if !found {
		return nil, fmt.Errorf("shuffle %d is not registered", number)
	}
	reply := make(numbers, 0, 2*len(entries))
	for m, e := range entries {
		if e.sizes == nil {
			return nil, fmt.Errorf("map %d of shuffle %d has no output", m, number)
		}
		reply = append(reply, e.node, e.sizes[partition])
	}
	return reply, nil
}

// forget drops a shuffle, and returns the nodes that hold its outputs.
func (d *directory) forget(number int64) map[int64]bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	holders := map[int64]bool{}
	for _, e := range d.shuffles[number] {
		holders[e.node] = true
	}
	delete(d.shuffles, number)
	return holders
}

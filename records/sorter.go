package records

// A sorter orders any number of encoded records by key. Those with equal keys
// stay in the order they were added.
type sorter struct {
	task   *task
	arena  arena
	spills spills
}

func newSorter(t *task) *sorter {
	return &sorter{task: t, arena: newArena(t.mem.unit()), spills: newSpills(t)}
}

func (s *sorter) add(key, value []byte) error {
	if err := checkRecordSize(key, value); err != nil {
		return err
	}
	size := recordSize(key, value)
	cost := s.arena.cost(size)
	if !s.task.mem.take(int64(cost) + itemSize) {
		if err := s.spill(); err != nil {
			return err
		}
		cost = s.arena.cost(size)
		s.task.mem.force(int64(cost) + itemSize)
	}
	s.arena.add(key, value, cost)
	return nil
}

func (s *sorter) spill() error {
	if s.arena.count == 0 {
		return nil
	}
	err := s.spills.write(func(yield rawFunc) error { return drain(s.task, newArenaCursor(&s.arena), yield) })
	s.task.mem.give(s.arena.bytes + int64(s.arena.count)*itemSize)
	s.arena.reset()
	return err
}

// finish calls use with a cursor over all that was added.
func (s *sorter) finish(use func(cursor) error) error {
	if s.spills.file == nil {
		return use(newArenaCursor(&s.arena))
	}
	if err := s.spill(); err != nil {
		return err
	}
	return s.spills.merge(use)
}

func (s *sorter) close() {
	s.arena.reset()
	s.spills.file.close()
}

// An arenaCursor reads an arena in key order.
type arenaCursor struct {
	arena *arena
	items []item
	// Sorted records lie all over the arena. Finding a batch of them in one loop
	// lets the cache misses overlap.
	batch [32]struct{ key, value []byte }
	at, n int
}

func newArenaCursor(a *arena) *arenaCursor { return &arenaCursor{arena: a, items: a.sorted()} }

func (c *arenaCursor) next() (key, value []byte, ok bool, err error) {
	if c.at == c.n {
		if c.at, c.n = 0, min(len(c.batch), len(c.items)); c.n == 0 {
			return nil, nil, false, nil
		}
		for i, it := range c.items[:c.n] {
			c.batch[i].key, c.batch[i].value = c.arena.at(it.ref)
		}
		c.items = c.items[c.n:]
	}
	record := &c.batch[c.at]
	c.at++
	return record.key, record.value, true, nil
}

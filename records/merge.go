package records

import (
	"bytes"
	"math"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// A cursor gives records in key order. Each is valid until the next call.
type cursor interface {
	next() (key, value []byte, ok bool, err error)
}

// drain passes a cursor's records to yield.
func drain(t *task, c cursor, yield rawFunc) error {
	for {
		key, value, ok, err := c.next()
		if !ok {
			return err
		}
		if err := t.step(len(key) + len(value)); err != nil {
			return err
		}
		if err := yield(key, value); err != nil {
			return err
		}
	}
}

// maxFanIn is the most runs that are merged at once.
const maxFanIn = 256

// A merger is a cursor over several runs. Of equal keys, those of earlier runs
// come first.
type merger struct {
	mem     *memory
	held    int64
	readers []runReader
	heads   []uint64 // of each reader's key, or exhausted
	// losers is a tournament tree: node i has children 2i and 2i+1, and reader r is
	// leaf len(readers)+r. A node holds the loser of its match; node 0 the winner.
	losers []int
}

const exhausted = math.MaxUint64 // above every head

// newMerger merges as many of the first runs as memory allows, and at least two.
func newMerger(mem *memory, s *spillFile, runs []spillRun) *merger {
	m := &merger{mem: mem}
	for i, run := range runs[:min(len(runs), maxFanIn)] {
		cost := int64(bufpool.Cap(run.maxPage))
		if i < 2 {
			mem.force(cost)
		} else if !mem.take(cost) {
			break
		}
		m.held += cost
		m.readers = append(m.readers, runReader{file: s.file, run: run, buf: bufpool.Get(run.maxPage)})
	}
	return m
}

func (m *merger) next() (key, value []byte, ok bool, err error) {
	if m.losers == nil {
		err = m.start()
	} else {
		err = m.replay()
	}
	if err != nil || m.heads[m.losers[0]] == exhausted {
		return nil, nil, false, err
	}
	winner := &m.readers[m.losers[0]]
	return winner.key, winner.value, true, nil
}

func (m *merger) start() error {
	m.heads, m.losers = make([]uint64, len(m.readers)), make([]int, len(m.readers))
	for r := range m.readers {
		if err := m.advance(r); err != nil {
			return err
		}
	}
	m.losers[0] = m.play(1)
	return nil
}

// play fills in the tree below a node, and returns the winner there.
func (m *merger) play(node int) int {
	if node >= len(m.readers) {
		return node - len(m.readers)
	}
	winner, loser := m.play(2*node), m.play(2*node+1)
	if m.before(loser, winner) {
		winner, loser = loser, winner
	}
	m.losers[node] = loser
	return winner
}

// replay advances the winner, and plays the matches on its way to the root again.
func (m *merger) replay() error {
	winner := m.losers[0]
	if err := m.advance(winner); err != nil {
		return err
	}
	for node := (len(m.readers) + winner) / 2; node > 0; node /= 2 {
		if other := m.losers[node]; m.before(other, winner) {
			m.losers[node], winner = winner, other
		}
	}
	m.losers[0] = winner
	return nil
}

func (m *merger) advance(r int) error {
	ok, err := m.readers[r].next()
	if m.heads[r] = exhausted; ok {
		m.heads[r] = head(m.readers[r].key)
	}
	return err
}

func (m *merger) before(a, b int) bool {
	h := m.heads[a]
	if h != m.heads[b] {
		return h < m.heads[b]
	}
	if h != exhausted && goesOn(h) {
		if order := bytes.Compare(m.readers[a].key, m.readers[b].key); order != 0 {
			return order < 0
		}
	}
	return a < b
}

func (m *merger) close() {
	for i := range m.readers {
		bufpool.Put(m.readers[i].buf)
	}
	m.mem.give(m.held)
}

// spills is the part of a task's records that has gone to disk.
type spills struct {
	task *task
	file *spillFile // nil until the first spill
}

// newSpills sets memory aside for a page, which is needed when there is no more.
func newSpills(t *task) spills {
	t.mem.force(int64(t.mem.unit()))
	return spills{task: t}
}

// write adds a run with the records that produce yields, which must be in order.
func (s *spills) write(produce func(yield rawFunc) error) (err error) {
	if s.file == nil {
		if s.file, err = createSpillFile(s.task); err != nil {
			return err
		}
	}
	s.task.metrics.Spills++
	if err := produce(s.file.add); err != nil {
		return err
	}
	return s.file.endRun()
}

// merge calls use with a cursor over all runs. While they are too many to read at
// once, it first merges them into fewer.
func (s *spills) merge(use func(cursor) error) error {
	for {
		s.task.metrics.MergePasses++
		m := newMerger(&s.task.mem, s.file, s.file.runs)
		if len(m.readers) == len(s.file.runs) {
			defer m.close()
			return use(m)
		}
		m.close()
		if err := s.pass(); err != nil {
			return err
		}
	}
}

// pass replaces the file by one in which neighbouring runs are merged.
func (s *spills) pass() error {
	from := s.file
	to, err := createSpillFile(s.task)
	if err != nil {
		return err
	}
	s.file = to
	defer from.close()
	for runs := from.runs; len(runs) > 0; {
		m := newMerger(&s.task.mem, from, runs)
		runs = runs[len(m.readers):]
		err := drain(s.task, m, to.add)
		m.close()
		if err != nil {
			return err
		}
		if err := to.endRun(); err != nil {
			return err
		}
	}
	return nil
}

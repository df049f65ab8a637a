package records

import (
	"math/bits"

	"github.com/sluice-shuffle/sluice/internal/budget"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// memory counts the bytes that a task holds, against its limit and its budget.
type memory struct {
	limit     int64
	overdraft int64          // may be held beyond what the budget grants
	budget    shuffle.Budget // may be nil

	used    int64
	peak    int64
	granted int64 // drawn from the budget
	ready   int64 // used may rise to this without asking
}

const (
	maxOverdraft = 1 << 20
	budgetStep   = 64 << 10
)

// take counts n more bytes if there is room for them.
func (m *memory) take(n int64) bool {
	if m.used+n > m.ready && !m.extend(m.used+n) {
		return false
	}
	m.used += n
	m.peak = max(m.peak, m.used)
	return true
}

func (m *memory) extend(total int64) bool {
	switch {
	case total > m.limit:
		return false
	case m.budget == nil:
		m.ready = m.limit
		return true
	}
	goal := min(total+budgetStep, m.limit)
	if budget.TryGrow(m.budget, goal-m.granted) {
		m.granted = goal
	}
	m.ready = min(goal, m.granted+m.overdraft)
	return total <= m.ready
}

// force counts n more bytes, without which the task cannot go on, and reports
// whether there was room for them.
func (m *memory) force(n int64) bool {
	if m.take(n) {
		return true
	}
	m.used += n
	m.peak = max(m.peak, m.used)
	return false
}

// give counts n fewer bytes, and returns to the budget what is no longer needed.
func (m *memory) give(n int64) {
	m.used -= n
	if spare := m.granted - m.used; spare > 0 && (spare > 2*budgetStep || m.used == 0) {
		m.budget.Release(spare)
		m.granted, m.ready = m.used, m.used
	}
}

// split moves n bytes of the limit, and half the overdraft, to a new memory.
func (m *memory) split(n int64) memory {
	m.limit, m.overdraft = m.limit-n, m.overdraft/2
	return memory{limit: n, overdraft: m.overdraft, budget: m.budget}
}

// unit returns the size in which to allocate: a power of two that is a small
// share of the limit, and of the overdraft.
func (m *memory) unit() int {
	return 1 << (bits.Len64(uint64(min(max(m.limit/16, 2<<10), 64<<10))) - 1)
}

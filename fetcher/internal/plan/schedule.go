package plan

import (
	"container/heap"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Due reports whether Schedule is worth calling for read-ahead. It waits until an
// eighth of the read's memory has come free, so that batches are not tiny.
func (p *Planner) Due() bool {
	return p.changed || p.freed > 0 && 7*p.freed >= p.held || 8*p.freedBlocks >= maxOpenBlocks
}

// MarkDue makes Schedule due, because more memory may be available.
func (p *Planner) MarkDue() { p.changed = true }

// Deadline returns when Schedule must next be called, if ever.
func (p *Planner) Deadline() (at time.Duration, ok bool) {
	consider := func(t time.Duration) {
		if !ok || t < at {
			at, ok = t, true
		}
	}
	if p.survey != nil {
		return 0, false
	}
	for _, b := range p.delayed {
		consider(max(b.notBefore, b.Node.retryAt))
	}
	if p.silenceCheck != 0 {
		consider(p.silenceCheck)
	}
	if p.mayHaveWithdrawn() {
		for _, node := range p.router.nodes {
			if node.graceEnd != 0 {
				consider(node.graceEnd)
			}
		}
	}
	return at, ok
}

// Schedule returns the batches to send now, in a slice that is valid until the next
// call. If blocked is set, the consumer can do nothing until its next piece comes.
// short is then how many bytes that piece lacks even after evicting all else, or 0.
func (p *Planner) Schedule(now time.Duration, blocked bool) (send []*Batch, short int64) {
	p.Expire(now)
	p.changed, p.freed, p.freedBlocks = false, 0, 0
	p.toSend = p.toSend[:0]
	if p.survey != nil {
		return nil, 0
	}

	var s span
	more := true
	for more && blocked && p.popNeeded(&s) {
		switch p.place(&s, now, true) {
		case placed:
			blocked = false
		case noMemory:
			more = p.Evict()
			if !more {
				short = int64(bufpool.Cap(int(s.cap)))
			}
		case noCopy:
			more = false
		}
	}
	for more && p.openBlocks < maxOpenBlocks && p.work.pop(&s) {
		result := p.place(&s, now, false)
		more = result == placed || result == restarted
	}

	for _, b := range p.filling {
		p.dispatch(b, now)
	}
	p.filling = p.filling[:0]
	p.sendDelayed(now)
	return p.toSend, short
}

// popNeeded takes the span that the consumer waits for, unless it is in a batch.
func (p *Planner) popNeeded(s *span) bool {
	if long := p.cursor.long; long != nil {
		return long.batches[p.cursor.piece] == nil && p.work.popPiece(s, long, p.cursor.piece)
	}
	if !p.config.InOrder {
		return !slices.ContainsFunc(p.batches, (*Batch).beginsBlock) && p.work.pop(s)
	}
	if !p.work.pop(s) {
		return false
	}
	if len(p.next) > 0 && p.next[0].key.before(s.position) {
		p.work.push(*s)
		return false
	}
	return true
}

// beginsBlock reports whether NextBlock, and not NextPiece, yields the batch.
func (b *Batch) beginsBlock() bool {
	s := &b.spans[0]
	return s.piece == 0 && (s.long == nil || !s.long.started)
}

type placement uint8

const (
	placed    placement = iota
	restarted           // its source was given up, for a standby or to wait for a rerun
	noMemory            // it is queued again
	noCopy              // it is queued again, and waits for a lookup; or the read has failed
)

// place adds a span to a batch for its best copy.
func (p *Planner) place(s *span, now time.Duration, needed bool) placement {
	node, i := p.router.choose(s)
	if node == nil || s.source.withdrawn.has(i) {
		if standby := p.router.standby(s.source); standby != nil {
			p.restart(s.source, standby)
			return restarted
		}
		if node == nil && p.awaitRerun(s.source) {
			return restarted
		}
		if node == nil {
			p.awaitLocate(s)
			return noCopy
		}
		if node.graceEnd == 0 {
			node.graceEnd = now + gracePeriod
		}
	}

	b, notBefore := node.open, node.availableAt(s)
	alone := s.long != nil || int(s.cap) > p.config.BatchBytes
	joins := b != nil && !alone && b.Verify == s.verify && max(b.notBefore, now) == max(notBefore, now) &&
		b.Bytes+int(s.cap) <= p.config.BatchBytes && b.Blocks+int(s.count) <= p.config.BatchBlocks
	var growth int64
	if !joins {
		growth = int64(bufpool.Cap(int(s.cap)))
	} else if total := b.Bytes + int(s.cap); int64(total) > b.charge {
		growth = int64(bufpool.Cap(total)) - b.charge
	}
	if growth > 0 && !p.config.Memory.Reserve(growth, needed) {
		p.work.push(*s)
		return noMemory
	}
	if !joins {
		b = newBatch(node, s.verify)
		b.key, b.notBefore = s.position, notBefore
		p.filling = append(p.filling, b)
		node.open = b
		if alone {
			node.open = nil
		}
	}
	s.copy = uint8(i)
	if s.retry != nil {
		s.retry.locate = 0
	}
	b.add(s)
	b.charge += growth
	p.held += growth
	p.openBlocks += int(s.count)
	return placed
}

// restart gives up a source that has begun, and queues another output of its map.
func (p *Planner) restart(old *source, output *shuffle.Source) {
	replacement := p.router.replace(old, output)
	p.work.sources[old.rank] = replacement
	p.addToIndex(replacement)
	p.work.push(p.work.whole(replacement))
	if old.vacant {
		p.setVacant(old.rank, false)
	} else {
		p.dropStale()
	}
}

// dispatch enters a batch that has been filled, and sends it unless it must wait.
func (p *Planner) dispatch(b *Batch, now time.Duration) {
	b.Node.open = nil
	b.index = len(p.batches)
	p.batches = append(p.batches, b)
	if s := &b.spans[0]; s.long != nil {
		s.long.batches[int(s.piece)] = b
	}
	if p.config.InOrder && b.beginsBlock() {
		heap.Push(&p.next, b)
	}
	if b.notBefore > now {
		b.stage = delayed
		p.delayed = append(p.delayed, b)
	} else {
		p.send(b, now)
	}
}

func (p *Planner) send(b *Batch, now time.Duration) {
	p.watchForSilence(b, now)
	b.stage, b.round = sent, b.Node.round
	p.toSend = append(p.toSend, b)
}

func (p *Planner) sendDelayed(now time.Duration) {
	p.delayed = slices.DeleteFunc(p.delayed, func(b *Batch) bool {
		if max(b.notBefore, b.Node.retryAt) > now {
			return false
		}
		p.send(b, now)
		return true
	})
}

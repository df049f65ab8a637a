package plan

import (
	"cmp"
	"container/heap"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// ErrMismatch is the failure of bytes that came over the network and do not match
// their checksum. It reaches a consumer only after a second try, before which the
// server has checked the bytes on its disk.
var ErrMismatch = shuffle.ErrGarbled.Errorf("the bytes failed their checksum twice, and are sound on the node's disk")

// Return takes back a batch that was answered, or whose connection broke. The spans
// that brought no bytes are queued again.
func (p *Planner) Return(b *Batch, now time.Duration) {
	if b.stage == recalled {
		b.Discard()
		return
	}
	if b.stage == probing {
		p.returnProbe(b)
		return
	}
	served := false
	for i := range b.spans {
		s, a := &b.spans[i], &b.answers[i]
		if s.stale() {
			continue
		}
		if a.done && a.err == nil {
			a.err = p.checkAnswer(b, s, a)
		}
		switch {
		case !a.done:
			p.retry(*s)
		case a.err != nil:
			p.fail(b.Node, s, a, now)
			a.count = 0
		default:
			served = true
			p.accept(b, s, a)
		}
	}
	if served {
		b.Node.served(now)
	}
	if b.Broken != nil {
		p.connectionFailed(b, now)
	}

	b.stage = ready
	if !b.seek() {
		p.remove(b)
		return
	}
	if spare := b.charge - int64(bufpool.Cap(len(b.buffer.B))); spare > 0 {
		p.uncharge(b, spare)
	}
	b.key = b.position()
	if b.heapIndex >= 0 {
		heap.Fix(&p.next, b.heapIndex)
	} else if b.beginsBlock() {
		heap.Push(&p.next, b)
	}
}

func (p *Planner) retry(s span) {
	p.work.push(s)
	p.changed = true
}

// firstLength returns the length of a span's first block, as its answer gives it.
func (b *Batch) firstLength(a *answer) int64 {
	if a.count == 0 {
		return a.next
	}
	return b.table[a.first].Length
}

// checkAnswer compares an answer with all else that is known of its output.
func (p *Planner) checkAnswer(b *Batch, s *span, a *answer) error {
	source := s.source
	if source.Content == 0 {
		content := cmp.Or(a.content, source.content)
		if source.content != 0 && content != source.content {
			return shuffle.ErrLost.Errorf("the output was replaced during the read: it has content %v, not %v", content, source.content)
		}
		source.content = content
	}
	known, exact := s.length, s.length > 0
	if s.long != nil && s.long.exact {
		known, exact = s.long.length, true
	}
	if exact && known != b.firstLength(a) {
		return shuffle.ErrCorrupt.Errorf("the block had %d bytes, and now has %d", known, b.firstLength(a))
	}
	if source.Sizes == nil || source.Coarse {
		return nil
	}
	for i, block := range b.blocksOf(a) {
		if block.Length > 0 {
			continue
		}
		if hint := p.work.hint(source, s.partition+int32(i)); hint > 0 {
			a.damaged = int32(i)
			return shuffle.ErrCorrupt.Errorf("the block is empty, and the tracker says that it has about %d bytes", hint)
		}
	}
	return nil
}

// accept notes what an answer teaches, and queues what it left out.
func (p *Planner) accept(b *Batch, s *span, a *answer) {
	length := b.firstLength(a)
	if s.source.Sizes == nil && s.piece == 0 {
		p.work.learn(length)
	}
	if s.long == nil && a.count > 0 && length > shuffle.PieceSize {
		s.long = newLongBlock(length)
		s.long.batches[0] = b
	}
	if s.long != nil && !s.long.exact {
		s.long.length, s.long.exact = length, true
		p.work.pushNextPiece(s)
		p.dropPieces(s.long)
		p.changed = true
	}
	switch {
	case a.count == 0: // the hint was too low
		again := *s
		again.cap, again.length = 0, length
		p.retry(again)
	case a.count < s.count:
		rest := s.rest(a.count)
		rest.length = a.next
		p.retry(rest)
	}
}

// dropPieces removes those batches of a block that are not wanted and not in flight.
func (p *Planner) dropPieces(long *longBlock) {
	for piece, b := range long.batches {
		if b.stage != sent && !long.wants(piece) {
			p.remove(b)
		}
	}
}

// fail queues a span whose answer was an error: for the same copy if the fault may
// pass, and else for another.
func (p *Planner) fail(node *Node, s *span, a *answer, now time.Duration) {
	cause, kind := a.err, shuffle.KindOf(a.err)
	if errors.Is(cause, io.EOF) { // from a resolver; it must not pass for the end of the read
		cause = kind.Errorf("the local resolver failed: %v", cause)
	}
	if kind == shuffle.ErrBusy && node.busy(now) {
		p.config.OnRetry(node, cause, 0)
	}
	again, i := *s, int(s.copy)
	switch {
	case errors.Is(cause, ErrMismatch) && !s.verify:
		again.verify = true
		again.history().damaged = a.damaged
		p.config.OnRetry(node, cause, 0)
	case kind == shuffle.ErrBusy && node.busyFor <= p.config.Retry.BusyTimeout:
		again.history().busyAt = node
	case node.Local && kind == shuffle.ErrLost: // a service at the local address may have it
		again.failed = again.failed.with(localCopy)
	default:
		if s.verify && !errors.Is(cause, ErrMismatch) { // the server names the block only in words
			a.damaged = s.retry.damaged
		}
		failure := p.router.blockError(s.source, int(s.partition+a.damaged), i, cause)
		if kind == shuffle.ErrRemoved {
			p.Abort(failure)
		}
		if IsLoss(cause) {
			p.router.reportLost(s.source, i, failure)
		}
		again.history().failure = failure
		again.failed, again.verify = again.failed.with(i), false
	}
	p.retry(again)
}

// connectionFailed handles the failure of a batch's connection.
func (p *Planner) connectionFailed(b *Batch, now time.Duration) {
	node, wasDown := b.Node, b.Node.down != nil
	retry, pause := node.connectionFailed(b, &p.config.Retry, now)
	if retry {
		p.config.OnRetry(node, b.Broken, pause)
		p.router.wantsLocate = p.router.wantsLocate || pause > 0
	}
	if wasDown || node.down == nil {
		return
	}
	for _, waiting := range slices.Clone(p.delayed) {
		if waiting.Node == node {
			p.requeue(waiting)
		}
	}
	if !IsLoss(node.down) {
		return
	}
	// Every map at the address is lost, whether or not it had been asked for.
	for _, s := range p.sourcesAt(node.Addr) {
		if !s.replaced {
			i := s.copyAt(node.Addr)
			p.router.reportLost(s, i, p.router.blockError(s, p.config.Partitions.Start, i, node.down))
		}
	}
}

// sourcesAt returns the sources with a copy at an address, including some that have
// been replaced. It builds an index, so that many lost nodes do not each cost a pass
// over all sources.
func (p *Planner) sourcesAt(addr string) []*source {
	if p.byAddr == nil {
		p.byAddr = map[string][]*source{}
		for _, s := range p.work.sources {
			p.addToIndex(s)
		}
		for _, s := range p.arrivals.early {
			p.addToIndex(s)
		}
	}
	return p.byAddr[addr]
}

// addToIndex enters a source in the index of sourcesAt, if that has been built.
func (p *Planner) addToIndex(s *source) {
	if p.byAddr == nil {
		return
	}
	for _, location := range s.Locations {
		p.byAddr[location.Addr] = append(p.byAddr[location.Addr], s)
	}
}

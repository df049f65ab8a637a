package plan

import (
	"slices"
	"time"
)

// A machine that vanishes closes no connection, and the timeout that would show that is
// long. So a read leaves a node that has served it nothing for maxSilence, if another copy
// is at a node that has not failed. The silent node does not count as lost.
const maxSilence = 2 * time.Second

// watchForSilence makes sure that leaveSilentNodes will look at a batch that is being sent.
func (p *Planner) watchForSilence(b *Batch, now time.Duration) {
	b.sentAt = now
	if p.silenceCheck == 0 && b.hasOtherCopies() {
		p.silenceCheck = now + maxSilence
	}
}

func (b *Batch) hasOtherCopies() bool {
	for i := range b.spans {
		if len(b.spans[i].source.Locations) > 1 {
			return !b.Node.Local
		}
	}
	return false
}

// leaveSilentNodes recalls the batches that have waited for too long, and can go elsewhere.
// It reports whether there were any.
func (p *Planner) leaveSilentNodes(now time.Duration) (recalled bool) {
	if p.silenceCheck == 0 || p.silenceCheck > now {
		return false
	}
	p.silenceCheck = 0
	for _, b := range slices.Clone(p.batches) {
		if b.stage != sent || !b.hasOtherCopies() {
			continue
		}
		if due := max(b.sentAt, b.Node.servedAt) + maxSilence; due > now {
			if p.silenceCheck == 0 || due < p.silenceCheck {
				p.silenceCheck = due
			}
			continue
		}
		b.Node.slow = true
		if slices.ContainsFunc(b.spans, p.hasPromptCopy) {
			p.requeue(b)
			recalled = true
		}
	}
	return recalled
}

// hasPromptCopy reports whether a span's best copy is at a node that is neither failing nor slow.
func (p *Planner) hasPromptCopy(s span) bool {
	node, i := p.router.choose(&s)
	return node != nil && !node.slow && !node.suspect && !s.source.withdrawn.has(i)
}

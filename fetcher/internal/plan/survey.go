package plan

import (
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A survey is made before a read fails because a node no longer has an output.
// Such a node has often lost its disk, and with it many maps. So it is asked about each
// of the read's other maps, for no bytes, and one failure then names them all.
type survey struct {
	failed span     // that has no copy left
	probes []*Batch // that are still to be returned
}

// giveUp ends the read for a span with no copy left, after a survey if one could tell more.
func (p *Planner) giveUp(s *span) {
	if p.survey != nil {
		return
	}
	p.survey = &survey{failed: *s}
	failure := p.router.failure(s, p.work.sources)
	if node := p.router.node(failure.Location.Addr); shuffle.KindOf(failure) == shuffle.ErrLost && node.down == nil && !node.suspect {
		p.probe(node)
	}
	p.endSurveyIfDone()
}

func (p *Planner) probe(node *Node) {
	var b *Batch
	for _, source := range p.work.sources {
		i := source.copyAt(node.Addr)
		if i < 0 || source.lost.has(i) {
			continue
		}
		if b == nil || b.Blocks == p.config.BatchBlocks {
			b = newBatch(node, false)
			p.survey.probes = append(p.survey.probes, b)
			p.toSend = append(p.toSend, b)
			b.stage = probing
		}
		s := p.work.whole(source)
		s.count, s.copy = 1, uint8(i)
		b.add(&s)
	}
}

func (p *Planner) returnProbe(b *Batch) {
	for i := range b.spans {
		if s, cause := &b.spans[i], b.answers[i].err; IsLoss(cause) {
			p.router.reportLost(s.source, int(s.copy), p.router.blockError(s.source, int(s.partition), int(s.copy), cause))
		}
	}
	p.survey.probes = slices.DeleteFunc(p.survey.probes, func(other *Batch) bool { return other == b })
	b.Discard()
	p.endSurveyIfDone()
}

func (p *Planner) endSurveyIfDone() {
	if len(p.survey.probes) == 0 {
		p.Abort(p.router.failure(&p.survey.failed, p.work.sources))
	}
}

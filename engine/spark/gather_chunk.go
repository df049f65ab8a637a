package spark

import (
	"cmp"

	"github.com/sluice-shuffle/sluice/engine/internal/transport"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A gatheredChunk is one chunk of a gather, while its members are collected.
type gatheredChunk struct {
	chunk
	gather  *gather
	run     *transport.Run
	members []int   // those that have bytes: one for each part of the run
	lengths []int64 // of the parts
	size    int64

	next, unsettled int // parts
	failure         error
}

// sendGathered begins to answer a request for a chunk of a gather.
func (s *session) sendGathered(g *gather, c chunk) {
	first := 0
	if c.index > 0 {
		first = int(g.chunkEnds[c.index-1])
	}
	lengths := g.lengths[first:g.chunkEnds[c.index]]
	k := &gatheredChunk{chunk: c, gather: g}
	for i, length := range lengths {
		if length > 0 {
			k.members, k.lengths = append(k.members, first+i), append(k.lengths, length)
			k.size += length
		}
	}
	err := c.fits(k.size)
	if err == nil {
		k.run, err = s.conn.OpenRun(k.lengths)
	}
	if err != nil {
		s.fail(c.failure(), err)
		return
	}
	k.unsettled = len(k.members)
	s.work = k
}

// step collects the next member.
func (k *gatheredChunk) step(s *session) (done bool) {
	part := k.next
	k.next++
	b := k.gather.block(k.members[part])
	b.joint, b.place = k, int32(part)
	s.aim(&b).Collect(&s.want, b, k.run.Part(part))
	return k.next == len(k.members)
}

// accept refuses a member whose file was replaced after the client was told its length.
func (k *gatheredChunk) accept(b *block) error {
	if want := k.lengths[b.place]; b.length != want {
		return shuffle.ErrLost.Errorf("it had %d bytes when the read began, and now has %d", want, b.length)
	}
	return nil
}

// settle answers once every member is collected or has failed.
func (k *gatheredChunk) settle(s *session, _ *block, err error) {
	k.failure = cmp.Or(k.failure, err)
	k.unsettled--
	if k.unsettled > 0 {
		return
	}
	defer k.run.Close()
	if k.failure != nil {
		s.fail(k.chunk.failure(), k.failure)
		return
	}
	k.run.Send(k.header(nil, k.size), int(k.gather.end-k.gather.start))
}

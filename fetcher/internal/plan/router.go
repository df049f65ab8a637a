package plan

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// gracePeriod is how long a copy that the tracker has dropped is waited for, if there
// is no other and its node is silent.
const gracePeriod = 2 * time.Second

// A router chooses the copy that serves a span, and keeps track of those that fail.
type router struct {
	shuffle    shuffle.ID
	localAddr  string
	spread     bool
	seed       uint64
	nodes      []*Node
	byAddr     map[string]*Node // the remote nodes after the first few
	last       *Node            // the latest result of the node method
	local      *Node
	firstNodes [few]Node // the memory of the first nodes, and of their list
	firstList  [few]*Node
	losses     []*shuffle.BlockError // not yet taken by the caller
	tried      map[attemptKey]bool   // attempts that were given up

	taken map[int]int64 // the attempt now read, for each map where Config.Sources does not say it

	// Lookups of where outputs are now.
	wantsLocate     bool
	asked, answered int // how many have been started, and how many have ended
}

type attemptKey struct {
	mapIndex int
	attempt  int64
	content  shuffle.ContentID
}

func keyOf(s *shuffle.Source) attemptKey { return attemptKey{s.Map, s.Attempt, s.Content} }

func (r *router) node(addr string) *Node {
	if r.last != nil && r.last.Addr == addr {
		return r.last
	}
	r.last = r.find(addr)
	if r.last == nil {
		r.last = r.add(addr, false)
	}
	return r.last
}

func (r *router) find(addr string) *Node {
	for _, n := range r.nodes[:min(len(r.nodes), few)] {
		if n.Addr == addr && !n.Local {
			return n
		}
	}
	return r.byAddr[addr]
}

func (r *router) add(addr string, local bool) *Node {
	index := len(r.nodes)
	if index < few {
		r.firstNodes[index] = Node{Addr: addr, Local: local, Index: index}
		r.firstList[index] = &r.firstNodes[index]
		r.nodes = r.firstList[:index+1]
		return r.nodes[index]
	}
	n := &Node{Addr: addr, Local: local, Index: index}
	r.nodes = append(r.nodes, n)
	if r.byAddr == nil {
		r.byAddr = map[string]*Node{}
	}
	if !local {
		r.byAddr[addr] = n
	}
	return n
}

// prefer returns the copy to try first. To spread, each read ranks all addresses in a
// random order of its own. Reads then differ in their choice, while the maps of one
// read agree in theirs, and so share batches.
func (r *router) prefer(locations []shuffle.Location) (best uint8) {
	if !r.spread || len(locations) == 1 {
		return 0
	}
	var bestScore uint64
	for i, location := range locations {
		score := rand.NewPCG(r.seed, uint64(shuffle.Checksum([]byte(location.Addr)))).Uint64()
		if score > bestScore {
			best, bestScore = uint8(i), score
		}
	}
	return best
}

func (r *router) newSource(s *shuffle.Source) source {
	return source{Source: s, content: s.Content, preferred: r.prefer(s.Locations), knownAt: r.asked}
}

// take notes the attempt that is now read of a map.
func (r *router) take(s *shuffle.Source) {
	if r.taken == nil {
		r.taken = map[int]int64{}
	}
	r.taken[s.Map] = s.Attempt
}

// tryAgain gives addresses that were out of reach new retries, because an output has been
// committed there: their nodes may have been restarted.
func (r *router) tryAgain(locations []shuffle.Location) {
	for _, location := range locations {
		if node := r.node(location.Addr); IsLoss(node.down) {
			node.down, node.suspect, node.failures, node.redials = nil, true, 0, 0
		}
	}
}

// nodeFor returns the node through which a span reaches one of its copies.
func (r *router) nodeFor(s *span, i int) *Node {
	addr := s.source.Locations[i].Addr
	if addr != r.localAddr || s.failed.has(localCopy) {
		return r.node(addr)
	}
	if r.local == nil {
		r.local = r.add(addr, true)
	}
	return r.local
}

// choose returns the best copy for a span, or a nil node if none is left. In order of
// preference: the local disk, an address that has not failed of late, the address
// that will be tried again soonest, and a copy that the tracker has dropped.
func (r *router) choose(s *span) (best *Node, bestCopy int) {
	const local, healthy, troubled, withdrawn = 0, 1, 2, 3
	if s.retry == nil && s.failed|s.source.withdrawn == 0 && len(s.source.Locations) == 1 { // as is usual
		if node := r.nodeFor(s, 0); node.down == nil {
			return node, 0
		}
	}
	bestClass := withdrawn + 1
	locations := s.source.Locations
	for n := range locations {
		i := (int(s.source.preferred) + n) % len(locations)
		if s.failed.has(i) || bestClass == healthy && locations[i].Addr != r.localAddr {
			continue
		}
		node, class := r.nodeFor(s, i), healthy
		switch {
		case node.down != nil || node.suspect && s.source.withdrawn.has(i):
			continue
		case s.source.withdrawn.has(i):
			class = withdrawn
		case node.suspect || node.slow || s.retry != nil && s.retry.busyAt == node:
			class = troubled
		case node.Local:
			class = local
		}
		if class < bestClass || class == troubled && bestClass == troubled && node.availableAt(s) < best.availableAt(s) {
			best, bestCopy, bestClass = node, i, class
		}
	}
	return best, bestCopy
}

// standby returns another attempt that can take a source's place, or nil.
func (r *router) standby(s *source) *shuffle.Source {
	if s.yielded {
		return nil
	}
	for i := range s.standbys {
		other := &s.standbys[i]
		reachable := slices.ContainsFunc(other.Locations, func(l shuffle.Location) bool { return r.node(l.Addr).down == nil })
		if reachable && !r.tried[keyOf(other)] {
			return other
		}
	}
	return nil
}

// replace returns a source for a standby attempt, and gives up the old one.
func (r *router) replace(old *source, standby *shuffle.Source) *source {
	if r.tried == nil {
		r.tried = map[attemptKey]bool{}
	}
	r.take(standby)
	r.tried[keyOf(old.Source)] = true
	old.replaced = true
	s := r.newSource(standby)
	s.rank, s.standbys = old.rank, old.standbys
	if old.later != standby {
		s.later = old.later
	}
	return &s
}

// update applies what a lookup says of one source's map.
func (r *router) update(s *source, found []shuffle.Source) {
	s.standbys = nil
	var listed []shuffle.Location
	for _, other := range found {
		if other.Attempt == s.Attempt && (other.Content == s.Content || s.Content == 0) {
			listed = other.Locations
		} else {
			s.standbys = append(s.standbys, other)
		}
	}
	for _, location := range listed {
		// Without a content id, nothing shows that another location has the same bytes.
		if s.Content != 0 && s.copyAt(location.Addr) < 0 && len(s.Locations) < maxCopies {
			grown := *s.Source // which is the caller's
			grown.Locations = append(slices.Clip(s.Locations), location)
			s.Source = &grown
		}
	}
	s.withdrawn = 0
	for i, location := range s.Locations {
		if !slices.ContainsFunc(listed, func(l shuffle.Location) bool { return l.Addr == location.Addr }) {
			s.withdrawn = s.withdrawn.with(i)
		}
	}
}

func (r *router) blockError(s *source, partition, i int, cause error) *shuffle.BlockError {
	block := r.shuffle.Output(s.Map, s.Attempt).Block(partition)
	return &shuffle.BlockError{Block: block, Location: s.Locations[i], Content: s.Content, Err: cause}
}

// reportLost notes, once, that copy i of a source is gone, damaged or out of reach.
func (r *router) reportLost(s *source, i int, failure *shuffle.BlockError) {
	if !s.lost.has(i) {
		s.lost = s.lost.with(i)
		r.losses = append(r.losses, failure)
	}
}

// failure returns the error for a span that has no copy left. sources are all of the
// read's, so that the error can name every map that is lost at the same address.
func (r *router) failure(s *span, sources []*source) *shuffle.BlockError {
	var failure shuffle.BlockError
	if s.retry != nil && s.retry.failure != nil {
		failure = *s.retry.failure
	}
	for i := range s.source.Locations {
		if s.failed.has(i) {
			continue
		}
		cause := r.nodeFor(s, i).down
		if cause == nil {
			cause = shuffle.ErrLost.Errorf("the tracker has dropped this copy, and its node does not answer: %w", shuffle.ErrUnavailable)
		}
		failure = *r.blockError(s.source, int(s.partition), i, cause)
	}
	if !IsLoss(failure.Err) {
		return &failure
	}
	maps := []int{s.source.Map}
	for _, other := range sources {
		if other != s.source && other.copyAt(failure.Location.Addr) >= 0 && other.allCopiesGone() {
			maps = append(maps, other.Map)
		}
	}
	return failure.WithMaps(maps)
}

// IsLoss reports whether an error means that a copy cannot be used by anyone.
func IsLoss(err error) bool {
	kind := shuffle.KindOf(err)
	return kind == shuffle.ErrLost || kind == shuffle.ErrCorrupt || kind == shuffle.ErrIO
}

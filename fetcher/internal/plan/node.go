package plan

import (
	"time"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// busyPause is how long a span waits before it is asked again of a busy node.
const busyPause = 100 * time.Millisecond

// A Node is one read's view of an address, or of the local disk: whether it works,
// and when to try it again.
type Node struct {
	Addr  string
	Local bool
	Index int // counts up from 0, for a caller that keeps something for each node

	suspect  bool          // it failed last, so other copies are preferred
	slow     bool          // it was silent for maxSilence, so other copies are preferred
	servedAt time.Duration // when it last served a span
	down     error         // why it is not tried any more
	retryAt  time.Duration // nothing is sent to it before then
	round    int           // batches of an earlier round failed for a cause already counted
	failures int           // since it last answered
	redials  int           // likewise, of those that were not counted

	busyUntil time.Duration // spans that were answered "busy" wait until then
	busyFor   time.Duration // how long it has answered nothing else
	graceEnd  time.Duration // see Planner.Expire; 0 for none

	open *Batch // that Schedule is filling
}

// served notes that the node has served a span.
func (n *Node) served(now time.Duration) {
	// An answer that comes during the pause before a retry was sent before the failure.
	n.suspect = n.suspect && now < n.retryAt
	n.failures, n.redials, n.busyFor = 0, 0, 0
	n.slow, n.servedAt = false, now
	if n.graceEnd != 0 {
		n.graceEnd = now + gracePeriod
	}
}

// connectionFailed notes that a batch's connection failed. It reports whether that leads to a
// new try, and after which pause. If there will be none, the node is down.
func (n *Node) connectionFailed(b *Batch, policy *RetryPolicy, now time.Duration) (retry bool, pause time.Duration) {
	if n.down != nil || b.round != n.round {
		return false, 0
	}
	n.round++
	switch {
	case !mux.Retryable(b.Broken):
		n.down = b.Broken
	case b.Reused && n.redials < policy.Redials:
		n.redials++
		return true, 0
	case n.failures < policy.Retries:
		n.failures++
		n.suspect, n.retryAt = true, now+policy.Wait
		return true, policy.Wait
	case shuffle.KindOf(b.Broken) == shuffle.ErrUnavailable:
		n.down = shuffle.ErrLost.Errorf("its node is out of reach after %d retries: %w", n.failures, b.Broken)
	default:
		n.down = b.Broken
	}
	return false, 0
}

// busy notes an answer of "busy", and reports whether it starts a new pause.
func (n *Node) busy(now time.Duration) bool {
	if now < n.busyUntil {
		return false
	}
	// A longer gap is time that the consumer was away, in which nothing was asked.
	const longestGap = 5 * time.Second
	if n.busyFor == 0 {
		n.busyFor = busyPause
	} else {
		n.busyFor += min(now-n.busyUntil, longestGap) + busyPause
	}
	n.busyUntil = now + busyPause
	return true
}

// availableAt returns when a span may be sent to the node.
func (n *Node) availableAt(s *span) time.Duration {
	if s.retry != nil && s.retry.busyAt != nil {
		return max(n.retryAt, n.busyUntil)
	}
	return n.retryAt
}

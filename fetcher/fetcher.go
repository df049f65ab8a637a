// Package fetcher reads many blocks from many nodes, within bounds, and checks
// every piece before it hands it over.
//
// Two bounds hold strictly, whatever the sizes of the blocks. What is asked of
// one address and has not yet arrived is bounded across all reads of a
// [Fetcher]. What one read has asked for or buffered is bounded by its own
// budget. Bytes leave the first when they arrive and the second when they are
// consumed, so a stalled consumer holds up no other.
//
// A read returns exactly the committed bytes, once, or a typed error.
package fetcher

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// The way of a block:
//
//	Read.Next -> plan.Planner -> remoteQueue -> peer -> conn ~~ server
//	                  ^      \-> localQueue                |
//	                  +------------- inbox <----------- receiver
//
// The planner decides, on the consumer's goroutine, and the rest carries its batches
// there and back. Locks are taken in this order: Read.mu, Fetcher.mu, peer.mu, inbox.mu.

// A Fetcher holds the connections and the windows that its reads share. It is
// safe for concurrent use; a process needs only one.
type Fetcher struct {
	options    Options
	config     mux.Config
	planConfig plan.Config
	local      *outputs.Cache // nil without Options.Local
	disks      *disk.Scheduler
	life       context.Context // ends with Close
	end        context.CancelCauseFunc
	wg         sync.WaitGroup // reads, merges and goroutines
	diskJobs   sync.WaitGroup // submitted by those, and not ended
	totals     totals

	mu    sync.Mutex
	peers map[string]*peer
	reads map[*Read]struct{}
}

// keptPeers is how many addresses are remembered once they are out of use.
const keptPeers = 1024

var errClosed = shuffle.ErrClosed.Errorf("the fetcher was closed")

// New returns a Fetcher that has dialled nothing yet.
func New(options Options) (*Fetcher, error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	f := &Fetcher{
		options:    options,
		config:     mux.Config{Dial: options.Dial, TLS: options.TLS, Key: options.Key, Timeout: options.Timeout},
		planConfig: options.planConfig(),
		disks:      disk.Shared(options.DiskScheduler),
		peers:      map[string]*peer{},
		reads:      map[*Read]struct{}{},
	}
	f.life, f.end = context.WithCancelCause(context.Background())
	if options.Local != nil {
		f.local = outputs.New(localIndexBytes, outputs.DescriptorLimit()/8)
	}
	return f, nil
}

// Fetch starts a read, which ends with ctx at the latest. It waits only for the
// first piece's worth of a caller's Budget, and with a Feed not even for that.
func (f *Fetcher) Fetch(ctx context.Context, request Request) (*Read, error) {
	return f.start(ctx, request, nil)
}

// register has Close wait for a call of unregister, and end the read if there is one. It
// reports whether the fetcher is still open.
func (f *Fetcher) register(r *Read) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Err() != nil {
		return false
	}
	if r != nil {
		f.reads[r] = struct{}{}
	}
	f.wg.Add(1) // which also lets goroutines be added for as long as it lives
	return true
}

func (f *Fetcher) unregister(r *Read) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.reads, r)
	f.wg.Done()
}

// acquire returns the peer for an address. It is kept until release.
func (f *Fetcher) acquire(addr string) *peer {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.peers[addr]
	if p == nil {
		if len(f.peers) >= keptPeers {
			f.pruneLocked()
		}
		p = newPeer(f, addr)
		f.peers[addr] = p
	}
	p.users++
	return p
}

func (f *Fetcher) release(p *peer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p.users--
}

func (f *Fetcher) pruneLocked() {
	for addr, p := range f.peers {
		if p.users == 0 && p.stats().Connections == 0 {
			_ = p.caller.Close()
			delete(f.peers, addr)
		}
	}
}

// Forget drops what the fetcher has cached of the local outputs in scope. It
// notices by itself, within 50 ms, that a data file was deleted.
func (f *Fetcher) Forget(scope shuffle.Scope) {
	if f.local != nil {
		f.local.ForgetScope(scope)
	}
}

// Close ends every read and merge with [shuffle.ErrClosed] and drops the connections.
// It fails only if a disk operation is still stuck after 5 s.
func (f *Fetcher) Close() error {
	f.mu.Lock()
	f.end(errClosed)
	reads := slices.Collect(maps.Keys(f.reads)) // they stay listed, for a Close from a callback
	for _, p := range f.peers {
		_ = p.caller.Close()
	}
	f.mu.Unlock()
	for _, r := range reads {
		r.inbox.wake() // so that no read waits for the callback of another
	}
	for _, r := range reads {
		r.stop(errClosed)
	}
	ended := disk.Await(func() {
		f.wg.Wait()
		f.diskJobs.Wait()
		if f.local != nil {
			f.local.Close()
		}
	})
	if !ended {
		return shuffle.ErrIO.Errorf("a disk operation did not end within %v of closing", disk.CloseWait)
	}
	return nil
}

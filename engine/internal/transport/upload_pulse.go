package transport

import (
	"sync"
	"time"
)

// minPulse bounds how often a peer can have progress reported.
const minPulse = 10 * time.Millisecond

// A pulse reports at intervals that an upload advances, and is silent while it does
// not. A sender can therefore tell a slow disk from one that hangs, however many of
// its bytes wait in the buffers of sockets.
type pulse struct {
	mu        sync.Mutex
	timer     *time.Timer // nil unless it is running
	advanced  bool        // since the last report
	busyUntil time.Time
}

func (p *pulse) start(interval time.Duration, report func()) {
	interval = max(interval, minPulse)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(interval, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.timer == nil {
			return
		}
		if p.advanced || time.Now().Before(p.busyUntil) {
			report()
		}
		p.advanced = false
		p.timer.Reset(interval)
	})
}

// stop ends the reports. None is made after it has returned.
func (p *pulse) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
	p.timer = nil
}

// advance notes progress.
func (p *pulse) advance() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advanced = true
}

// busyFor has the next d count as progress, in place of any such time before.
func (p *pulse) busyFor(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advanced, p.busyUntil = true, time.Now().Add(d)
}

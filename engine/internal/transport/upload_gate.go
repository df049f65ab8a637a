package transport

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// maxImporting is how many uploads may be in the Importer's own code for one disk:
	// creating a file, checking a copy that is there, or committing. Each of those may
	// hold a thread and a buffer. Uploads that are receiving their bodies do not count.
	maxImporting = 16
	// slowestImport is the rate, in bytes a second, at which the Importer is assumed
	// to check or sync an output. It reports no progress of its own.
	slowestImport = 4 << 20
)

// An importGate bounds the uploads that are in the Importer's own code.
type importGate struct {
	slots  chan struct{}
	passed atomic.Int64 // how often a slot was given back
}

func (u *uploads) gate(diskName string) *importGate {
	gate, ok := u.gates.Load(diskName)
	if !ok {
		gate, _ = u.gates.LoadOrStore(diskName, &importGate{slots: make(chan struct{}, maxImporting)})
	}
	return gate.(*importGate)
}

// A gatePass is one upload's use of a gate.
type gatePass struct {
	gate    *importGate
	pulse   *pulse
	work    time.Duration // how long the Importer may take for an output of this size
	timeout time.Duration
	inside  bool
}

func (g *importGate) newPass(p *pulse, size int64, timeout time.Duration) *gatePass {
	return &gatePass{gate: g, pulse: p, work: time.Duration(float64(size) / slowestImport * float64(time.Second)), timeout: timeout}
}

// enter waits for a slot, for as long as slots are being given back.
func (p *gatePass) enter(ctx context.Context) error {
	for !p.inside {
		passed := p.gate.passed.Load()
		p.pulse.busyFor(p.timeout)
		select {
		case p.gate.slots <- struct{}{}:
			p.inside = true
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(p.timeout):
			if p.gate.passed.Load() == passed {
				return shuffle.ErrBusy.Errorf("no upload to this disk has begun or been committed for %v", p.timeout)
			}
		}
	}
	p.pulse.busyFor(p.work)
	return nil
}

// leave gives the slot back, if the upload has one.
func (p *gatePass) leave() {
	if p.inside {
		p.inside = false
		p.pulse.busyFor(0)
		p.gate.passed.Add(1)
		<-p.gate.slots
	}
}

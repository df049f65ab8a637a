package loadgen

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
)

// A meter sums what the timed parts of a run cost, here and in the servers.
type meter struct {
	metrics []string         // the HTTP addresses of running servers
	engines []*engine.Engine // the run's own servers

	cpu      time.Duration // of this process
	servers  serverCounters
	measured bool
	// blind is set once a server has stopped or restarted, which loses its counters.
	blind bool
}

func newMeter(config Config, t target) *meter {
	return &meter{metrics: config.Metrics, engines: t.engines()}
}

// measure runs work, and adds its cost. Only at first must the servers answer.
func (m *meter) measure(ctx context.Context, work func() error) error {
	before, err := m.read(ctx)
	if err != nil && !m.measured {
		return err
	}
	m.measured = true
	m.blind = m.blind || err != nil

	start := processCPU()
	if err := work(); err != nil {
		return err
	}
	m.cpu += processCPU() - start

	after, err := m.read(ctx)
	m.blind = m.blind || err != nil || after.started != before.started
	m.servers.sent += after.sent - before.sent
	m.servers.zeroCopy += after.zeroCopy - before.zeroCopy
	m.servers.cpu += after.cpu - before.cpu
	m.servers.withCPU = after.withCPU
	return ctx.Err()
}

func (m *meter) read(ctx context.Context) (s serverCounters, err error) {
	if m.blind {
		return s, nil
	}
	for _, e := range m.engines {
		paths := e.Stats().Sent
		s.sent += float64(paths.Total().Bytes)
		s.zeroCopy += float64(paths.ZeroCopy().Bytes)
	}
	for _, addr := range m.metrics {
		if err := s.scrape(ctx, addr); err != nil {
			return s, fmt.Errorf("reading the metrics at %s: %w", addr, err)
		}
	}
	return s, nil
}

// zeroCopyShare returns nil if the servers' counters were out of sight.
func (m *meter) zeroCopyShare() *float64 {
	if m.blind || m.servers.sent <= 0 {
		return nil
	}
	return new(m.servers.zeroCopy / m.servers.sent)
}

// cpuFor returns the cost of so many bytes.
func (m *meter) cpuFor(bytes int64) *CPU {
	use := func(seconds float64) CPUUse {
		return CPUUse{Seconds: seconds, NanosPerByte: ratio(seconds*1e9, float64(bytes))}
	}
	cpu := &CPU{Bench: use(m.cpu.Seconds()), BenchIncludesServers: len(m.engines) > 0}
	if !m.blind && len(m.metrics) > 0 && m.servers.withCPU == len(m.metrics) {
		cpu.Servers = new(use(m.servers.cpu))
	}
	return cpu
}

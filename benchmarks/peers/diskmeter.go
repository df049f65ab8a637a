//go:build linux

package main

import (
	"errors"

	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

// The kernel counts disk reads by thread, and goroutines move between threads. So the
// rows that ask who read the disk use a server that is linked to keep each event loop
// on one thread, with a name.
const (
	loopThread        = "sluice-loop"
	namedLoopsProgram = "sluice-named-loops"
	namedLoopsFlag    = "-ldflags=-X github.com/sluice-shuffle/sluice/engine/internal/transport.threadName=" + loopThread
)

// meterDisk runs work, and adds to its sample what the modelled disk did meanwhile.
// On the machine's own disk it adds nothing.
func (v *volume) meterDisk(s *server, work func() (report.Sample, error)) (report.Sample, error) {
	if v.disk == nil {
		return work()
	}
	before, diskErr := v.disk.Reads()
	loopsBefore, _, loopErr := s.DiskBytesOfThreads(loopThread)
	if err := errors.Join(diskErr, loopErr); err != nil {
		return nil, err
	}
	sample, err := work()
	after, diskErr := v.disk.Reads()
	loopsAfter, loops, loopErr := s.DiskBytesOfThreads(loopThread)
	if err := errors.Join(err, diskErr, loopErr); err != nil {
		return nil, err
	}
	reads, bytes := float64(after.Count-before.Count), float64(after.Bytes-before.Bytes)
	if reads == 0 {
		return nil, errors.New("a cold pass read nothing from the disk")
	}
	sample[report.DiskShare] = 100 * sample[report.Megabytes] * 1e6 / float64(v.model.BytesPerSecond)
	sample[report.ReadSize] = bytes / reads / kib
	sample[report.DiskMegabytes] = bytes / 1e6
	if loops > 0 {
		sample[report.LoopShare] = 100 * float64(loopsAfter-loopsBefore) / bytes
	}
	return sample, nil
}

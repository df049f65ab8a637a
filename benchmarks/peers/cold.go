//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const probePause = 2 * time.Millisecond

// coldPass evicts the set and fetches it once, while the probe, if any, times hot
// fetches.
func (e *entrant) coldPass(ctx context.Context, client session, plan load.Plan) (report.Sample, error) {
	if err := e.lab.volume.evict(ctx, e.target.set); err != nil {
		return nil, err
	}
	if e.probe == nil {
		return e.timedCold(ctx, client, plan)
	}
	var sample report.Sample
	idle, err := e.probed(ctx, func() error {
		time.Sleep(e.lab.duration)
		return nil
	})
	if err != nil {
		return nil, err
	}
	busy, err := e.probed(ctx, func() (err error) {
		sample, err = e.timedCold(ctx, client, plan)
		return err
	})
	if err != nil {
		return nil, err
	}
	sample[report.IdleP99], sample[report.BusyP99], sample[report.Slowdown] = millis(idle), millis(busy), float64(busy)/float64(idle)
	return sample, nil
}

// timedCold is timed, with the figures of the disk if it is a modelled one.
func (e *entrant) timedCold(ctx context.Context, client session, plan load.Plan) (report.Sample, error) {
	return e.lab.volume.meterDisk(e.server, func() (report.Sample, error) { return e.timed(ctx, client, plan) })
}

// probed returns the p99 of the probe's fetches during work.
func (e *entrant) probed(ctx context.Context, work func() error) (p99 time.Duration, err error) {
	if err := e.probe.Ask(ctx, []any{"start"}); err != nil {
		return 0, err
	}
	err = errors.Join(work(), e.probe.Ask(ctx, []any{"stop"}, &p99))
	return p99, err
}

// evict drops the files from the page cache, and fails if over 1% of them stays.
func evict(paths []string) error {
	const heldBySockets = 64 // pages, which the kernel may keep long after it sent them
	var resident, total int
	for _, path := range paths {
		pages, err := evictFile(path)
		if err != nil {
			return fmt.Errorf("evict %s: %w", path, err)
		}
		for _, page := range pages {
			resident += int(page & 1)
		}
		total += len(pages)
	}
	if resident > max(total/100, heldBySockets) {
		return fmt.Errorf("%d of %d pages stayed in memory; give a -dir on a disk", resident, total)
	}
	return nil
}

// evictFile returns what mincore says of each page afterwards.
func evictFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err := errors.Join(err, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)); err != nil {
		return nil, err
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	pages := make([]byte, (len(mapped)-1)/os.Getpagesize()+1)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(size), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
		err = errno
	}
	return pages, errors.Join(err, unix.Munmap(mapped))
}

// startProbe starts a client in a process of its own, where the load in this one
// cannot keep its goroutines waiting.
func (e *entrant) startProbe(ctx context.Context) (*proc.Process, error) {
	hot, err := e.lab.set(ctx, dataset.Shape{Maps: 4, Partitions: 200, Size: 4 * kib})
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(hot)
	if err != nil {
		return nil, err
	}
	probed := e.server
	if strings.HasSuffix(e.peer.name, controlSuffix) {
		if probed, err = e.lab.server(ctx, serverSpec{kind: sluiceServer, second: true}); err != nil {
			return nil, err
		}
	}
	return e.lab.start(probeRole, e.lab.role(probeRole, e.peer.name, probed.addr, string(text)))
}

// runProbe fetches from one line of input to the next, and answers both: the
// second with the p99 in nanoseconds.
func runProbe(peer, addr, setJSON string) error {
	ctx, set := context.Background(), new(dataset.Set)
	if err := json.Unmarshal([]byte(setJSON), set); err != nil {
		return err
	}
	lines := make(chan struct{}, 1)
	go func() {
		defer close(lines)
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			lines <- struct{}{}
		}
	}()
	for range lines {
		client, err := peerNamed(peer).client.dial(ctx, target{addr: addr, set: set, checksums: true}, setting{reducers: 1, connections: 1})
		if err != nil {
			return err
		}
		if _, err := load.Run(ctx, client, set, load.Plan{Reducers: 1, Thorough: true}); err != nil {
			return err
		}
		fmt.Println("answer:")
		times, err := probe(ctx, client, set, lines)
		if err := errors.Join(err, client.Close()); err != nil {
			return err
		}
		fmt.Println("answer:", int64(load.P99(times)))
	}
	return io.EOF
}

func probe(ctx context.Context, client load.Client, set *dataset.Set, stop <-chan struct{}) (times []time.Duration, err error) {
	for tally := set.NewTally(true); ; {
		tally.Reset(len(times) % set.Partitions)
		start := time.Now()
		if err := client.Read(ctx, 0, tally); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
		if err := tally.Check(); err != nil {
			return nil, err
		}
		select {
		case <-stop:
			return times, nil
		case <-time.After(probePause):
		}
	}
}

package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// BenchmarkIdleNodes measures a tracker process while nodes, each on a connection
// of its own, do nothing but poll. The targets are 5% of a core and 100 MB for
// 1,000 nodes, and ten times that for 10,000. Run it with -benchtime 1x.
func BenchmarkIdleNodes(b *testing.B) {
	counts, window := []int{1000, 10_000}, 20*time.Second // two polls of each node
	if testing.Short() {
		counts, window = []int{50}, time.Second
	}
	for _, nodes := range counts {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			head := testbin.Start(b, "tracker", "--dir", b.TempDir())
			ctx, cancel := context.WithCancel(b.Context())
			var polling sync.WaitGroup
			defer polling.Wait()
			defer cancel()
			var joined atomic.Int64
			for i := range nodes {
				polling.Go(func() {
					if err := pollIdly(ctx, head.Addr, i, &joined); ctx.Err() == nil {
						b.Error(err)
					}
				})
				if i%500 == 499 || i == nodes-1 { // More at once would overflow the listener's queue.
					testenv.Until(b, "the nodes have joined", func() bool { return joined.Load() == int64(i+1) })
				}
			}
			if !testing.Short() {
				time.Sleep(10 * time.Second) // The first polls are shorter than the rest.
			}
			before := processorTime(b, head.Pid())
			for b.Loop() {
				time.Sleep(window)
			}
			b.ReportMetric(100*(processorTime(b, head.Pid())-before).Seconds()/b.Elapsed().Seconds(), "%core")
			b.ReportMetric(peakResidentMB(b, head.Pid()), "resident-MB")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// pollIdly sends what an idle node sends, without the store that a node needs.
func pollIdly(ctx context.Context, addr string, number int, joined *atomic.Int64) error {
	client, err := tracker.NewClient(addr, tracker.ClientOptions{})
	if err != nil {
		return err
	}
	defer client.Close()
	name := fmt.Sprintf("node-%d.invalid:7337", number)
	poll := wire.TrackerPoll{Session: uint64(number), Node: wire.TrackerNode{Location: shuffle.Location{Executor: name, Addr: name}, Free: 1 << 40, Total: 1 << 41}}
	for ; ; poll.Sequence++ {
		poll.Millis = 10_000
		if poll.Sequence == 1 { // Real nodes start at different times.
			poll.Millis = int64(number * 7919 % 10_000)
		}
		var news wire.TrackerNews
		if err := client.Call(ctx, wire.KindTrackerPoll, &poll, &news); err != nil {
			return err
		}
		if poll.Sequence == 0 {
			joined.Add(1)
		}
		poll.Heard, poll.Cleared = news.Heard, news.Heard
	}
}

func processorTime(b *testing.B, pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	testenv.Must(b, err)
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var ticks int
	for _, field := range fields[11:13] { // user and system, in hundredths of a second
		n, err := strconv.Atoi(field)
		testenv.Must(b, err)
		ticks += n
	}
	return time.Duration(ticks) * 10 * time.Millisecond
}

func peakResidentMB(b *testing.B, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	testenv.Must(b, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	testenv.Must(b, err)
	return kibibytes * 1024 / 1e6
}

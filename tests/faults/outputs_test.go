package faults

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Two executors share a service's directory, and race under different attempt
// numbers and under the same one.
func TestRacingAttemptsShowAllReducersOne(t *testing.T) {
	const rounds = 30
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Dirs = []string{t.TempDir()}
		c := newCluster(t, server, sluice.Options{})
		c.must(c.server.Register(c.ctx, job, rounds, 1))
		executor := sluice.Options{Dirs: server.Dirs, Advertise: c.server.Addr(), Service: true, Tracker: c.server.Addr()}
		executors := []*sluice.Node{start(t, executor), start(t, executor)}
		reducers := []*sluice.Node{c.reader, executors[0]}

		for i := range rounds {
			var wrote, got [2][]byte
			var racers sync.WaitGroup
			gun := make(chan struct{})
			for n, node := range executors {
				w, err := node.Create(c.ctx, job.Output(i, int64(n*i%2)), sluice.WriteOptions{})
				wrote[n] = bytes.Repeat([]byte{byte(n)}, medium+n)
				c.must(errors.Join(err, w.Append(0, wrote[n])))
				racers.Go(func() {
					<-gun
					_, err := w.Commit(c.ctx)
					if err == nil {
						got[n], err = c.firstStream(reducers[n], i)
					}
					if err != nil {
						t.Error(err)
					}
				})
			}
			close(gun)
			racers.Wait()
			if !bytes.Equal(got[0], got[1]) || !bytes.Equal(got[0], wrote[0]) && !bytes.Equal(got[0], wrote[1]) {
				t.Fatalf("map %d: the reducers got %d and %d bytes", i, len(got[0]), len(got[1]))
			}
		}
	})
}

func (m model) firstStream(node *sluice.Node, mapIndex int) ([]byte, error) {
	merge, err := node.Streams(m.ctx, job, sluice.Partition(0), oneMap(mapIndex))
	if err != nil {
		return nil, err
	}
	defer merge.Close()
	return io.ReadAll(merge.Streams[0])
}

func TestARemovedShuffleIsNeverEmpty(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		c := newCluster(t, server, sluice.Options{})
		c.fill(c.server, 3, large, 0)
		begun, err := c.reader.Read(c.ctx, job, sluice.Partition(0), sluice.ReadOptions{MaxBytes: piece})
		c.must(err)
		straggler := c.write(c.server, job.Output(0, 1), small, small)
		c.must(c.reader.Remove(c.ctx, job))

		c.wantKind(c.drain(begun, sluice.Partition(0)), shuffle.ErrRemoved)
		_, err = straggler.Commit(c.ctx)
		c.wantKind(err, shuffle.ErrRemoved)
		for p := range 2 {
			c.everyWay(c.reader, sluice.Partition(p), sluice.ReadOptions{}, func(err error) { c.wantKind(err, shuffle.ErrRemoved) })
		}
	})
}

func (m model) wantMissing(node *sluice.Node, maps ...int) {
	m.t.Helper()
	if missing, err := node.Tracker().Missing(m.ctx, job); err != nil || !slices.Equal(missing, maps) {
		m.t.Fatalf("the tracker misses maps %v, %v; want %v", missing, err, maps)
	}
}

func TestReportLostLeadsToRunningOnlyTheLostMaps(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		c := newCluster(t, server, sluice.Options{})
		doomed := start(t, sluice.Options{Tracker: c.server.Addr(), Advertise: unreachable(t)})
		c.must(c.server.Register(c.ctx, job, 5, 1))
		for i, node := range []*sluice.Node{c.server, c.server, c.server, doomed, c.server} {
			c.commit(node, job.Output(i, 0), medium)
		}
		c.must(os.Remove(c.dataFile(c.server, job.Output(1, 0))))
		flipByte(t, c.dataFile(c.server, job.Output(2, 0)), 9)

		if err := c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{}); err == nil {
			t.Fatal("the read succeeded")
		}
		c.wantMissing(c.reader)
		var again []int
		for c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{ReportLost: true}) != nil {
			missing, err := c.reader.Tracker().Missing(c.ctx, job)
			if c.must(err); len(missing) == 0 {
				t.Fatal("a read failed, and reported nothing")
			}
			for _, i := range missing {
				c.commit(c.server, job.Output(i, 1), medium+1)
			}
			again = append(again, missing...)
		}
		if slices.Sort(again); !slices.Equal(again, []int{1, 2, 3}) {
			t.Errorf("maps %v ran again", again)
		}
		err := c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{Pinned: map[int]int64{2: 0}})
		c.wantKind(err, shuffle.ErrLost)
	})
}

// unreachable returns an address that closes every connection.
func unreachable(t *testing.T) string { return faultproxy.New(t, "", faultproxy.Hooks{}).Addr() }

func TestALateReportSparesTheNewAttempt(t *testing.T) {
	c, old := newCluster(t, sluice.Options{}, sluice.Options{}), job.Output(0, 0)
	c.fill(c.server, 1, small)
	c.must(os.Remove(c.dataFile(c.server, old)))
	reports := 0
	options := sluice.ReadOptions{ReportLost: true, OnLost: func(*shuffle.BlockError) { reports++ }}
	pinned := options // Otherwise the slow read would move to the new attempt.
	pinned.Pinned = map[int]int64{0: 0}
	slow, err := c.reader.Read(c.ctx, job, sluice.Partition(0), pinned)
	c.must(err)
	c.wantKind(c.read(c.reader, sluice.Partition(0), options), shuffle.ErrLost)
	c.wantMissing(c.reader, 0)
	c.commit(c.server, job.Output(0, 1), medium)

	c.wantBlockError(c.drain(slow, sluice.Partition(0)), shuffle.ErrLost, old.Block(0), c.server)
	c.must(c.read(c.reader, sluice.Partition(0), options))
	if reports != 2 {
		t.Errorf("%d reports", reports)
	}
}

func TestANodeIsRetiredWithNoRecomputation(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		m, home := newModel(t), start(t, sluice.Options{})
		proxy, all := faultproxy.New(t, "", faultproxy.Hooks{}), sluice.Range{End: 4}
		server.Tracker = home.Addr()
		heir := start(t, server)
		server.Advertise = proxy.Addr()
		old := start(t, server)
		proxy.SetTarget(old.Addr())
		m.fill(old, 2, small, 0, large, medium)

		for _, action := range []faultproxy.Action{faultproxy.Flip, faultproxy.Reset} {
			proxy.Arm(faultproxy.Fault{Action: action, Direction: faultproxy.Down, After: piece})
		}
		copied, err := heir.Copy(m.ctx, proxy.Addr(), shuffle.Scope{})
		if m.must(err); copied.Outputs != 2 || proxy.Armed() > 0 {
			t.Fatalf("copied %+v, with %d faults to come", copied, proxy.Armed())
		}
		begun, err := home.Read(m.ctx, job, all, sluice.ReadOptions{MaxBytes: piece})
		m.must(err)
		proxy.SetTarget("")
		m.must(old.Close())

		m.must(m.drain(begun, all))
		m.everyWay(home, all, sluice.ReadOptions{}, m.must)
		_, err = home.Tracker().RemoveHost(m.ctx, "", proxy.Addr())
		m.must(err)
		m.wantMissing(home)
		m.everyWay(home, all, sluice.ReadOptions{}, m.must)
	})
}

func TestACopyOfDamagedBytesIsNeverRegistered(t *testing.T) {
	for _, unchecked := range []bool{false, true} {
		var heir sluice.Options
		heir.Fetcher.SkipChecksums = unchecked
		c := newCluster(t, sluice.Options{}, heir)
		c.fill(c.server, 3, small, large)
		flipByte(t, c.dataFile(c.server, job.Output(1, 0)), small+piece)
		copied, err := c.reader.Copy(c.ctx, c.proxy.Addr(), shuffle.ShuffleScope(job))
		if c.wantKind(err, shuffle.ErrCorrupt); copied.Outputs != 2 {
			t.Errorf("copied %+v", copied)
		}
		_, err = c.reader.Tracker().RemoveHost(c.ctx, "", c.proxy.Addr())
		c.must(err)
		c.wantMissing(c.reader, 1)
	}
}

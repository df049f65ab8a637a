package transport

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// refusing is a Handler that refuses each request once it has seen its table.
type refusing struct {
	Handler[int]
	failed int
}

func (*refusing) Locate(*int, *outputs.Table) (shuffle.Extent, error) {
	return shuffle.Extent{}, shuffle.ErrInvalid
}
func (h *refusing) Fail(*int, error) { h.failed++ }

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestIdleSendersHoldNoIndexThatTheCacheHasDropped(t *testing.T) {
	const partitions, connections = 50_000, 10
	files, id := testfiles.New(t), shuffle.ID{App: "a"}.Output(0, 0)
	if !testenv.LoopsRead(t, files.Dir) {
		t.Skip("this file system does not tell what is in memory")
	}
	files.Add(id, slices.Repeat([]int{0}, partitions)...)
	cache, handler := outputs.New(0, 0), new(refusing)
	defer cache.Close()
	server := &Server{Config: Config{Cache: cache}}
	want := &outputs.Want{Key: outputs.Key{Owner: outputs.NativeOwner("a")}, Partitions: shuffle.Range{End: partitions}}
	before := liveHeap()
	var senders []*Sender[int]
	for range connections {
		f, err := cache.Load(t.Context(), want, outputs.Resolved{Resolver: files, ID: id}, new(outputs.Table))
		testenv.Must(t, err)
		f.Release()
		sender := NewSender[int](server.newConn(nil), handler, time.Second)
		sender.Send(want, 0)
		senders = append(senders, sender)
		cache.Drop(want.Key)
	}
	if held := liveHeap() - before; handler.failed != connections || held > 8*partitions {
		t.Errorf("%d idle senders hold %d bytes after %d answers", len(senders), held, handler.failed)
	}
	runtime.KeepAlive(senders)
	runtime.KeepAlive(files)
}

package records

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A twoNodes has committed one partition on one node, and reads it on the other.
type twoNodes struct {
	t              *testing.T
	ctx            context.Context
	writer, reader *sluice.Node
	written        int64
}

var testID = sluice.ID{App: "test"}

func shuffled(t *testing.T, budget shuffle.Budget, write writeFunc, inputs ...[]pair) *twoNodes {
	n := &twoNodes{t: t, ctx: testenv.Context(t)}
	start := func(tracker string) *sluice.Node {
		node, err := sluice.Start(n.ctx, sluice.Options{Tracker: tracker, Budget: budget})
		must(t, err)
		t.Cleanup(func() { must(t, node.Close()) })
		return node
	}
	n.writer = start("")
	n.reader = start(n.writer.Addr())
	must(t, n.writer.Register(n.ctx, testID, len(inputs), 1))
	for m, input := range inputs {
		w, err := n.writer.Create(n.ctx, testID.Output(m, 0), sluice.WriteOptions{})
		must(t, err)
		must(t, write(n.ctx, w, streamOf(input), Options{Budget: budget, OnFinish: func(m Metrics) { n.written += m.BytesWritten }}))
		_, err = w.Commit(n.ctx)
		must(t, err)
	}
	return n
}

func (n *twoNodes) read(metrics *fetcher.Metrics) *fetcher.Read {
	read, err := n.reader.Read(n.ctx, testID, sluice.Partition(0), sluice.ReadOptions{InOrder: true, OnFinish: func(m fetcher.Metrics) { *metrics = m }})
	must(n.t, err)
	return read
}

func TestRecordsCrossTheNetworkAndShowInItsMetrics(t *testing.T) {
	first := append(randomPairs(1, 5000, 100), pair{"of several pieces", string(testenv.Bytes(1, 3<<20))})
	second := randomPairs(2, 5000, 100)
	for _, c := range compressions {
		schema := textSchema(1, c)
		n := shuffled(t, nil, schema.Write, first, nil, second)
		var m fetcher.Metrics
		got, err := collect(schema.Read(n.ctx, n.read(&m)))
		must(t, err)
		if !slices.Equal(got, slices.Concat(first, second)) || m.Records != int64(len(got)) || m.RemoteBytes != n.written {
			t.Errorf("%v: got %d records; wrote %d bytes; the metrics are %+v", c, len(got), n.written, m)
		}
	}
}

func TestOneSmallBudgetServesTransportAndRecords(t *testing.T) {
	input, want, got := randomPairs(3, 100_000, 50_000), map[string]string{}, map[string]string{}
	for _, r := range input {
		want[r.Key] += r.Value
	}
	budget, a := shuffle.NewBudget(2<<20), ReduceByKey(textSchema(1, Uncompressed), concat)
	n := shuffled(t, budget, a.Write, input[:50_000], input[50_000:])
	var m Metrics
	opts := Options{Budget: budget, SpillDir: t.TempDir(), OnFinish: func(got Metrics) { m = got }}
	must(t, a.Read(n.ctx, n.read(new(fetcher.Metrics)), opts)(func(key, all string) error { got[key] = all; return nil }))
	if !maps.Equal(got, want) || m.Spills == 0 || !budget.TryAcquire(2<<20) {
		t.Errorf("got %d keys of %d, or the budget is not whole; %+v", len(got), len(want), m)
	}
}

func TestErrorsOfAReadNameTheBlock(t *testing.T) {
	schema, input := textSchema(1, LZ4), []pair{{"key", "value"}}
	n := shuffled(t, nil, schema.Write, input, input)
	var m fetcher.Metrics
	named := func(err, kind error, wantMap int) {
		t.Helper()
		if block, ok := errors.AsType[*shuffle.BlockError](err); !ok || block.Block.Map != wantMap || !errors.Is(err, kind) || m.Finished.IsZero() {
			t.Errorf("got %v; want %q for map %d, and a closed read", err, kind, wantMap)
		}
	}
	_, err := collect(textSchema(1, Zstd).ReadSorted(n.ctx, n.read(&m), Options{}))
	named(err, shuffle.ErrInvalid, 0)

	err = schema.Read(n.ctx, n.read(&m))(func(string, string) error { return errPlanted })
	if !errors.Is(err, errPlanted) || strings.Contains(err.Error(), "map") {
		t.Errorf("the consumer's error came back as %v", err)
	}

	_, err = n.reader.Fetcher().Remove(n.ctx, n.writer.Addr(), shuffle.OutputScope(testID.Output(1, 0)))
	must(t, err)
	err = GroupByKey(schema).Read(n.ctx, n.read(&m), Options{})(func(key string, _ iter.Seq2[string, error]) error {
		t.Errorf("key %q was yielded with a map lost", key)
		return nil
	})
	named(err, shuffle.ErrLost, 1)
}

func TestAReadThatWasUsedIsNotAnEmptyOne(t *testing.T) {
	schema := textSchema(1, Uncompressed)
	n := shuffled(t, nil, schema.Write, []pair{{"key", "value"}})
	read := n.read(new(fetcher.Metrics))
	_, err := collect(schema.Read(n.ctx, read))
	must(t, err)
	_, err = collect(schema.Read(n.ctx, read))
	wantError(t, err, shuffle.ErrClosed, "start another")
}

func TestAStreamThatFailsBeforeItsFirstBlockClosesItsRead(t *testing.T) {
	schema := textSchema(1, Uncompressed)
	n := shuffled(t, nil, schema.Write, []pair{{"key", "value"}})
	ended, cancel := context.WithCancel(n.ctx)
	cancel()
	small := Options{MaxBytes: 1}
	failure := func(_ any, err error) error { return err }
	for name, use := range map[string]func(*fetcher.Read) error{
		"an ended context":  func(r *fetcher.Read) error { return failure(collect(schema.Read(ended, r))) },
		"too little memory": func(r *fetcher.Read) error { return failure(collect(schema.ReadSorted(n.ctx, r, small))) },
		"no function": func(r *fetcher.Read) error {
			return failure(collect(ReduceByKey(schema, nil).Read(n.ctx, r, Options{})))
		},
		"no partitions": func(r *fetcher.Read) error {
			return failure(collect(GroupByKey(textSchema(0, LZ4)).Read(n.ctx, r, Options{})))
		},
	} {
		var m fetcher.Metrics
		if err := use(n.read(&m)); err == nil || m.Finished.IsZero() {
			t.Errorf("%s: got %v, and a read that ended at %v", name, err, m.Finished)
		}
	}
}

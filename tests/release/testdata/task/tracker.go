package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// track makes every call of the tracker, in an app of its own. The addresses that
// it registers are only names: nothing connects to them.
func track(ctx context.Context) {
	node := startNode(ctx, sluice.Options{})
	defer node.Close()
	client, id := node.Tracker(), sluice.ID{App: "tracked", Shuffle: 7}
	statuses := make([]shuffle.MapStatus, 4)
	var addrs []string
	for m := range statuses {
		addrs = append(addrs, fmt.Sprintf("127.0.0.%d:1", m+1))
		statuses[m] = shuffle.MapStatus{
			Map: m, Attempt: 3, Content: shuffle.ContentID(100 + m), Sizes: []shuffle.Size{shuffle.SizeOf(1000), 0},
			Location: shuffle.Location{Executor: fmt.Sprint("executor-", m), Addr: addrs[m]},
		}
	}

	_, err := client.Describe(ctx, id)
	expectKind("a shuffle that is not registered", err, shuffle.ErrNotRegistered)
	check(client.Register(ctx, id, len(statuses), 2))
	expect("current attempt", must(client.Add(ctx, id, statuses[0])).Current, 3)
	expect("missing maps", must(client.Missing(ctx, id)), []int{1, 2, 3})
	waited := make(chan error)
	go func() { waited <- client.Wait(ctx, id) }()
	expect("answers to AddAll", len(must(client.AddAll(ctx, id, statuses[1:]))), 3)
	check(<-waited)

	sources := must(client.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: sluice.Range{Start: 0, End: 2}})).Sources
	expect("sources", len(sources), len(statuses))
	for m, s := range statuses {
		expect("source", sources[m], shuffle.Source{Map: m, Attempt: 3, Content: s.Content, Locations: []shuffle.Location{s.Location}, Sizes: s.Sizes})
	}
	expect("addresses", slices.Sorted(slices.Values(must(client.Addresses(ctx, id)))), addrs)
	expect("finished maps", must(client.Describe(ctx, id)).Done, 4)
	expect("shuffles", len(must(client.Shuffles(ctx, id.App))), 1)
	totals, _, err := client.Totals(ctx, id)
	check(err)
	expect("only the first partition has bytes", totals[0] >= 4000 && totals[1] == 0, true)

	expect("output removed", must(client.RemoveOutput(ctx, id.Output(0, 3), statuses[0].Location, statuses[0].Content)), true)
	expect("outputs lost with an executor", must(client.RemoveExecutor(ctx, id.App, "executor-1")), 1)
	expect("outputs lost with a host", must(client.RemoveHost(ctx, id.App, "127.0.0.3")), 1)
	expect("missing maps", must(client.Missing(ctx, id)), []int{0, 1, 2})
	check(client.RemoveApp(ctx, id.App))
	expect("shuffles of a removed app", len(must(client.Shuffles(ctx, id.App))), 0)
}

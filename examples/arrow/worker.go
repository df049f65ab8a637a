package main

import (
	"context"
	"encoding/gob"
	"log"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/sluice-shuffle/sluice"
)

// work runs the tasks that come on standard input, all at once, and serves its outputs.
// The node has no Dirs, so small outputs stay in memory.
func work(ctx context.Context, tracker, name string) error {
	node, err := sluice.Start(ctx, sluice.Options{Tracker: tracker, Executor: name, Uploads: true})
	if err != nil {
		return err
	}
	defer node.Close()
	tasks, replies := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for t := (task{}); tasks.Decode(&t) == nil; t = (task{}) {
		go func(t task) {
			_ = replies.Encode(run(ctx, node, t)) // fails only if the driver is gone
		}(t)
	}
	return nil
}

func run(ctx context.Context, node *sluice.Node, t task) reply {
	r := reply{Task: t}
	var err error
	if t.Table != "" {
		err = runScan(ctx, node, t)
	} else {
		r.Groups, err = runJoin(ctx, node, t)
	}
	if err != nil {
		r.Err = err.Error()
	}
	return r
}

func runScan(ctx context.Context, node *sluice.Node, t task) error {
	input := tables[slices.IndexFunc(tables, func(other *table) bool { return other.name == t.Table })]
	w, err := node.Create(ctx, input.id.Output(t.Map, t.Attempt), sluice.WriteOptions{Copies: t.Copies})
	if err != nil {
		return err
	}
	defer w.Abort() // does nothing after Commit
	if err := writeBatches(ctx, w, input.schema(), input.scan(t.Map)); err != nil {
		return err
	}
	_, err = w.Commit(ctx)
	return err
}

// runJoin joins one share of the orders, and aggregates it.
func runJoin(ctx context.Context, node *sluice.Node, t task) (groups, error) {
	categories, err := readNames(ctx, node, products, sluice.Partition(0))
	if err != nil {
		return nil, err
	}
	// A split has only some of a partition's orders, but needs all of its customers.
	regions, err := readNames(ctx, node, customers, t.Join.Partitions)
	if err != nil {
		return nil, err
	}
	result := groups{}
	var first sync.Once
	err = readBatches(ctx, node, orders.id, t.Join, func(batch arrow.RecordBatch) {
		first.Do(func() { log.Printf("%s has its first orders", t.Name) })
		customer, product, cents := integers(batch, 0), integers(batch, 1), integers(batch, 2)
		for row := range customer {
			region, isCustomer := regions[customer[row]]
			category, isProduct := categories[product[row]]
			if isCustomer && isProduct {
				result.add(region+"\t"+category, total{Orders: 1, Cents: cents[row]})
			}
		}
	})
	return result, err
}

// readNames builds a hash table from a table's first column to its second.
func readNames(ctx context.Context, node *sluice.Node, t *table, partitions sluice.Range) (map[int64]string, error) {
	names := map[int64]string{}
	err := readBatches(ctx, node, t.id, share{partitions, sluice.Range{End: t.maps}}, func(batch arrow.RecordBatch) {
		for row, key := range integers(batch, 0) {
			names[key] = strings.Clone(batch.Column(1).(*array.String).Value(row))
		}
	})
	return names, err
}

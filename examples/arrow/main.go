// Arrow is a small query engine. A driver and three worker processes run
//
//	SELECT region, category, count(*), sum(cents)
//	FROM orders JOIN customers USING (customer) JOIN products USING (product)
//	GROUP BY region, category
//
// over Apache Arrow batches. Orders and customers are shuffled, and products are
// broadcast. The joins start while the orders are still being scanned, on a plan
// that coalesces small partitions and splits a skewed one. The result is exact
// even if a worker is killed.
//
//	cd examples/arrow && go run .
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"

	"github.com/sluice-shuffle/sluice"
)

// A task goes to a worker through a pipe: a scan of one map of Table, or else a join.
type task struct {
	Name    string // the same in each attempt
	Attempt int64

	Table  string
	Map    int
	Copies int // of the scan's output

	Join share
}

// A share is the part of the orders that one join reads.
type share struct{ Partitions, Maps sluice.Range }

// A reply comes back the same way.
type reply struct {
	Task   task
	Groups groups // of a join
	Err    string
}

// groups holds the totals by region and category.
type groups map[string]total

type total struct{ Orders, Cents int64 }

func (g groups) add(group string, t total) {
	g[group] = total{g[group].Orders + t.Orders, g[group].Cents + t.Cents}
}

func main() {
	tracker := flag.String("tracker", "", "be a worker, with the tracker at this address")
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	if *tracker != "" {
		if err := work(ctx, *tracker, flag.Arg(0)); err != nil {
			log.Fatal(err)
		}
		return
	}
	result, err := drive(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, group := range slices.Sorted(maps.Keys(result)) {
		fmt.Printf("%s\t%d\t%d\n", group, result[group].Orders, result[group].Cents)
	}
}

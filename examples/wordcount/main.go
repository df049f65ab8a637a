// Wordcount counts the words of files with a driver and three worker processes.
// With -lose it kills a worker and deletes its files in mid-reduce, to show that
// only the lost maps run again.
//
//	go run ./examples/wordcount -lose docs/*.md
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
	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// The driver and the workers share the shuffle's name and what it does.
var (
	id  = sluice.ID{App: "wordcount", Shuffle: 0}
	sum = records.ReduceByKey(records.Schema[string, int]{
		Keys:        records.String(),
		Values:      records.Int[int](),
		Partitioner: records.ByHash[string](8),
		Compression: records.LZ4,
	}, func(a, b int) int { return a + b })
)

// A task goes to a worker through a pipe: a map of File, or else a reduce.
type task struct {
	Number  int // of the map or the partition
	Attempt int64
	File    string
}

// A reply comes back the same way.
type reply struct {
	Counts  map[string]int
	Block   *shuffle.BlockError   // a reduce could not read this block
	Missing *shuffle.MissingError // or the tracker lacks these maps
	Err     string                // the text of any failure
}

func main() {
	lose := flag.Bool("lose", false, "lose a worker and its files in mid-reduce")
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
	if flag.NArg() == 0 {
		log.Fatal("usage: wordcount [-lose] FILE...")
	}
	counts, err := drive(ctx, flag.Args(), *lose)
	if err != nil {
		log.Fatal(err)
	}
	for _, word := range slices.Sorted(maps.Keys(counts)) {
		fmt.Printf("%s\t%d\n", word, counts[word])
	}
}

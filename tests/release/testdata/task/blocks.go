package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// write commits every map in the service's directory.
func write(ctx context.Context) {
	node := startNode(ctx, sluice.Options{Dirs: []string{os.Getenv("SLUICE_DIR")}, Advertise: serviceAddr, Service: true})
	defer node.Close()
	check(node.Register(ctx, id, maps, partitions))
	for m := range maps {
		w := must(node.Create(ctx, id.Output(m, 0), sluice.WriteOptions{}))
		for p := range partitions {
			check(w.Append(p, content(m, p)))
		}
		check(w.SetMetadata(fmt.Append(nil, "map ", m)))
		must(w.Commit(ctx))
	}
}

// read fetches the shuffle from the service in every way, and compares every byte.
func read(ctx context.Context) {
	for _, skipChecksums := range []bool{false, true} {
		node := startNode(ctx, sluice.Options{Fetcher: fetcher.Options{SkipChecksums: skipChecksums}})
		all := sluice.Range{Start: 0, End: partitions}
		for p := range partitions {
			readBlocks(ctx, node, sluice.Partition(p), sluice.ReadOptions{})
		}
		readBlocks(ctx, node, all, sluice.ReadOptions{InOrder: true, MaxBytes: 4 << 20})
		readToFile(ctx, node, all)
		readStreams(ctx, node, all)
		check(node.Close())
	}
}

func readBlocks(ctx context.Context, node *sluice.Node, r sluice.Range, options sluice.ReadOptions) {
	read := must(node.Read(ctx, id, r, options))
	defer read.Close()
	got := map[shuffle.BlockID][]byte{}
	for block, err := range read.All(ctx) {
		check(err)
		got[block.ID()] = append(got[block.ID()], must(io.ReadAll(block))...)
	}
	compare(r, got)
	expect("blocks read without the service", read.Metrics().LocalBlocks, 0)
}

func readToFile(ctx context.Context, node *sluice.Node, r sluice.Range) {
	file := must(os.CreateTemp("", "sluice-task-"))
	placements, err := node.ReadToFile(ctx, id, r, file, sluice.ReadOptions{})
	written, readErr := os.ReadFile(file.Name())
	check(errors.Join(err, readErr, file.Close(), os.Remove(file.Name())))
	got := map[shuffle.BlockID][]byte{}
	for _, p := range placements {
		got[p.Block] = append(got[p.Block], written[p.Offset:p.Offset+p.Length]...)
	}
	compare(r, got)
}

func readStreams(ctx context.Context, node *sluice.Node, r sluice.Range) {
	merge := must(node.Streams(ctx, id, r, sluice.ReadOptions{}))
	defer merge.Close()
	expect("streams", len(merge.Streams), maps)
	for _, stream := range merge.Streams {
		var want []byte
		for p := r.Start; p < r.End; p++ {
			want = append(want, content(stream.Map, p)...)
		}
		expect(fmt.Sprint("the stream of map ", stream.Map, " is as written"), bytes.Equal(must(io.ReadAll(stream)), want), true)
	}
}

// compare checks that got has the blocks of a range of partitions, and no others.
func compare(r sluice.Range, got map[shuffle.BlockID][]byte) {
	for m := range maps {
		for p := r.Start; p < r.End; p++ {
			block := id.Output(m, 0).Block(p)
			expect(fmt.Sprint("block ", block, " is as written"), bytes.Equal(got[block], content(m, p)), true)
			delete(got, block)
		}
	}
	expect("blocks that were not asked for", len(got), 0)
}

// catalog lists and describes what the service stores.
func catalog(ctx context.Context) {
	node := startNode(ctx, sluice.Options{})
	defer node.Close()
	listed := 0
	for info, err := range node.Fetcher().List(ctx, serviceAddr, shuffle.ShuffleScope(id)) {
		check(err)
		index := must(node.Fetcher().Describe(ctx, serviceAddr, info.ID))
		expect("content id", index.Content, info.Content)
		expect("metadata", string(index.Metadata), fmt.Sprint("map ", info.ID.Map))
		for p := range partitions {
			expect("block length", index.Blocks[p].Length, int64(blockLength(info.ID.Map, p)))
		}
		listed++
	}
	expect("listed outputs", listed, maps)

	read := must(node.Fetcher().Fetch(ctx, fetcher.Request{
		Shuffle: id, Partitions: sluice.Partition(0),
		Sources: []shuffle.Source{{Map: maps, Locations: []shuffle.Location{{Addr: serviceAddr}}}},
	}))
	defer read.Close()
	_, err := read.Next(ctx)
	expectKind("fetch of an output that was never written", err, shuffle.ErrLost)
}

func remove(ctx context.Context) {
	node := startNode(ctx, sluice.Options{})
	defer node.Close()
	check(node.Remove(ctx, id))
}

// removed checks that the shuffle is gone from the tracker and from the service.
func removed(ctx context.Context) {
	node := startNode(ctx, sluice.Options{})
	defer node.Close()
	_, err := node.Tracker().Describe(ctx, id)
	expectKind("the removed shuffle", err, shuffle.ErrRemoved)
	left := 0
	for _, err := range node.Fetcher().List(ctx, serviceAddr, shuffle.ShuffleScope(id)) {
		check(err)
		left++
	}
	expect("outputs left on the service", left, 0)
}

func expectKind(what string, err error, kind shuffle.Kind) {
	expect(fmt.Sprintf("%s fails with %q (%v)", what, kind, err), errors.Is(err, kind), true)
}

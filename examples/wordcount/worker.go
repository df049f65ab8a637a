package main

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"os"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// work runs the tasks that come on standard input, and serves its map outputs.
func work(ctx context.Context, tracker, dir string) error {
	node, err := sluice.Start(ctx, sluice.Options{Tracker: tracker, Dirs: []string{dir}})
	if err != nil {
		return err
	}
	defer node.Close()
	tasks, replies := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for t := (task{}); tasks.Decode(&t) == nil; t = (task{}) {
		var r reply
		if t.File != "" {
			err = runMap(ctx, node, t)
		} else {
			r.Counts, err = runReduce(ctx, node, t.Number)
		}
		if err != nil {
			r = reply{Err: err.Error()}
			r.Block, _ = errors.AsType[*shuffle.BlockError](err)
			r.Missing, _ = errors.AsType[*shuffle.MissingError](err)
		}
		if err := replies.Encode(r); err != nil {
			return err
		}
	}
	return nil
}

func runMap(ctx context.Context, node *sluice.Node, t task) error {
	file, err := os.Open(t.File)
	if err != nil {
		return err
	}
	defer file.Close()
	w, err := node.Create(ctx, id.Output(t.Number, t.Attempt), sluice.WriteOptions{})
	if err != nil {
		return err
	}
	defer w.Abort() // does nothing after Commit
	err = sum.Write(ctx, w, func(yield func(string, int) error) error {
		words := bufio.NewScanner(file)
		for words.Split(bufio.ScanWords); words.Scan(); {
			if err := yield(words.Text(), 1); err != nil {
				return err
			}
		}
		return words.Err()
	}, records.Options{})
	if err == nil {
		_, err = w.Commit(ctx)
	}
	return err
}

func runReduce(ctx context.Context, node *sluice.Node, partition int) (map[string]int, error) {
	read, err := node.Read(ctx, id, sluice.Partition(partition), sluice.ReadOptions{ReportLost: true})
	if err != nil {
		return nil, err
	}
	defer read.Close()
	counts := map[string]int{}
	err = sum.Read(ctx, read, records.Options{})(func(word string, n int) error {
		counts[word] = n
		return nil
	})
	return counts, err
}

//go:build linux

package main

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

const (
	executor      = "1"
	sparkBatch    = 5000 // most blocks in one request
	cryptoVersion = 2
)

// A sparkReader is the load.Client of Spark's protocol.
type sparkReader struct {
	set   *dataset.Set
	conns []*sparkclient.Conn
	maps  []int64
	ones  []int32
}

func (t target) dialSpark(ctx context.Context) (*sparkclient.Conn, error) {
	options := sparkclient.Options{TLS: t.tls}
	if t.secret != "" {
		options.Secret, options.App, options.Crypto = []byte(t.secret), dataset.App, cryptoVersion
	}
	return sparkclient.Dial(ctx, t.addr, options)
}

func dialSpark(ctx context.Context, t target, connections int) (*sparkReader, error) {
	r := &sparkReader{set: t.set, ones: slices.Repeat([]int32{1}, t.set.Maps)}
	for m := range t.set.Maps {
		r.maps = append(r.maps, int64(m))
	}
	// Each fetches a block at once, since a server may drop one that has never spoken.
	first := &spark.FetchBlocks{
		App: t.set.ID.App, Executor: executor, Shuffle: int32(t.set.ID.Shuffle),
		Maps: []int64{0}, Counts: []int32{1}, Partitions: []int32{0},
	}
	for range connections {
		conn, err := t.dialSpark(ctx)
		if err == nil {
			r.conns = append(r.conns, conn)
			err = conn.Fetch(ctx, first, func(sparkclient.Part) error { return nil })
		}
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
	}
	return r, nil
}

func (r *sparkReader) Read(ctx context.Context, reducer int, tally *dataset.Tally) error {
	partitions := slices.Repeat([]int32{int32(tally.Partition)}, min(r.set.Maps, sparkBatch))
	for maps := range slices.Chunk(r.maps, sparkBatch) {
		request := &spark.FetchBlocks{
			App: r.set.ID.App, Executor: executor, Shuffle: int32(r.set.ID.Shuffle),
			Maps: maps, Counts: r.ones[:len(maps)], Partitions: partitions[:len(maps)],
		}
		err := r.conns[reducer%len(r.conns)].Fetch(ctx, request, func(part sparkclient.Part) error {
			tally.Add(int(maps[part.Chunk]), part.Data)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *sparkReader) Close() (err error) {
	for _, conn := range r.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}

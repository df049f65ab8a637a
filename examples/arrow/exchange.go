package main

// This file moves Arrow batches through a shuffle. An Arrow stream is a schema and
// then batches. The schema is stored once, as the output's metadata, and each block
// holds only batches. Dictionary columns would need their dictionaries there too.

import (
	"bytes"
	"context"
	"io"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/compute"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
)

// writeBatches deals rows out to the writer's partitions, by their first column.
func writeBatches(ctx context.Context, w *sluice.Writer, schema *arrow.Schema, batches iter.Seq[arrow.RecordBatch]) error {
	var header bytes.Buffer
	if err := writePayload(&header, ipc.GetSchemaPayload(schema, memory.DefaultAllocator)); err != nil {
		return err
	}
	if err := w.SetMetadata(header.Bytes()); err != nil {
		return err
	}
	for batch := range batches {
		rows := map[int][]int64{} // by partition
		for row, key := range integers(batch, 0) {
			partition := int(uint64(key) % uint64(w.Partitions()))
			rows[partition] = append(rows[partition], int64(row))
		}
		for partition, rows := range rows {
			if err := writeRows(ctx, w.Partition(partition), batch, rows); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeRows writes some rows of a batch, as a batch of their own.
func writeRows(ctx context.Context, w io.Writer, batch arrow.RecordBatch, rows []int64) error {
	builder := array.NewInt64Builder(memory.DefaultAllocator)
	defer builder.Release()
	builder.AppendValues(rows, nil)
	indices := builder.NewArray()
	defer indices.Release()
	taken, err := compute.Take(ctx, *compute.DefaultTakeOptions(), compute.NewDatumWithoutOwning(batch), compute.NewDatumWithoutOwning(indices))
	if err != nil {
		return err
	}
	defer taken.Release()
	payload, err := ipc.GetRecordBatchPayload(taken.(*compute.RecordDatum).Value)
	if err != nil {
		return err
	}
	return writePayload(w, payload)
}

func writePayload(w io.Writer, payload ipc.Payload) error {
	defer payload.Release()
	_, err := payload.WritePayload(w)
	return err
}

// readBatches hands the batches of some partitions and maps to use, as those maps
// commit. A batch is valid during the call.
func readBatches(ctx context.Context, node *sluice.Node, id sluice.ID, s share, use func(arrow.RecordBatch)) error {
	read, err := node.Read(ctx, id, s.Partitions, sluice.ReadOptions{Maps: &s.Maps, Follow: true, PrefetchMetadata: true, ReportLost: true})
	if err != nil {
		return err
	}
	for block, err := range read.All(ctx) {
		if err == nil {
			err = readBlock(ctx, block, use)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readBlock(ctx context.Context, block *fetcher.Block, use func(arrow.RecordBatch)) error {
	header, err := block.Metadata(ctx)
	if err != nil {
		return err
	}
	stream, err := ipc.NewReader(io.MultiReader(bytes.NewReader(header), block))
	if err != nil {
		return err
	}
	defer stream.Release()
	for stream.Next() {
		use(stream.RecordBatch())
	}
	return stream.Err()
}

package main

import (
	"context"
	"errors"
	"hash"
	"hash/crc32"
	"io"
	"os"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/lines"
)

// write appends the inputs to writer, and returns a checksum of each partition.
func (p *put) write(ctx context.Context, writer *blockstore.Writer) ([]hash.Hash32, error) {
	sums := make([]hash.Hash32, p.partitions)
	for i := range sums {
		sums[i] = crc32.NewIEEE()
	}
	for i, path := range p.paths {
		err := readInput(ctx, path, func(r io.Reader) error {
			if !p.byLine {
				_, err := io.Copy(io.MultiWriter(writer.Partition(i), sums[i]), r)
				return err
			}
			warn := func(text string) { p.cmd.PrintErrln("warning:", text) }
			return lines.Partition(path, r, p.partitions, warn, func(partition int, line []byte) error {
				sums[partition].Write(line)
				return writer.Append(partition, line)
			})
		})
		if errors.Is(err, lines.ErrWideText) {
			return nil, cli.Hint(err, "Convert it to UTF-8, as in 'iconv -f UTF-16 -t UTF-8 FILE'.")
		} else if err != nil {
			return nil, err
		}
	}
	return sums, nil
}

// readInput gives use the file at path, or standard input. A pipe that stays
// silent does not outlast ctx.
func readInput(ctx context.Context, path string, use func(io.Reader) error) error {
	r, w := io.Pipe()
	defer r.Close()
	defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
	go func() { w.CloseWithError(copyInput(ctx, w, path)) }()
	return use(r)
}

func copyInput(ctx context.Context, w io.Writer, path string) (err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
	}
	if _, err := io.Copy(w, file); err != nil {
		return err
	}
	return cli.ConfirmEnd(ctx, file)
}

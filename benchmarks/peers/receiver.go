//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/rival"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/uploader"
)

// An original is the map output that is uploaded over and over.
type original struct {
	path  string // of its data file
	bytes []byte // of that file
	sum   uint32 // of those bytes
	index *shuffle.Index
}

func writeOriginal(ctx context.Context, dir string, shape dataset.Shape) (o original, err error) {
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{dir}})
	if err != nil {
		return o, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	plain := filepath.Join(dir, "plain")
	set, err := dataset.Write(ctx, store, plain, whole.ID(0), shape)
	if err != nil {
		return o, err
	}
	file, index, err := store.Open(ctx, set.ID.Output(0, 0))
	if err != nil {
		return o, err
	}
	defer file.Close()
	o = original{path: dataset.Path(plain, 0, 0), index: index}
	o.bytes, err = os.ReadFile(o.path)
	o.sum = shuffle.Checksum(o.bytes)
	return o, errors.Join(err, file.Sync()) // so that it is not written back during a turn
}

// A receiver is a peer's server of uploads, in a process of its own.
type receiver struct {
	peer     peer
	server   *server
	root     string // holds the original, and dir
	dir      string // the server's
	original original
	batch    int // of uploads; for Sluice, the number of their shuffle
}

func (l *lab) startReceiver(ctx context.Context, p peer, shape dataset.Shape) (_ *receiver, err error) {
	r := &receiver{peer: p, server: new(server)}
	if r.root, err = os.MkdirTemp(l.root, "uploads-"); err != nil {
		return nil, err
	}
	r.dir = filepath.Join(r.root, "received")
	if err := errors.Join(os.Mkdir(r.dir, 0o755), l.handOver(r.root)); err != nil {
		return nil, err
	}
	if r.original, err = writeOriginal(ctx, filepath.Join(r.root, "original"), shape); err != nil {
		return nil, err
	}
	cmd := l.role(p.name+uploadSuffix, r.dir)
	if r.isSluice() {
		cmd = exec.Command(l.path("sluice"), "serve", "--listen", "127.0.0.1:0", "--dir", r.dir, "--uploads")
		cmd.Env = testbin.Environ()
	}
	r.server.Process, r.server.addr, err = l.startListener(ctx, p.name, cmd)
	return r, err
}

func (r *receiver) isSluice() bool { return r.peer.server.kind == sluiceServer }

func (r *receiver) close() error {
	r.server.stop()
	return os.RemoveAll(r.root)
}

func (r *receiver) newSender(ctx context.Context, s uploadSetting) (_ sender, err error) {
	file, err := os.Open(r.original.path)
	if err != nil {
		return nil, err
	}
	if r.isSluice() {
		client, err := uploader.New(uploader.Options{Dial: s.dial})
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
		return sluiceSender{r, client, file}, nil
	}
	var client rival.Uploader
	switch r.peer.client {
	case grpcClient:
		client, err = rival.NewGRPCUploader(r.server.addr, s.buffer)
	case httpClient:
		client = rival.NewHTTPUploader(r.server.addr, s.buffer)
	default:
		client, err = rival.NewSpliceUploader(ctx, r.server.addr)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return rivalSender{client, rival.Upload{File: file, Size: int64(len(r.original.bytes)), Sum: r.original.sum}}, nil
}

type sluiceSender struct {
	to     *receiver
	client *uploader.Uploader
	file   *os.File
}

func (s sluiceSender) send(ctx context.Context, number int) error {
	return s.client.Upload(ctx, s.to.server.addr, whole.ID(s.to.batch).Output(number, 0), s.file, s.to.original.index)
}

func (s sluiceSender) Close() error { return errors.Join(s.client.Close(), s.file.Close()) }

type rivalSender struct {
	client rival.Uploader
	file   rival.Upload
}

func (s rivalSender) send(ctx context.Context, number int) error {
	return s.client.Upload(ctx, int64(number), s.file)
}

func (s rivalSender) Close() error { return errors.Join(s.client.Close(), s.file.Close()) }

// checkAndRemove compares every byte of the last batch with the original.
func (r *receiver) checkAndRemove(ctx context.Context, uploads int) error {
	if r.isSluice() {
		return r.fetchAndRemove(ctx, uploads)
	}
	for number := range uploads {
		file, err := os.Open(rival.UploadPath(r.dir, int64(number)))
		if err != nil {
			return err
		}
		if err := errors.Join(sameBytes(file, r.original.bytes), file.Close(), os.Remove(file.Name())); err != nil {
			return fmt.Errorf("upload %d: %w", number, err)
		}
	}
	return nil
}

func (r *receiver) fetchAndRemove(ctx context.Context, uploads int) error {
	client, err := fetcher.New(fetcher.Options{Retries: -1})
	if err != nil {
		return err
	}
	defer client.Close()
	index := r.original.index
	request := fetcher.Request{Shuffle: whole.ID(r.batch), Partitions: shuffle.Range{End: len(index.Blocks)}}
	for m := range uploads {
		request.Sources = append(request.Sources,
			shuffle.Source{Map: m, Content: index.Content, Locations: []shuffle.Location{{Addr: r.server.addr}}, Sizes: index.Sizes()})
	}
	read, err := client.Fetch(ctx, request)
	if err != nil {
		return err
	}
	blocks := 0
	for block, err := range read.All(ctx) {
		if err != nil {
			return err
		}
		extent := index.Blocks[block.ID().Partition]
		if err := sameBytes(block, r.original.bytes[extent.Offset:][:extent.Length]); err != nil {
			return fmt.Errorf("block %v: %w", block.ID(), err)
		}
		blocks++
	}
	if want := uploads * len(index.Blocks); blocks != want {
		return fmt.Errorf("the server has %d blocks, not %d", blocks, want)
	}
	_, err = client.Remove(ctx, r.server.addr, shuffle.ShuffleScope(request.Shuffle))
	return err
}

// sameBytes fails unless r yields exactly want.
func sameBytes(r io.Reader, want []byte) error {
	rest := remainder(want)
	if _, err := io.Copy(&rest, r); err != nil {
		return err
	}
	if len(rest) > 0 {
		return fmt.Errorf("it lacks its last %d bytes", len(rest))
	}
	return nil
}

// A remainder is the bytes that are yet to be written to it.
type remainder []byte

func (r *remainder) Write(b []byte) (int, error) {
	rest, same := bytes.CutPrefix(*r, b)
	if !same {
		return 0, errors.New("it differs from what was sent")
	}
	*r = rest
	return len(b), nil
}

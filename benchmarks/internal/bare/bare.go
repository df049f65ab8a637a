// Package bare is the ceiling for large blocks: a server that does nothing but
// call sendfile on files that are already open, and a client that reads into one
// buffer. It has no framing, index, checksum or limit.
package bare

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
)

// A Request asks for the same extent of the first Maps files of a shuffle.
type Request struct{ Shuffle, Maps, Offset, Size int64 }

// NewRequest returns the request for one partition of a set.
func NewRequest(set *dataset.Set, partition int) Request {
	return Request{int64(set.ID.Shuffle), int64(set.Maps), set.Offset(partition), set.Size}
}

// Serve serves a plain directory until the listener is closed and the clients
// have gone.
func Serve(ln net.Listener, dir string) error {
	files := &dataset.Files{Dir: dir}
	defer files.Close()
	var conns sync.WaitGroup
	defer conns.Wait()
	for {
		conn, err := ln.Accept()
		if err != nil {
			return err
		}
		conns.Go(func() {
			defer conn.Close() // which is how the client learns of a failure
			for answer(conn.(*net.TCPConn), files) == nil {
			}
		})
	}
}

func answer(conn *net.TCPConn, files *dataset.Files) error {
	var r Request
	if err := binary.Read(conn, binary.BigEndian, &r); err != nil {
		return err
	}
	open, err := files.Of(int(r.Shuffle), int(r.Maps))
	if err != nil {
		return err
	}
	return send(conn, open, r.Offset, r.Size)
}

// A Client has one connection for each reducer.
type Client struct {
	set     *dataset.Set
	conns   []net.Conn
	buffers [][]byte
}

// Dial opens the connections, each with a buffer of the given size.
func Dial(ctx context.Context, set *dataset.Set, addr string, reducers, buffer int) (*Client, error) {
	c := &Client{set: set}
	for range reducers {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.conns, c.buffers = append(c.conns, conn), append(c.buffers, make([]byte, buffer))
	}
	return c, nil
}

// Read implements load.Client.
func (c *Client) Read(ctx context.Context, reducer int, tally *dataset.Tally) error {
	_, err := c.Copy(ctx, reducer, tally.Partition, tally)
	return err
}

// Copy writes the blocks of a partition to w. On Linux a file gets them by splice.
func (c *Client) Copy(ctx context.Context, reducer, partition int, w io.Writer) (int64, error) {
	conn, request := c.conns[reducer], NewRequest(c.set, partition)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := binary.Write(conn, binary.BigEndian, request); err != nil {
		return 0, err
	}
	return io.CopyBuffer(w, io.LimitReader(conn, request.Maps*request.Size), c.buffers[reducer])
}

// Close implements load.Client.
func (c *Client) Close() (err error) {
	for _, conn := range c.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}

// Package rival holds what a Go engine would write if it had no Sluice, each with
// every advantage that is to be had: files stay open, buffers are reused, and no
// index or checksum travels.
package rival

import (
	"context"
	"errors"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/bare"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
)

// A grpcRequest asks for all the blocks of a read, packed into messages of a size.
type grpcRequest struct {
	bare.Request
	MessageSize int64
}

// ServeGRPC serves a plain directory with one streaming method.
func ServeGRPC(ln net.Listener, dir string) error {
	files, buffers := &dataset.Files{Dir: dir}, new(pool)
	defer files.Close()
	server := newGRPCServer(buffers, &grpc.ServiceDesc{ServiceName: "Shuffle", Streams: []grpc.StreamDesc{{
		StreamName: "Fetch", ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error { return sendBlocks(stream, files, buffers) },
	}}})
	return server.Serve(ln)
}

func sendBlocks(stream grpc.ServerStream, files *dataset.Files, buffers *pool) error {
	var r grpcRequest
	if err := stream.RecvMsg(&r); err != nil {
		return err
	}
	open, err := files.Of(int(r.Shuffle), int(r.Maps))
	if err != nil {
		return err
	}
	for sent, total := int64(0), r.Maps*r.Size; sent < total; {
		message := buffers.Get(int(min(r.MessageSize, total-sent)))
		for room := *message; len(room) > 0; {
			within := sent % r.Size
			n, err := open[sent/r.Size].ReadAt(room[:min(int64(len(room)), r.Size-within)], r.Offset+within)
			if err != nil {
				return err
			}
			room, sent = room[n:], sent+int64(n)
		}
		if err := stream.SendMsg(mem.NewBuffer(message, buffers)); err != nil {
			return err
		}
	}
	return nil
}

// GRPC is the load.Client of ServeGRPC.
type GRPC struct {
	set         *dataset.Set
	conns       []*grpc.ClientConn
	messageSize int64
}

// NewGRPC returns a client whose reducers share the connections.
func NewGRPC(set *dataset.Set, addr string, connections, messageSize int) (*GRPC, error) {
	c, buffers := &GRPC{set: set, messageSize: int64(messageSize)}, new(pool)
	for range connections {
		conn, err := dialGRPC(addr, buffers)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.conns = append(c.conns, conn)
	}
	return c, nil
}

// Read implements load.Client.
func (c *GRPC) Read(ctx context.Context, reducer int, tally *dataset.Tally) error {
	stream, err := c.conns[reducer%len(c.conns)].NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/Shuffle/Fetch")
	if err != nil {
		return err
	}
	err = stream.SendMsg(&grpcRequest{bare.NewRequest(c.set, tally.Partition), c.messageSize})
	for err == nil {
		err = stream.RecvMsg(tally)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Close implements load.Client.
func (c *GRPC) Close() (err error) {
	for _, conn := range c.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}

package rival

import (
	"context"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

// A node is one member of a Cluster. A request for its blocks is a shuffle, a
// partition and the maps.
type node struct {
	addr        string
	server      *grpc.Server
	conns       []*grpc.ClientConn // by node
	outputs     outputs
	buffers     *pool
	messageSize int64
}

type handler func(request numbers) (numbers, error)

func unary[Reply any](name string, answer func(numbers) (Reply, error)) grpc.MethodDesc {
	return grpc.MethodDesc{MethodName: name, Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var request numbers
		if err := decode(&request); err != nil {
			return nil, err
		}
		return answer(request)
	}}
}

func (n *node) serve(d *directory) error {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	n.addr = ln.Addr().String()
	n.server = newGRPCServer(n.buffers, &grpc.ServiceDesc{
		ServiceName: "Node",
		Methods:     []grpc.MethodDesc{unary("Commit", d.commit), unary("Lookup", d.lookup), unary("Get", n.get), unary("Remove", n.remove)},
		Streams:     []grpc.StreamDesc{{StreamName: "Stream", ServerStreams: true, Handler: n.stream}},
	})
	go func() { _ = n.server.Serve(ln) }() // if it fails, so do the calls
	return nil
}

// pack hands the requested blocks to send, in messages that send must free.
func (n *node) pack(request numbers, send func(mem.Buffer) error) error {
	blocks, left, err := n.outputs.blocks(request[0], request[1], request[2:])
	for err == nil && left > 0 {
		message := n.buffers.Get(int(min(n.messageSize, left)))
		left -= int64(len(*message))
		if _, err = io.ReadFull(blocks, *message); err == nil {
			err = send(mem.NewBuffer(message, n.buffers))
		}
	}
	return err
}

// get answers a request for blocks that fit in one message.
func (n *node) get(request numbers) (reply mem.Buffer, err error) {
	err = n.pack(request, func(message mem.Buffer) error {
		reply = message
		return nil
	})
	return reply, err
}

func (n *node) stream(_ any, stream grpc.ServerStream) error {
	var request numbers
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	return n.pack(request, func(message mem.Buffer) error { return stream.SendMsg(message) })
}

func (n *node) readLocal(request numbers, w io.Writer) error {
	return n.pack(request, func(message mem.Buffer) error {
		defer message.Free()
		_, err := w.Write(message.ReadOnlyData())
		return err
	})
}

func (n *node) remove(request numbers) (numbers, error) { return nil, n.outputs.remove(request[0]) }

package rival

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

// ServeGRPCUploads writes each stream to a new file, and checks its sum.
func ServeGRPCUploads(ln net.Listener, dir string) error {
	return newGRPCServer(new(pool), &grpc.ServiceDesc{ServiceName: "Uploads", Streams: []grpc.StreamDesc{{
		StreamName: "Put", ClientStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error { return receiveStream(stream, dir) },
	}}}).Serve(ln)
}

func receiveStream(stream grpc.ServerStream, dir string) error {
	var h uploadHeader
	if err := stream.RecvMsg(&h); err != nil {
		return err
	}
	err := receive(dir, h, func(file io.Writer) error {
		// A message arrives in frames of 16 KiB, which are too small to write one by one.
		w := bufio.NewWriterSize(file, grpcBuffer)
		for {
			if err := stream.RecvMsg(w); errors.Is(err, io.EOF) {
				return w.Flush()
			} else if err != nil {
				return err
			}
		}
	})
	if err != nil {
		return err
	}
	return stream.SendMsg(numbers{})
}

type grpcUploader struct {
	*grpc.ClientConn
	buffers     *pool
	messageSize int64
}

// NewGRPCUploader returns a client of ServeGRPCUploads.
func NewGRPCUploader(addr string, messageSize int) (Uploader, error) {
	buffers := new(pool)
	conn, err := dialGRPC(addr, buffers)
	return grpcUploader{conn, buffers, int64(messageSize)}, err
}

func (u grpcUploader) Upload(ctx context.Context, number int64, file Upload) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := u.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, "/Uploads/Put")
	if err != nil {
		return err
	}
	err = stream.SendMsg(&uploadHeader{number, file.Size, file.Sum})
	for sent := int64(0); err == nil && sent < file.Size; sent += u.messageSize {
		message := u.buffers.Get(int(min(u.messageSize, file.Size-sent)))
		if _, err := file.ReadAt(*message, sent); err != nil {
			return err
		}
		err = stream.SendMsg(mem.NewBuffer(message, u.buffers))
	}
	if err != nil && !errors.Is(err, io.EOF) { // after EOF, the answer has the cause
		return err
	}
	return errors.Join(stream.CloseSend(), stream.RecvMsg(new(numbers)))
}

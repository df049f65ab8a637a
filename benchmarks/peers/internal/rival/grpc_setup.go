package rival

import (
	"encoding/binary"
	"io"
	"math/bits"
	"runtime"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
)

const (
	grpcWindow = 16 * dataset.MiB // as the fetcher's
	grpcBuffer = 256 * dataset.KiB
)

// dialGRPC returns a connection with fixed windows, which also spares it the pings
// that would size them.
func dialGRPC(addr string, buffers *pool) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(grpcWindow), grpc.WithStaticConnWindowSize(grpcWindow),
		grpc.WithReadBufferSize(grpcBuffer), grpc.WithWriteBufferSize(grpcBuffer), experimental.WithBufferPool(buffers),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{})))
}

// newGRPCServer returns a server with the settings of dialGRPC, which reuses the
// goroutines of its handlers.
func newGRPCServer(buffers *pool, service *grpc.ServiceDesc) *grpc.Server {
	server := grpc.NewServer(grpc.ForceServerCodecV2(codec{}), experimental.BufferPool(buffers),
		grpc.StaticStreamWindowSize(grpcWindow), grpc.StaticConnWindowSize(grpcWindow),
		grpc.ReadBufferSize(grpcBuffer), grpc.WriteBufferSize(grpcBuffer), grpc.NumStreamWorkers(uint32(2*runtime.GOMAXPROCS(0))))
	server.RegisterService(service, nil)
	return server
}

// numbers is a message of integers, eight bytes each.
type numbers = []int64

// codec passes bytes through, which spares the copies that protobuf would make.
type codec struct{}

func (codec) Name() string { return "raw" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	if data, ok := v.(mem.Buffer); ok {
		return mem.BufferSlice{data}, nil
	}
	b, err := binary.Append(nil, binary.BigEndian, v)
	return mem.BufferSlice{mem.SliceBuffer(b)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch target := v.(type) {
	case io.Writer:
		for _, buffer := range data {
			if _, err := target.Write(buffer.ReadOnlyData()); err != nil {
				return err
			}
		}
		return nil
	case *numbers:
		*target = make(numbers, data.Len()/8)
		v = *target
	}
	_, err := binary.Decode(data.Materialize(), binary.BigEndian, v)
	return err
}

// pool has a class for each power of two, and does not zero what it hands out.
type pool [32]sync.Pool

func (p *pool) Get(n int) *[]byte {
	class := bits.Len(uint(max(n, 1) - 1))
	if b, ok := p[class].Get().(*[]byte); ok {
		*b = (*b)[:n]
		return b
	}
	return new(make([]byte, n, 1<<class))
}

func (p *pool) Put(b *[]byte) { p[bits.Len(uint(cap(*b)))-1].Put(b) }

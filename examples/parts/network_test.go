package parts_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/sluice-shuffle/sluice"
)

// Addresses mean whatever the dialer makes of them; here they name Unix sockets.
func Example_ownNetwork() {
	ctx, id := context.Background(), sluice.ID{App: "demo"}
	dir, err := os.MkdirTemp("", "sluice-")
	check(err)
	defer os.RemoveAll(dir)

	dial := func(ctx context.Context, _, addr string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(addr)
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, host))
	}
	start := func(name, tracker string) *sluice.Node {
		listener, err := net.Listen("unix", filepath.Join(dir, name))
		check(err)
		node, err := sluice.Start(ctx, sluice.Options{Listener: listener, Advertise: name + ":1", Dial: dial, Tracker: tracker})
		check(err)
		return node
	}
	writer := start("writer", "")
	defer writer.Close()
	reader := start("reader", "writer:1")
	defer reader.Close()

	check(writer.Register(ctx, id, 1, 1))
	w, err := writer.Create(ctx, id.Output(0, 0), sluice.WriteOptions{})
	check(err)
	check(w.Append(0, []byte("over a Unix socket\n")))
	_, err = w.Commit(ctx)
	check(err)

	read, err := reader.Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{})
	check(err)
	for block, err := range read.All(ctx) {
		check(err)
		_, err = block.WriteTo(os.Stdout)
		check(err)
	}
	fmt.Println(read.Metrics().RemoteBlocks, "remote block")
	// Output:
	// over a Unix socket
	// 1 remote block
}

package rival

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
)

// Cluster is the whole.Cluster on gRPC. Each node has a lasting connection to each
// other. Node 0 keeps the directory, and no node calls itself over the network.
//
//	a map       one Commit to node 0
//	a reducer   one Lookup to node 0; then, all at once, one Get or Stream to each other node
//	the driver  one Remove to each other node, all at once
type Cluster struct {
	nodes     []*node
	directory directory
}

// StartCluster starts nodes that keep their outputs in files under dir or, if it is
// empty, in memory. They send blocks in messages of at most messageSize.
func StartCluster(dir string, messageSize int) (*Cluster, error) {
	c := &Cluster{directory: directory{shuffles: map[int64][]entry{}}}
	if err := c.start(dir, messageSize); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(dir string, messageSize int) error {
	buffers := new(pool)
	for i := range whole.Nodes {
		n := &node{buffers: buffers, messageSize: int64(messageSize), outputs: outputs{shuffles: map[int64]map[int64]output{}}}
		if dir != "" {
			n.outputs.dir = filepath.Join(dir, strconv.Itoa(i))
			if err := os.MkdirAll(n.outputs.dir, 0o755); err != nil {
				return err
			}
		}
		if err := n.serve(&c.directory); err != nil {
			return err
		}
		c.nodes = append(c.nodes, n)
	}
	for _, from := range c.nodes {
		for _, to := range c.nodes {
			conn, err := dialGRPC(to.addr, buffers) // connects on first use
			if err != nil {
				return err
			}
			from.conns = append(from.conns, conn)
		}
	}
	return nil
}

// call makes a unary call, or runs local in its place if a node calls itself.
func (c *Cluster) call(ctx context.Context, from, to int, method string, local handler, request numbers) (reply numbers, err error) {
	if from == to {
		return local(request)
	}
	err = c.nodes[from].conns[to].Invoke(ctx, method, request, &reply)
	return reply, err
}

// Register implements whole.Cluster.
func (c *Cluster) Register(_ context.Context, number int, shape dataset.Shape) error {
	c.directory.register(int64(number), shape.Maps)
	return nil
}

// Write implements whole.Cluster.
func (c *Cluster) Write(ctx context.Context, node, number, m int, source *dataset.Source) error {
	sizes, err := c.nodes[node].outputs.write(int64(number), int64(m), source)
	if err != nil {
		return err
	}
	_, err = c.call(ctx, node, 0, "/Node/Commit", c.directory.commit, append(numbers{int64(number), int64(m), int64(node)}, sizes...))
	return err
}

// Read implements whole.Cluster.
func (c *Cluster) Read(ctx context.Context, node, number int, tally *dataset.Tally) error {
	query := numbers{int64(number), int64(tally.Partition)}
	found, err := c.call(ctx, node, 0, "/Node/Lookup", c.directory.lookup, query)
	if err != nil {
		return err
	}
	byNode := make([]splitter, len(c.nodes))
	for m := range len(found) / 2 {
		s := &byNode[found[2*m]]
		s.tally = tally
		s.maps = append(s.maps, int64(m))
		s.sizes = append(s.sizes, found[2*m+1])
		s.length += found[2*m+1]
	}
	var group errgroup.Group
	for holder := range byNode {
		if s := &byNode[holder]; holder != node && len(s.maps) > 0 {
			group.Go(func() error { return c.nodes[node].fetch(ctx, holder, slices.Concat(query, s.maps), s) })
		}
	}
	err = c.nodes[node].readLocal(slices.Concat(query, byNode[node].maps), &byNode[node])
	return errors.Join(err, group.Wait())
}

func (n *node) fetch(ctx context.Context, holder int, request numbers, s *splitter) error {
	if s.length <= n.messageSize {
		return n.conns[holder].Invoke(ctx, "/Node/Get", request, s)
	}
	stream, err := n.conns[holder].NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/Node/Stream")
	if err != nil {
		return err
	}
	err = stream.SendMsg(request)
	for err == nil {
		err = stream.RecvMsg(s)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// A splitter hands a tally the blocks that one node sends back to back.
type splitter struct {
	tally       *dataset.Tally
	maps, sizes numbers // of what is yet to come
	length      int64   // of all the blocks
}

func (s *splitter) Write(b []byte) (int, error) {
	for rest := b; len(rest) > 0; {
		if len(s.maps) == 0 {
			return len(b) - len(rest), errors.New("a node sent bytes past its last block")
		}
		n := min(int64(len(rest)), s.sizes[0])
		s.tally.Add(int(s.maps[0]), rest[:n])
		rest = rest[n:]
		s.sizes[0] -= n
		if s.sizes[0] == 0 {
			s.maps, s.sizes = s.maps[1:], s.sizes[1:]
		}
	}
	return len(b), nil
}

// Remove implements whole.Cluster.
func (c *Cluster) Remove(ctx context.Context, number int) error {
	var group errgroup.Group
	for holder := range c.directory.forget(int64(number)) {
		group.Go(func() error {
			_, err := c.call(ctx, 0, int(holder), "/Node/Remove", c.nodes[0].remove, numbers{int64(number)})
			return err
		})
	}
	return group.Wait()
}

// Checksums implements whole.Cluster.
func (*Cluster) Checksums() bool { return false }

// Close implements whole.Cluster.
func (c *Cluster) Close() (err error) {
	for _, n := range c.nodes {
		for _, conn := range n.conns {
			err = errors.Join(err, conn.Close())
		}
		n.server.Stop()
	}
	return err
}

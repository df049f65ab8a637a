//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/bare"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/rival"
	"github.com/sluice-shuffle/sluice/fetcher"
)

// A peer is a server and a client of it.
type peer struct {
	name, label string
	server      serverSpec
	client      clientKind
}

type clientKind int

const (
	nativeClient clientKind = iota
	sparkClient             // ours, of Spark's protocol
	javaClient              // Spark's own
	grpcClient
	httpClient
	bareClient
)

func peers() []peer {
	sluice, nio, epoll := serverSpec{kind: sluiceServer}, serverSpec{kind: sparkServer}, serverSpec{kind: sparkServer, epoll: true}
	sluiceTLS := serverSpec{kind: sluiceServer, tls: true}
	return []peer{
		{"sluice", "Sluice", sluice, nativeClient},
		{"sluice-tls", "Sluice, TLS", sluiceTLS, nativeClient},
		{"sluice-control", "Sluice; hot fetches from a second, idle server", sluice, nativeClient},
		{"sluice-spark", "Sluice for Spark", sluice, sparkClient},
		{"sluice-spark-control", "Sluice for Spark; hot fetches from a second, idle server", sluice, sparkClient},
		{"sluice-spark-tls", "Sluice for Spark, TLS", sluiceTLS, sparkClient},
		{"sluice-spark-aes", "Sluice for Spark, AES", serverSpec{kind: sluiceServer, aes: true}, sparkClient},
		{"spark-nio", "Spark, NIO", nio, sparkClient},
		{"spark-epoll", "Spark, epoll", epoll, sparkClient},
		{"spark-tls", "Spark, TLS", serverSpec{kind: sparkServer, tls: true}, sparkClient},
		{"spark-aes", "Spark, AES", serverSpec{kind: sparkServer, aes: true}, sparkClient},
		{"java-sluice", "Spark's client on Sluice", sluice, javaClient},
		{"java-nio", "Spark's client and service, NIO", nio, javaClient},
		{"java-epoll", "Spark's client and service, epoll", epoll, javaClient},
		{"grpc", "gRPC", serverSpec{kind: grpcServer}, grpcClient},
		{"http", "net/http", serverSpec{kind: httpServer}, httpClient},
		{"nginx", "nginx", serverSpec{kind: nginxServer}, httpClient},
		{"sendfile", "sendfile loop", serverSpec{kind: bareServer}, bareClient},
	}
}

// controlSuffix turns the name of a peer into that of its control. A control does
// the same work, but its probe goes to a second server, which has no other. What
// slows that probe is the machine's doing.
const controlSuffix = "-control"

// allPeers adds those that fetch no set, and that only their rows know how to run.
func allPeers() []peer {
	return append(peers(),
		peer{name: defaultsPeer, label: "Sluice, default writers"},
		peer{name: localPlugin, label: "Plug-in, node-local", server: serverSpec{kind: sluiceServer, plugin: true}},
		peer{name: remotePlugin, label: "Plug-in, remote", server: serverSpec{kind: sluiceServer, plugin: true}},
		peer{name: echoPeer, label: "a bare TCP round trip"},
		peer{name: splicePeer, label: "splice loop"},
		peer{name: "remote-1", label: "one remote copy"},
		peer{name: "remote-2", label: "two remote copies"},
		peer{name: "local-1", label: "the writer's own copy"},
		peer{name: "local-2", label: "the writer's own copy and a remote one"},
	)
}

func peerNamed(name string) peer {
	all := allPeers()
	return all[slices.IndexFunc(all, func(p peer) bool { return p.name == name })]
}

// A setting is one way to run a client. What a client does not have is zero.
type setting struct {
	reducers    int
	connections int
	buffer      int  // of a read, or of a gRPC message
	apart       bool // each connection has a fetcher of its own
}

// count returns a number with its noun.
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (s setting) String() string {
	words := []string{count(s.reducers, "reducer")}
	if s.connections > 0 {
		words = append(words, count(s.connections, "connection"))
	}
	if s.buffer > 0 {
		words = append(words, fmt.Sprintf("%d KiB", s.buffer/kib))
	}
	return strings.Join(words, ", ")
}

// settings returns those to try on a workload, the likeliest first. Sluice's fetcher
// keeps its defaults: only the number of reducers varies.
func (k clientKind) settings(w workload) (list []setting) {
	add := func(buffers []int, pairs ...[2]int) {
		for _, buffer := range buffers {
			for _, pair := range pairs {
				list = append(list, setting{reducers: pair[0], connections: pair[1], buffer: buffer})
			}
		}
	}
	none, buffers := []int{0}, []int{256 * kib}
	if w.shape.Size > 64*kib {
		buffers = append(buffers, 64*kib, mib)
	}
	switch {
	case w.settings != nil:
		list = slices.Clone(w.settings)
	case k == nativeClient:
		add(none, [2]int{4}, [2]int{1}, [2]int{2}, [2]int{8}, [2]int{16})
	case k == sparkClient || k == javaClient:
		add(none, [2]int{4, 4}, [2]int{2, 1}, [2]int{2, 2}, [2]int{8, 2}, [2]int{16, 4})
	case k == grpcClient:
		add([]int{256 * kib, 64 * kib, mib}, [2]int{4, 2}, [2]int{2, 1}, [2]int{8, 4})
	case k == httpClient && len(buffers) == 1:
		add(buffers, [2]int{8, 8}, [2]int{2, 2}, [2]int{32, 32})
	default:
		add(buffers, [2]int{2, 2}, [2]int{4, 4}, [2]int{1, 1})
	}
	var distinct []setting
	for _, s := range list {
		if w.reducers > 0 {
			s.reducers, s.connections = w.reducers, min(s.connections, w.reducers)
		}
		if k == httpClient || k == bareClient {
			s.connections = s.reducers
		} else if k == nativeClient && !s.apart {
			s.connections = 0
		}
		if !slices.Contains(distinct, s) {
			distinct = append(distinct, s)
		}
	}
	return distinct
}

// leavesSums reports whether the tally must do the summing where a row wants
// checksums. The fetcher does its own, and Spark's protocol has none.
func (k clientKind) leavesSums() bool { return k == grpcClient || k == httpClient }

// A target is what a client connects to and fetches.
type target struct {
	addr      string
	set       *dataset.Set
	tls       *tls.Config
	secret    string // for AES on Spark's protocol
	checksums bool
}

// dial makes any client but Spark's own.
func (k clientKind) dial(ctx context.Context, t target, s setting) (load.Client, error) {
	switch k {
	case sparkClient:
		return dialSpark(ctx, t, s.connections)
	case grpcClient:
		return rival.NewGRPC(t.set, t.addr, s.connections, s.buffer)
	case httpClient:
		return rival.NewHTTP(t.set, t.addr, s.reducers, s.buffer), nil
	case bareClient:
		return bare.Dial(ctx, t.set, t.addr, s.reducers, s.buffer)
	}
	options := fetcher.Options{TLS: t.tls, SkipChecksums: !t.checksums}
	if !s.apart {
		return load.NewNative(t.set, t.addr, 1, options)
	}
	options.ConnectionsPerAddress = 1
	client, err := load.NewNative(t.set, t.addr, s.connections, options)
	if err != nil {
		return nil, err
	}
	// Connect one by one: all at once would overflow the listener's queue.
	for reducer := range s.connections {
		if err := client.Read(ctx, reducer, t.set.NewTally(false)); err != nil {
			_ = client.Close()
			return nil, err
		}
	}
	return client, nil
}

//go:build linux

package main

import (
	"context"
	"errors"
	"net"

	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
)

// A network is loopback, with or without a link in front of each listener.
type network struct {
	lab     *lab
	delayed bool
	links   []*proc.Process
}

// listen returns a listener, and the address at which others are to reach it.
func (n *network) listen(ctx context.Context) (net.Listener, string, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	if !n.delayed {
		return ln, ln.Addr().String(), nil
	}
	link, addr, err := n.lab.startLink(ctx, ln.Addr().String())
	if err != nil {
		return nil, "", errors.Join(err, ln.Close())
	}
	n.links = append(n.links, link)
	return ln, addr, nil
}

func (n *network) close() {
	for _, link := range n.links {
		link.Stop()
	}
}

//go:build linux

package main

import (
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"strconv"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/bare"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/rival"
)

// This program runs itself for the Go servers, whose roles are their kinds, and
// for these.
const (
	linkRole  = "link"
	probeRole = "probe"

	uploadSuffix = "-uploads" // after the name of a peer, for its server of uploads
)

const roleVariable = "PEERS_ROLE"

func (l *lab) role(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(l.path("peers"), args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+name)
	return cmd
}

// playRole returns only if the process has no role.
func playRole() {
	if role := os.Getenv(roleVariable); role != "" {
		log.Fatalf("%s: %v", role, play(role, os.Args[1:]))
	}
}

func play(role string, args []string) error {
	if role == probeRole {
		return runProbe(args[0], args[1], args[2])
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("addr=%v\n", ln.Addr())
	switch role {
	case grpcServer:
		return rival.ServeGRPC(ln, args[0])
	case httpServer:
		return rival.ServeHTTP(ln, args[0])
	case bareServer:
		return bare.Serve(ln, args[0])
	case splicePeer + uploadSuffix:
		return rival.ServeSplice(ln, args[0])
	case httpServer + uploadSuffix:
		return rival.ServeHTTPUploads(ln, args[0])
	case grpcServer + uploadSuffix:
		return rival.ServeGRPCUploads(ln, args[0])
	case linkRole:
		rate, err := strconv.ParseFloat(args[1], 64)
		if err != nil {
			return err
		}
		return serveLink(ln, args[0], rate)
	}
	return fmt.Errorf("%s names no role", roleVariable)
}

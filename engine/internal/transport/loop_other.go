//go:build !linux || poll_opt

package transport

import "net"

// There are no event loops here: every connection has a goroutine of its own.
type loop struct{}

func (s *Server) startLoops() error      { return nil }
func (s *Server) stopLoops()             {}
func (*loop) adopt(*Conn, net.Conn) bool { return false }
func (*loop) wakeAll()                   {}

// Nor is anything spliced.
type pipePool struct{}

func (*pipePool) close() {}

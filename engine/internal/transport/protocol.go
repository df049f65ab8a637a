// Package transport runs protocols on connections: it reads requests, queues
// answers as bytes and file segments, and keeps disk waits off the event loops.
//
// A driver runs a connection, on one goroutine at a time. An event loop drives
// unencrypted TCP and Unix sockets on Linux (loopSocket); any other net.Conn gets
// a goroutine of its own (blockingSocket).
//
// The driver gives the connection one turn after another. A turn writes what is
// queued, lets the Session consume input until the queue is full, and reads only
// when there is nothing else to do. Input that was not consumed is the only queue
// of requests, so a peer that stops reading stops being read.
//
// A request for file bytes goes to the connection's Sender. If the bytes are in
// memory, the Sender adds them to the output queue. If not, the request waits in the
// backlog until a disk's worker has read them and has posted an event.
//
// Bytes for a file come in through an Upload, which borrows the connection's input.
package transport

// A Protocol makes a Session for each connection that speaks it.
type Protocol interface {
	// Name labels the protocol's counters.
	Name() string
	// Claims reports whether a connection that starts with this byte is its.
	Claims(first byte) bool
	// Open starts a session. It must heed Conn.Refusal.
	Open(c *Conn) Session
}

// A Session is a protocol's state on one connection. Its methods are called in
// the connection's turns, and must not block.
type Session interface {
	// Consume handles messages from the start of in, which may be empty, for as
	// long as Conn.CanAnswer holds, and returns how many bytes it used. It keeps no
	// reference to in. If it stopped for want of input, need is the length that
	// in[used:] must reach; otherwise it is 0. An error closes the connection
	// once the answers so far are written.
	Consume(in []byte) (used, need int, err error)
	// MidTransfer reports whether more requests are expected for a transfer under way.
	// A graceful shutdown waits a moment for them.
	MidTransfer() bool
	// Close releases what the session holds.
	Close()
}

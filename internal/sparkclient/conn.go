// Package sparkclient speaks Spark's shuffle protocol to any server, for tests and
// load generation. It pipelines as Spark's client does, and allocates nothing for
// a block. It does not retry.
package sparkclient

import (
	"cmp"
	"context"
	"crypto/cipher"
	"crypto/tls"
	"net"
	"sync"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

// Options configures a connection. The zero value is plain TCP.
type Options struct {
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	TLS  *tls.Config
	// Secret is spark.authenticate.secret. With it the connection is bound to App.
	Secret []byte
	App    string
	// Crypto is 0 for SASL, or the authEngineVersion (1 or 2) for AES-CTR.
	Crypto int
}

// A Failure is a failure message from the server. Spark never retries after one;
// it does after a broken connection, which is shuffle.ErrUnavailable here.
type Failure struct{ Text string }

func (f *Failure) Error() string { return "the server answered: " + f.Text }

// A Conn is one connection. Calls from many goroutines share it. If the context
// of any of them ends, the whole connection does.
type Conn struct {
	conn    net.Conn
	addr    string
	stopped chan struct{} // closed when the reader has returned
	decrypt cipher.Stream // the reader's

	writing sync.Mutex // taken before mu
	out     []byte
	encrypt cipher.Stream

	mu      sync.Mutex
	err     error
	lastID  int64
	calls   map[int64]*call
	fetches map[int64]*fetch
	queue   []*fetch // those that use StreamRequests, whose answers match by position
}

type call struct {
	done  chan error
	reply func(body []byte) error // runs on the reader
}

// Dial connects and, given a secret, authenticates.
func Dial(ctx context.Context, addr string, opts Options) (*Conn, error) {
	if opts.Dial == nil {
		opts.Dial = new(net.Dialer).DialContext
	}
	conn, err := opts.Dial(ctx, "tcp", addr)
	if err != nil {
		return nil, shuffle.ErrUnavailable.Errorf("%w", err)
	}
	if opts.TLS != nil {
		config := opts.TLS.Clone()
		host, _, _ := net.SplitHostPort(addr)
		config.ServerName = cmp.Or(config.ServerName, host)
		conn = tls.Client(conn, config)
	}
	c := &Conn{conn: conn, addr: addr, stopped: make(chan struct{}), calls: map[int64]*call{}, fetches: map[int64]*fetch{}}
	go c.read()
	if len(opts.Secret) > 0 {
		if err := c.authenticate(ctx, opts); err != nil {
			_ = c.Close()
			return nil, err
		}
	}
	return c, nil
}

// Close ends the connection and every call on it.
func (c *Conn) Close() error {
	c.fail(shuffle.ErrClosed.Errorf("the connection to %s", c.addr))
	<-c.stopped
	return nil
}

func (c *Conn) fail(err error) {
	c.mu.Lock()
	c.err = cmp.Or(c.err, err)
	c.mu.Unlock()
	_ = c.conn.Close()
}

// Call makes one RPC. Reply may be nil.
func (c *Conn) Call(ctx context.Context, request, reply spark.Message) error {
	if reply == nil {
		return c.call(ctx, request, func([]byte) error { return nil })
	}
	return c.call(ctx, request, reply.Decode)
}

// Register announces an executor whose files lie as the layout says.
func (c *Conn) Register(ctx context.Context, app, executor string, l Layout) error {
	return c.Call(ctx, &spark.RegisterExecutor{
		App: app, Executor: executor, Dirs: l.Dirs, SubDirs: int32(l.subDirs()),
		Manager: "org.apache.spark.shuffle.sort.SortShuffleManager",
	}, nil)
}

// Remove deletes an executor's files by name, and returns how many there were.
func (c *Conn) Remove(ctx context.Context, app, executor string, files ...string) (int, error) {
	var reply spark.BlocksRemoved
	err := c.Call(ctx, &spark.RemoveBlocks{App: app, Executor: executor, Files: files}, &reply)
	return int(reply.Count), err
}

func (c *Conn) call(ctx context.Context, request spark.Message, reply func([]byte) error) error {
	pending := &call{done: make(chan error, 1), reply: reply}
	return c.exchange(ctx, pending.done, func(b []byte) []byte {
		return spark.AppendRPC(b, spark.RPCRequest, c.await(pending), request)
	})
}

// await gives a call its request id.
func (c *Conn) await(pending *call) (id int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	c.calls[c.lastID] = pending
	return c.lastID
}

// exchange sends what build appends, in one write, and waits for done. No
// callback of the caller's runs after it has returned.
func (c *Conn) exchange(ctx context.Context, done <-chan error, build func([]byte) []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { c.fail(ctx.Err()) })()
	c.writing.Lock()
	c.out = build(c.out[:0])
	if c.encrypt != nil {
		c.encrypt.XORKeyStream(c.out, c.out)
	}
	// If this fails the reader will too, after any last words of the server's.
	_, _ = c.conn.Write(c.out)
	c.writing.Unlock()
	select {
	case err := <-done:
		return err
	case <-c.stopped:
	}
	select {
	case err := <-done:
		return err
	default:
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.err
	}
}

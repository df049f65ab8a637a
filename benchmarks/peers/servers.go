//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
)

// The kinds of server.
const (
	sluiceServer = "sluice"
	sparkServer  = "spark"
	nginxServer  = "nginx"
	grpcServer   = "grpc"
	httpServer   = "http"
	bareServer   = "sendfile"
)

const startTimeout = 2 * time.Minute

// A serverSpec says which server to run. Peers with the same spec share a process.
type serverSpec struct {
	kind            string
	epoll, tls, aes bool
	second          bool // beside one that is otherwise the same
	namedLoops      bool // each event loop keeps to a thread named loopThread
	plugin          bool // takes the uploads of the Spark plug-in, and serves metrics
	descriptors     int
	volume          *volume // set by lab.server
}

// lasting reports whether the server outlives a row. Those of Spark that many rows
// use do, since each takes long to warm up.
func (s serverSpec) lasting() bool {
	return s == serverSpec{kind: sparkServer, epoll: s.epoll, volume: s.volume}
}

type server struct {
	*proc.Process
	addr     string
	http     string        // of its metrics, if it serves any
	link     *proc.Process // in front of it, if a row has asked for one
	linkAddr string
	warm     map[clientKind]bool
}

func (s *server) stop() {
	if s.link != nil {
		s.link.Stop()
	}
	s.Stop()
}

// server returns the running server of a spec on the current volume, which it
// starts the first time.
func (l *lab) server(ctx context.Context, spec serverSpec) (s *server, err error) {
	spec.volume = l.volume
	if s := l.servers[spec]; s != nil {
		return s, nil
	}
	if spec.namedLoops {
		if err := l.buildSluice(ctx, namedLoopsProgram, namedLoopsFlag); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	s = &server{warm: map[clientKind]bool{}}
	var cmd *exec.Cmd
	switch spec.kind {
	case sluiceServer:
		cmd = l.sluiceCommand(spec)
	case sparkServer:
		cmd, err = l.sparkCommand(ctx, spec)
	case nginxServer:
		cmd, s.addr, err = l.nginxCommand()
	default:
		cmd = l.role(spec.kind, l.volume.path("plain"))
	}
	if err != nil {
		return nil, err
	}
	if spec.descriptors > 0 {
		limited := exec.Command("sh", append([]string{"-c", `ulimit -n "$0" && exec "$@"`, strconv.Itoa(spec.descriptors)}, cmd.Args...)...)
		cmd.Path, cmd.Args = limited.Path, limited.Args
	}
	if s.Process, err = l.start(spec.kind, cmd); err != nil {
		return nil, err
	}
	if err := l.ready(ctx, s, spec); err != nil {
		s.stop()
		return nil, err
	}
	l.servers[spec] = s
	return s, nil
}

func (l *lab) start(name string, cmd *exec.Cmd) (*proc.Process, error) {
	cmd.Dir = l.root
	return proc.Start(name, cmd, l.user, l.path("logs"))
}

func (l *lab) ready(ctx context.Context, s *server, spec serverSpec) (err error) {
	if modelled := spec.volume.disk; modelled != nil {
		if err := modelled.Limit(s.Pid()); err != nil {
			return s.Explain(err)
		}
	}
	if spec.kind == nginxServer {
		return awaitNginx(ctx, s.Process)
	}
	if spec.plugin {
		rest, err := s.Await(ctx, "addr=")
		s.addr, _, _ = strings.Cut(rest, " ")
		_, rest, _ = strings.Cut(rest, "http=")
		s.http, _, _ = strings.Cut(rest, " ")
		return err
	}
	if s.addr, err = awaitAddr(ctx, s.Process); err != nil || spec.kind != sluiceServer && spec.kind != sparkServer {
		return err
	}
	conn, err := l.target(s, spec).dialSpark(ctx)
	if err != nil {
		return s.Explain(err)
	}
	defer conn.Close()
	if spec.aes { // The connection has proved itself for this app alone.
		return conn.Register(ctx, dataset.App, executor, l.volume.layout(dataset.App))
	}
	for _, app := range apps {
		err = errors.Join(err, conn.Register(ctx, app, executor, l.volume.layout(app)))
	}
	return err
}

func awaitAddr(ctx context.Context, p *proc.Process) (string, error) {
	rest, err := p.Await(ctx, "addr=")
	addr, _, _ := strings.Cut(rest, " ")
	return addr, err
}

// target returns how to reach a server directly.
func (l *lab) target(s *server, spec serverSpec) target {
	t := target{addr: s.addr}
	if spec.tls {
		t.tls = l.trust
	}
	if spec.aes {
		t.secret = l.secret
	}
	return t
}

// linkTo returns the address of a link to the server.
func (l *lab) linkTo(ctx context.Context, s *server) (addr string, err error) {
	if s.link == nil {
		s.link, s.linkAddr, err = l.startLink(ctx, s.addr)
	}
	return s.linkAddr, err
}

func (l *lab) startLink(ctx context.Context, target string) (link *proc.Process, addr string, err error) {
	return l.startListener(ctx, linkRole, l.role(linkRole, target, fmt.Sprint(l.linkBytesPerSecond())))
}

// startListener starts a program, and waits until it prints its address.
func (l *lab) startListener(ctx context.Context, name string, cmd *exec.Cmd) (p *proc.Process, addr string, err error) {
	if p, err = l.start(name, cmd); err != nil {
		return nil, "", err
	}
	if addr, err = awaitAddr(ctx, p); err != nil {
		p.Stop()
		return nil, "", err
	}
	return p, addr, nil
}

func (o *options) linkBytesPerSecond() float64 { return o.linkMbit * 1e6 / 8 }

// endRow stops what the next row should start afresh.
func (l *lab) endRow() {
	l.stopDrivers()
	l.stopServers(func(spec serverSpec) bool { return !spec.lasting() })
}

func (l *lab) stopServers(selects func(serverSpec) bool) {
	for spec, s := range l.servers {
		if selects(spec) {
			s.stop()
			delete(l.servers, spec)
		}
	}
}

func (l *lab) sluiceCommand(spec serverSpec) *exec.Cmd {
	args := []string{"serve", "--listen", "127.0.0.1:0", "--spark-dir", l.volume.path("spark")}
	// These run beside the plain server, so each keeps its registrations apart.
	if spec.second {
		args = append(args, "--dir", l.volume.path("state-second"))
	}
	if spec.tls {
		args = append(args, "--dir", l.volume.path("state-tls"), "--tls-cert", l.path("cert.pem"), "--tls-key", l.path("key.pem"))
	}
	if spec.aes {
		args = append(args, "--dir", l.volume.path("state-aes"), "--spark-secret-file", l.path("secret"), "--spark-require-encryption")
	}
	store := l.volume.path("store")
	if spec.plugin {
		store = l.volume.path("store-plugin")
		args = append(args, "--spark-uploads", "--http", "127.0.0.1:0")
	}
	program := l.path("sluice")
	if spec.namedLoops {
		program = l.path(namedLoopsProgram)
	}
	cmd := exec.Command(program, append(args, "--dir", store)...)
	cmd.Env = testbin.Environ()
	return cmd
}

const nginxConfig = `daemon off;
worker_processes %d;
pid nginx.pid;
error_log stderr;
events { worker_connections 1024; }
http {
	access_log off;
	sendfile on;
	sendfile_max_chunk 0;
	tcp_nopush on;
	etag off;
	keepalive_requests 1000000000;
	open_file_cache max=2000 inactive=10m;
	open_file_cache_valid 10m;
	default_type application/octet-stream;
	client_body_temp_path nginx-tmp;
	proxy_temp_path nginx-tmp;
	fastcgi_temp_path nginx-tmp;
	uwsgi_temp_path nginx-tmp;
	scgi_temp_path nginx-tmp;
	server { listen %s reuseport; root plain; }
}
`

func (l *lab) nginxCommand() (cmd *exec.Cmd, addr string, err error) {
	// Nginx cannot choose a port, so it gets one that was free a moment ago.
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	addr = ln.Addr().String()
	config := fmt.Appendf(nil, nginxConfig, runtime.NumCPU(), addr)
	if l.user == 0 {
		config = append(config, "user root;\n"...)
	}
	err = errors.Join(ln.Close(), os.WriteFile(l.path("nginx.conf"), config, 0o644))
	return exec.Command(l.nginx, "-p", l.root, "-c", "nginx.conf", "-e", "stderr"), addr, err
}

// awaitNginx waits for the workers, which start after the port is open.
func awaitNginx(ctx context.Context, p *proc.Process) error {
	for {
		if workers, err := p.FindChildren(); err != nil || workers == runtime.NumCPU() {
			return err
		}
		select {
		case <-ctx.Done():
			return p.Explain(fmt.Errorf("wait for nginx: %w", ctx.Err()))
		case <-time.After(10 * time.Millisecond):
		}
	}
}

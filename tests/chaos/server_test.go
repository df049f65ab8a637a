//go:build linux

package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/wire"
)

// A server is a service or the tracker, behind proxies that outlive it.
type server struct {
	*testbin.Server
	t                 *testing.T
	name              string
	args              []string
	dir, sparkDir     string
	proxy, sparkProxy *faultproxy.Proxy // only a service has the second
	fresh             usage
	logged            int // bytes that the test holds of its earlier lives' logs
}

func (r *run) newTracker() *server {
	s := &server{t: r.t, name: "tracker", dir: r.t.TempDir(), proxy: r.newProxy(toTracker)}
	s.args = []string{"tracker", "--dir", s.dir}
	s.start()
	return s
}

func (r *run) newService(name string, flags ...string) *server {
	s := &server{t: r.t, name: name, dir: r.t.TempDir(), proxy: r.newProxy(toService), sparkProxy: r.newProxy(toSpark)}
	root := r.t.TempDir()
	s.sparkDir = filepath.Join(root, "blockmgr-1")
	s.args = append([]string{"serve", "--dir", s.dir, "--spark-dir", root}, flags...)
	s.start()
	r.registerSpark(s)
	return s
}

func (r *run) newProxy(route string) *faultproxy.Proxy {
	return faultproxy.New(r.t, "", faultproxy.Hooks{Struck: func(f faultproxy.Fault) { r.faults.add(networkFault(route, f)) }})
}

func (s *server) proxies() []*faultproxy.Proxy {
	if s.sparkProxy == nil {
		return []*faultproxy.Proxy{s.proxy}
	}
	return []*faultproxy.Proxy{s.proxy, s.sparkProxy}
}

func (s *server) route(addr string) {
	for _, p := range s.proxies() {
		p.SetTarget(addr)
	}
}

// start takes a new port each time, since any socket may have taken the old one.
func (s *server) start() {
	cmd := testbin.Command(s.t, append(s.args, "--listen", "127.0.0.1:0")...)
	cmd.Env = append(cmd.Env, "SLUICE_SECRET="+secret, "SLUICE_SPARK_SECRET="+sparkSecret, "GODEBUG=gctrace=1")
	if s.Server != nil {
		s.logged += len(s.Stderr())
	}
	s.Server = &testbin.Server{Process: testbin.Spawn(s.t, cmd)}
	ready := regexp.MustCompile(`ready.* addr=(\S+).*\n`)
	testenv.Until(s.t, s.name+" is ready", func() bool { s.mustLive(); return ready.MatchString(s.Stdout()) })
	s.Addr = ready.FindStringSubmatch(s.Stdout())[1]
	s.route(s.Addr)
}

func (s *server) mustLive() {
	if s.Exited() {
		log := s.Stderr()
		s.t.Fatalf("%s ended by itself:\n%s", s.name, log[max(0, len(log)-16<<10):])
	}
}

func (s *server) kill() {
	s.mustLive()
	s.route("")
	s.Kill()
}

// usage is what a process holds.
type usage struct{ descriptors, goroutines, heapMiB int }

func (u usage) String() string {
	return fmt.Sprintf("%d descriptors, %d goroutines, %d MiB of live heap", u.descriptors, u.goroutines, u.heapMiB)
}

func (s *server) descriptors() int {
	s.mustLive()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.Pid()))
	testenv.Must(s.t, err)
	return len(entries)
}

// padding is a request that is only there to become garbage.
type padding []byte

func (p padding) Append(b []byte) []byte { return append(b, p...) }
func (padding) Decode([]byte) error      { return nil }

var liveHeap = regexp.MustCompile(`->(\d+) MB, \d+ MB goal`)

// heap makes the server collect until its pools are empty, and reads the result
// from the runtime's trace.
func (s *server) heap() (mib int) {
	caller := mux.NewCaller(s.Addr, mux.Config{Key: key})
	defer caller.Close()
	kind := wire.KindDescribe
	if s.sparkProxy == nil {
		kind = wire.KindTrackerDescribe
	}
	ctx, from := testenv.Context(s.t), len(s.Stderr())
	testenv.Until(s.t, s.name+" has collected garbage", func() bool {
		_ = caller.Call(ctx, kind, make(padding, 256<<10), nil)
		cycles := liveHeap.FindAllStringSubmatch(s.Stderr()[from:], -1)
		mib = 1 << 30
		for _, cycle := range cycles {
			n, _ := strconv.Atoi(cycle[1])
			mib = min(mib, n)
		}
		return len(cycles) >= 4
	})
	return mib
}

// autopsy measures an idle server once it is down to so many descriptors. It
// ends the server, which is how the runtime is made to list the goroutines.
func (s *server) autopsy(descriptors int) (u usage) {
	s.route("")
	settled := func() bool { u.descriptors = s.descriptors(); return u.descriptors <= descriptors }
	what := fmt.Sprintf("%s is back at %d descriptors", s.name, descriptors)
	testenv.Until(s.t, what, settled)
	u.heapMiB = s.heap()
	testenv.Until(s.t, what, settled)
	s.Signal(syscall.SIGQUIT)
	_, dump, _ := strings.Cut(s.Wait().Stderr, "SIGQUIT")
	for stack := range strings.SplitSeq(dump, "\n\n") {
		if strings.Contains(stack, "sluice-shuffle/sluice") {
			u.goroutines++
		}
	}
	if u.goroutines == 0 {
		s.t.Fatalf("%s listed no goroutines:\n%s", s.name, dump)
	}
	return u
}

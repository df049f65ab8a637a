//go:build linux

package chaos

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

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
	leaseProxy        *faultproxy.Proxy // only a tracker has one, and it is never armed
	process           atomic.Pointer[os.Process]
	fresh             usage
	logged            int // bytes that the test holds of its earlier lives' logs
}

func (r *run) newTracker(name string, flags ...string) *server {
	s := &server{t: r.t, name: name, proxy: r.newProxy(toTracker), leaseProxy: r.newProxy(toTracker)}
	s.args = append([]string{"tracker"}, flags...)
	s.start()
	return s
}

func (r *run) newService(c *cluster, name string, flags ...string) *server {
	s := &server{t: r.t, name: name, dir: r.t.TempDir(), proxy: r.newProxy(c.route), sparkProxy: r.newProxy(toSpark)}
	root := r.t.TempDir()
	s.sparkDir = filepath.Join(root, "blockmgr-1")
	s.args = append([]string{"serve", "--dir", s.dir, "--spark-dir", root, "--join", c.tracker.proxy.Addr(), "--advertise", s.proxy.Addr()}, flags...)
	s.start()
	return s
}

func (r *run) newProxy(route string) *faultproxy.Proxy {
	return faultproxy.New(r.t, "", faultproxy.Hooks{Struck: func(f faultproxy.Fault) { r.faults.add(networkFault(route, f)) }})
}

func (s *server) proxies() []*faultproxy.Proxy {
	if s.sparkProxy == nil {
		return []*faultproxy.Proxy{s.proxy, s.leaseProxy}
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
	s.process.Store(cmd.Process)
	ready := regexp.MustCompile(`ready.* addr=(\S+).*\n`)
	testenv.Until(s.t, s.name+" is ready", func() bool { s.mustLive(); return ready.MatchString(s.Stdout()) })
	s.Addr = ready.FindStringSubmatch(s.Stdout())[1]
	s.route(s.Addr)
}

func (s *server) mustLive() {
	if s.Exited() {
		log := s.Stderr()
		s.t.Fatalf("%s ended by itself, with exit code %d:\n%s", s.name, s.Wait().Code, log[max(0, len(log)-16<<10):])
	}
}

func (s *server) kill() {
	s.mustLive()
	s.route("")
	s.Kill()
}

// silence stops the process, with its sockets open, until resume is called. Any
// goroutine may call it, even while another restarts the server.
func (s *server) silence() (resume func()) {
	process := s.process.Load()
	_ = process.Signal(syscall.SIGSTOP) // It fails only if the process has been killed.
	return func() { _ = process.Signal(syscall.SIGCONT) }
}

// usage is what a process holds.
type usage struct{ descriptors, goroutines, heapMiB int }

func (u usage) String() string {
	return fmt.Sprintf("%d descriptors, %d goroutines, %d MiB of live heap", u.descriptors, u.goroutines, u.heapMiB)
}

// descriptors lists what the process has open, but for one pipe for each event loop.
// A loop opens that pipe when it first needs it, and keeps it.
func (s *server) descriptors() (open []string) {
	s.mustLive()
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.Pid()))
	testenv.Must(s.t, err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			open = append(open, target)
		}
	}
	counts := map[string]int{}
	for _, target := range open {
		counts[target]++
	}
	loops := counts["anon_inode:[eventpoll]"] - 1 // One poller is the runtime's.
	for target, ends := range counts {
		if strings.HasPrefix(target, "pipe:") && ends == 2 && loops > 0 {
			open = slices.DeleteFunc(open, func(other string) bool { return other == target })
			loops--
		}
	}
	return open
}

// awaitDescriptors returns how many descriptors are open, once that is at most limit.
func (s *server) awaitDescriptors(limit int) int {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(pollEvery) {
		open := s.descriptors()
		if len(open) <= limit {
			return len(open)
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%s is not back at %d descriptors, but has %q", s.name, limit, open)
		}
	}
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

// measureFresh notes what a server holds just after its start, and ends it.
func (s *server) measureFresh() {
	s.fresh = s.autopsy(usage{descriptors: len(s.descriptors()), heapMiB: math.MaxInt})
}

// autopsy measures an idle server once it is down to the limit's descriptors and
// heap. It ends the server, which is how the runtime is made to list the goroutines.
func (s *server) autopsy(limit usage) (u usage) {
	s.route("")
	s.awaitDescriptors(limit.descriptors)
	u.heapMiB = s.heap()
	// A server keeps for a minute the indexes of outputs that another process deleted.
	for deadline := time.Now().Add(75 * time.Second); u.heapMiB > limit.heapMiB && time.Now().Before(deadline); {
		time.Sleep(time.Second)
		u.heapMiB = s.heap()
	}
	u.descriptors = s.awaitDescriptors(limit.descriptors)
	// The goroutines can be listed only once, and those of the last connection end just
	// after its descriptor.
	time.Sleep(300 * time.Millisecond)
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

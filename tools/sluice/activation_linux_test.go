package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

// activated returns "sluice args..." as systemd starts it for a socket unit.
func activated(t *testing.T, socket *os.File, args ...string) *exec.Cmd {
	cmd := exec.Command("sh", append([]string{"-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" "$@"`, testbin.Path(t)}, args...)...)
	cmd.Env, cmd.ExtraFiles = testbin.Environ(), []*os.File{socket}
	return cmd
}

func TestARestartUnderSocketActivationRefusesNoConnection(t *testing.T) {
	ln := testenv.Listen(t)
	addr, ctx := ln.Addr().String(), testenv.Context(t)
	socket, err := ln.(*net.TCPListener).File()
	testenv.Must(t, err)
	defer socket.Close()

	app, dir := newSparkApp(t, 100), t.TempDir()
	start := func() *testbin.Server {
		s := testbin.StartCommand(t, activated(t, socket, "serve", "--listen", "127.0.0.1:0", "--dir", dir, "--spark-dir", app.root))
		if s.Addr != addr {
			t.Fatalf("serving on %s, not on the socket that was passed, %s", s.Addr, addr)
		}
		return s
	}
	s := start()
	testenv.Must(t, app.register(t, addr, sparkclient.Options{}))

	for _, stop := range []func(){func() { expectExit(t, s.Stop(), 0, "") }, func() { s.Kill() }} {
		stop()
		conn, err := sparkclient.Dial(ctx, addr, sparkclient.Options{})
		if err != nil {
			t.Fatalf("refused while no server ran: %v", err)
		}
		s = start()
		ask := &spark.FetchBlocks{App: "app-1", Executor: "1", Maps: []int64{0}, Counts: []int32{1}, Partitions: []int32{0}}
		testenv.Must(t, conn.Fetch(ctx, ask, func(sparkclient.Part) error { return nil }))
		testenv.Must(t, conn.Close())
	}
}

func TestSystemdHearsOfReadinessAndStopping(t *testing.T) {
	path := filepath.Join(t.TempDir(), "n")
	notices, err := net.ListenPacket("unixgram", path)
	testenv.Must(t, err)
	defer notices.Close()
	cmd := testbin.Command(t, "tracker", "--listen", "127.0.0.1:0")
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+path)
	testbin.StartCommand(t, cmd).Stop()

	testenv.Must(t, notices.SetReadDeadline(time.Now().Add(time.Minute)))
	for _, want := range []string{"READY=1", "STOPPING=1"} {
		buf := make([]byte, 64)
		if n, _, err := notices.ReadFrom(buf); string(buf[:n]) != want {
			t.Fatalf("got %q, %v; want %q", buf[:n], err, want)
		}
	}
}

func TestAPassedFileThatIsNoSocketIsBadUsage(t *testing.T) {
	file, err := os.Open(os.DevNull)
	testenv.Must(t, err)
	defer file.Close()
	expectExit(t, testbin.Spawn(t, activated(t, file, "tracker", "--listen", "127.0.0.1:0")).Wait(), 2, "ListenStream")
}

// The runtime ends a program on SIGQUIT as it does on a panic.
func TestTheUnitsRestartAServerThatCrashes(t *testing.T) {
	for _, name := range []string{"sluice.service", "sluice-tracker.service"} {
		unit, err := os.ReadFile(filepath.Join("..", "systemd", name))
		testenv.Must(t, err)
		setting := func(key string) (words []string) {
			for line := range strings.Lines(string(unit)) {
				if value, ok := strings.CutPrefix(line, key+"="); ok {
					words = append(words, strings.Fields(value)...)
				}
			}
			return words
		}
		cmd := exec.Command("sh", "-c", `ulimit -c 0; exec "$0" tracker --listen 127.0.0.1:0 --dir= --secret-file=`, testbin.Path(t))
		cmd.Dir, cmd.Env = t.TempDir(), append(testbin.Environ(), setting("Environment")...)
		s := testbin.StartCommand(t, cmd)
		s.Signal(syscall.SIGQUIT)
		if code := s.Wait().Code; slices.Contains(setting("RestartPreventExitStatus"), strconv.Itoa(code)) {
			t.Errorf("%s: a crash exits with %d, after which systemd does not restart", name, code)
		}
	}
}

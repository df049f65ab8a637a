package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

func TestShuffleShowsProgressOnlyOnATerminal(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"in": "a\nb\n"})
	if result := d.run("--out piped in"); result.Stderr != "" || !strings.Contains(result.Stdout, "2 lines in 8 parts") {
		t.Errorf("without a terminal: %+v", result)
	}
	for _, size := range []uint16{80, 0} {
		screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
		if err != nil {
			t.Skipf("there are no terminals: %v", err)
		}
		defer screen.Close()
		testenv.Must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
		testenv.Must(t, unix.IoctlSetWinsize(int(screen.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: size, Col: size}))
		number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
		testenv.Must(t, err)
		terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
		testenv.Must(t, err)

		cmd := testbin.Command(t, "shuffle", "--out", d.path(fmt.Sprint("out", size)), d.path("in"))
		cmd.Stderr = terminal
		testenv.Must(t, cmd.Start())
		testenv.Must(t, terminal.Close())
		shown, _ := io.ReadAll(screen) // ends with EIO
		testenv.Must(t, cmd.Wait())
		if !strings.Contains(string(shown), "reduce") || !strings.Contains(string(shown), "100 %") {
			t.Errorf("a terminal of size %d showed %q", size, shown)
		}
	}
}

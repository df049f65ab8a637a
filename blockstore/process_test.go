package blockstore

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// roleVariable turns the test binary into a user of a store; see play.
const roleVariable = "BLOCKSTORE_TEST_ROLE"

func seededBlocks(seed uint64) [][]byte { return blocksOf(seed, 3000+int(seed%97), 0, 9000, 17) }

// play runs a child process. Its arguments are a number and the directories.
func play(role string, args []string) error {
	ctx := context.Background()
	number, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	steps := -1 // file operations until the process kills itself
	var fault func(string, string) error
	if role == "die" {
		fault = func(string, string) error {
			if steps--; steps == -1 {
				self, _ := os.FindProcess(os.Getpid())
				_ = self.Kill()
				time.Sleep(time.Hour)
			}
			return nil
		}
	}
	s, err := open(ctx, Options{Dirs: args[1:], MinFree: -1}, fault)
	if err != nil {
		return err
	}
	opts, input := WriterOptions{MaxBytes: 8 << 10}, bufio.NewScanner(os.Stdin)
	switch role {
	case "die": // replaces an output, then removes a shuffle
		steps = number
		_, err := s.Remove(ctx, shuffle.OutputScope(sampleID))
		if err == nil {
			_, err = tryPut(ctx, s, sampleID, opts, seededBlocks(2))
		}
		if err == nil {
			fmt.Println("committed")
			_, err = s.Remove(ctx, shuffle.AppScope("doomed"))
		}
		fmt.Println("finished")
		return err
	case "flood": // commits map after map
		for m := range 10_000 {
			opts.InOrder = m%2 == 0
			if _, err := tryPut(ctx, s, sample.Output(m, int64(number)), opts, seededBlocks(uint64(m))); err != nil {
				return err
			}
			fmt.Println(m)
		}
	case "race": // prepares a map, and commits it when told to
		for m := 0; ; m++ {
			w, err := begun(ctx, s, sample.Output(m, 0), opts, seededBlocks(uint64(number)))
			if err != nil {
				return err
			}
			if fmt.Println("ready"); !input.Scan() {
				return w.Abort()
			}
			commit, err := w.Commit(ctx)
			if err != nil {
				return err
			}
			fmt.Println(commit.First, commit.Status.Content, commit.Lengths)
		}
	case "read":
		infos, err := s.List(ctx, shuffle.Scope{}, shuffle.OutputID{}, 10)
		_, _, absent := s.Open(ctx, sample.Output(99, 0))
		_, _, removed := s.Open(ctx, shuffle.ID{App: "gone"}.Output(0, 0))
		_, refused := s.Create(ctx, sample.Output(99, 0), WriterOptions{Partitions: 1})
		s.disks[0].check(ctx)
		fmt.Println(len(infos), shuffle.KindOf(absent).Name(), shuffle.KindOf(removed).Name(), errors.Is(refused, os.ErrPermission), s.Disks()[0].ReadOnly)
		return errors.Join(err, holds(ctx, s, sampleID, seededBlocks(1)), s.Sweep(ctx), s.Disks()[0].Err)
	}
	return nil
}

type child struct {
	*exec.Cmd
	in    io.WriteCloser
	lines *bufio.Scanner
}

func command(t *testing.T, role string, number int, dirs []string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(testenv.Context(t), self, append([]string{strconv.Itoa(number)}, dirs...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0"), os.Stderr
	return cmd
}

func startChild(t *testing.T, role string, number int, dirs []string) *child {
	c := &child{Cmd: command(t, role, number, dirs)}
	out, err := c.StdoutPipe()
	must(t, err)
	c.in, err = c.StdinPipe()
	must(t, errors.Join(err, c.Start()))
	c.lines = bufio.NewScanner(out)
	t.Cleanup(func() { c.kill() })
	return c
}

func (c *child) line(t *testing.T) string {
	t.Helper()
	if !c.lines.Scan() {
		t.Fatal("the child ended early")
	}
	return c.lines.Text()
}

// kill ends the child, and returns the lines that were still unread.
func (c *child) kill() (lines []string) {
	_ = c.Process.Kill()
	for c.lines.Scan() {
		lines = append(lines, c.lines.Text())
	}
	_ = c.Wait()
	return lines
}

func TestKilledAtRandomMoments(t *testing.T) {
	const seed = 20
	dirs, rng := tempDirs(t, 2), rand.New(rand.NewPCG(seed, 0))
	s, outputs := storeIn(t, dirs...), 0
	for round := range 25 {
		c := startChild(t, "flood", round, dirs)
		c.line(t)
		must(t, s.Sweep(t.Context())) // beside a live writer
		time.Sleep(time.Duration(rng.IntN(5000)) * time.Microsecond)
		acknowledged := 1 + len(c.kill())
		for m := range acknowledged + 1 {
			err := holds(t.Context(), s, sample.Output(m, int64(round)), seededBlocks(uint64(m)))
			if err == nil {
				outputs++
			} else if m < acknowledged || !errors.Is(err, shuffle.ErrLost) {
				t.Fatalf("seed %d, round %d, %d acknowledged: %v", seed, round, acknowledged, err)
			}
		}
		must(t, s.Sweep(t.Context()))
		wantFiles(t, s, 2*outputs)
	}
}

func TestKilledBeforeEachOperation(t *testing.T) {
	doomed := []shuffle.OutputID{shuffle.ID{App: "doomed"}.Output(0, 0), shuffle.ID{App: "doomed", Shuffle: 1}.Output(0, 0)}
	for step := 0; ; step++ {
		s, ctx := storeIn(t), t.Context()
		for _, id := range append(doomed, sampleID) {
			put(t, s, id, seededBlocks(1))
		}
		out, exit := command(t, "die", step, s.opts.Dirs).Output()
		if strings.Contains(string(out), "finished") {
			if must(t, exit); step < 40 {
				t.Fatalf("only %d operations were tried", step)
			}
			return
		}
		before, after := holds(ctx, s, sampleID, seededBlocks(1)), holds(ctx, s, sampleID, seededBlocks(2))
		if after != nil && (len(out) > 0 || before != nil && !errors.Is(before, shuffle.ErrLost)) {
			t.Fatalf("step %d: the output is neither whole nor absent: %v", step, after)
		}
		must(t, s.Sweep(ctx))
		want := 0
		if before == nil || after == nil {
			want = 2
		}
		switch first, second := holds(ctx, s, doomed[0], seededBlocks(1)), holds(ctx, s, doomed[1], seededBlocks(1)); {
		case first == nil && second == nil:
			want += 4
		case !errors.Is(first, shuffle.ErrRemoved) || !errors.Is(second, shuffle.ErrRemoved):
			t.Fatalf("step %d: the app is half removed: %v, %v", step, first, second)
		}
		wantFiles(t, s, want)
	}
}

func TestProcessesRaceToCommit(t *testing.T) {
	dirs := tempDirs(t, 2)
	s := storeIn(t, dirs...)
	racers := []*child{startChild(t, "race", 0, dirs), startChild(t, "race", 1, []string{dirs[1], dirs[0]})}
	const rounds = 100
	for m := range rounds {
		for _, c := range racers {
			c.line(t)
		}
		must(t, s.Sweep(t.Context())) // it must spare both writers
		for i := range racers {
			_, err := io.WriteString(racers[(i+m)%2].in, "go\n")
			must(t, err)
		}
		won0, told0, _ := strings.Cut(racers[0].line(t), " ")
		won1, told1, _ := strings.Cut(racers[1].line(t), " ")
		if won0 == won1 || told0 != told1 {
			t.Fatalf("map %d: one was told %s %s, the other %s %s", m, won0, told0, won1, told1)
		}
		wantOutput(t, s, sample.Output(m, 0), seededBlocks(uint64(slices.Index([]string{won0, won1}, "true"))))
	}
	for _, c := range racers {
		c.kill()
	}
	must(t, s.Sweep(t.Context()))
	wantFiles(t, s, 2*rounds)
}

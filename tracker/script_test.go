package tracker_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// TestScripts plays testdata/scripts. A line is "COMMAND -> OUTCOME"; script.run
// has the commands. Each script also runs with a restart after every line, which
// must change nothing.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/scripts/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			onEachTransport(t, func(t *testing.T, remote bool) {
				play(t, newRig(t, remote, tracker.Options{}), path, false)
				play(t, newRig(t, remote, tracker.Options{Dir: t.TempDir()}), path, true)
			})
		})
	}
}

func play(t *testing.T, r *rig, path string, restart bool) {
	text, err := os.ReadFile(path)
	must(t, err)
	s := script{t: t, rig: r, id: id, epochs: map[string]uint64{"first": 1}, nodes: map[string]wire.TrackerNode{}}
	for n, line := range strings.Split(string(text), "\n") {
		command, want, _ := strings.Cut(line, "->")
		words := strings.Fields(command)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		got, err := s.run(words[0], words[1:])
		if missing, ok := errors.AsType[*shuffle.MissingError](err); ok {
			got = fmt.Sprint(shuffle.KindOf(err).Name(), " ", missing.Maps)
		} else if err != nil {
			got = shuffle.KindOf(err).Name()
		}
		if fmt.Sprint(got) != strings.TrimSpace(want) {
			t.Fatalf("%s:%d (restarts: %v): %s\ngot %v (%v)", path, n+1, restart, line, got, err)
		}
		if restart {
			r.restart()
			for _, node := range s.nodes {
				must(t, s.join(node))
			}
		}
	}
}

type script struct {
	t      *testing.T
	rig    *rig
	id     shuffle.ID
	epochs map[string]uint64
	nodes  map[string]wire.TrackerNode // by address
}

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	must(s.t, err)
	return n
}

// output reads MAP.ATTEMPT.
func (s *script) output(text string) shuffle.OutputID {
	index, attempt, _ := strings.Cut(text, ".")
	return s.id.Output(s.number(index), int64(s.number(attempt)))
}

// location reads EXECUTOR@ADDRESS, or EXECUTOR+ADDRESS for a service.
func (s *script) location(text string) shuffle.Location {
	i := strings.IndexAny(text, "@+")
	return shuffle.Location{Executor: text[:i], Addr: text[i+1:], Service: text[i] == '+'}
}

// span reads START-END.
func (s *script) span(text string) shuffle.Range {
	start, end, _ := strings.Cut(text, "-")
	return shuffle.Range{Start: s.number(start), End: s.number(end)}
}

func (s *script) run(command string, args []string) (any, error) {
	// Another client makes the changes, so that the reader's cache hears of none.
	ctx, c := s.t.Context(), s.rig.client("writer")
	app := func() string { return strings.Trim(args[0], "*") }
	switch command {
	case "shuffle": // APP/SHUFFLE, for the lines that follow
		var err error
		s.id, err = shuffle.ParseID(args[0])
		return "", err
	case "register": // MAPS PARTITIONS
		return "ok", c.Register(ctx, s.id, s.number(args[0]), s.number(args[1]))
	case "begin": // NAME, for the present epoch
		info, err := c.Describe(ctx, s.id)
		s.epochs[args[0]] = info.Epoch
		return "", err
	case "add": // OUTPUT LOCATION CONTENT SIZE,SIZE [EPOCH]
		return s.add(args)
	case "add-copies": // OUTPUT LOCATION,LOCATION CONTENT WANT [EPOCH]
		return s.addCopies(args)
	case "node": // ADDRESS up|draining|failing
		node := wire.TrackerNode{Location: shuffle.Location{Addr: args[0]}, Draining: args[1] == "draining"}
		if args[1] == "failing" {
			node.Condition = wire.TrackerNodeFailing
		}
		return "", s.join(node)
	case "repairs": // ADDRESS
		return s.repairs(args[0])
	case "retire": // ADDRESS
		return c.Retire(ctx, "", args[0])
	case "lookup": // PARTITIONS [MAPS] [PINNED-OUTPUT...]
		return s.lookup(args)
	case "remove-output": // OUTPUT LOCATION [CONTENT]
		return c.RemoveOutput(ctx, s.output(args[0]), s.location(args[1]), shuffle.ContentID(s.number(append(args, "0")[2])))
	case "remove-executor": // APP|* EXECUTOR
		return c.RemoveExecutor(ctx, app(), args[1])
	case "remove-host": // APP|* HOST
		return c.RemoveHost(ctx, app(), args[1])
	case "remove-shuffle":
		return "ok", c.RemoveShuffle(ctx, s.id)
	case "remove-app":
		return "ok", c.RemoveApp(ctx, s.id.App)
	case "missing":
		return c.Missing(ctx, s.id)
	case "addresses":
		return c.Addresses(ctx, s.id)
	case "wait":
		return "ok", c.Wait(ctx, s.id)
	case "totals":
		totals, _, err := c.Totals(ctx, s.id)
		return totals, err
	case "shuffles": // APP|*
		infos, err := c.Shuffles(ctx, app())
		var lines []string
		for _, info := range infos {
			lines = append(lines, fmt.Sprintf("%v %d/%d maps %d outputs", info.ID, info.Done, info.Maps, info.Outputs))
		}
		return strings.Join(lines, "; "), err
	}
	s.t.Fatalf("unknown command %q", command)
	return nil, nil
}

func (s *script) add(args []string) (string, error) {
	output := s.output(args[0])
	status := shuffle.MapStatus{Map: output.Map, Attempt: output.Attempt, Location: s.location(args[1]), Content: shuffle.ContentID(s.number(args[2]))}
	for size := range strings.SplitSeq(args[3], ",") {
		status.Sizes = append(status.Sizes, shuffle.Size(s.number(size)))
	}
	if len(args) > 4 {
		status.Epoch = s.epochs[args[4]]
	}
	added, err := s.rig.client("writer").Add(s.t.Context(), s.id, status)
	if added.Ignored {
		return fmt.Sprint("ignored, current ", added.Current), err
	}
	if added.Draining {
		return fmt.Sprint("draining, current ", added.Current), err
	}
	return fmt.Sprint("current ", added.Current), err
}

func (s *script) addCopies(args []string) (string, error) {
	output := s.output(args[0])
	status := shuffle.MapStatus{Map: output.Map, Attempt: output.Attempt, Content: shuffle.ContentID(s.number(args[2])), Sizes: []shuffle.Size{1}}
	if len(args) > 4 {
		status.Epoch = s.epochs[args[4]]
	}
	var locations []shuffle.Location
	for text := range strings.SplitSeq(args[1], ",") {
		locations = append(locations, s.location(text))
	}
	added, err := s.rig.client("writer").AddCopies(s.t.Context(), s.id, status, locations, s.number(args[3]))
	outcome := fmt.Sprint("copies ", added.Copies, ", current ", added.Current)
	if added.Ignored {
		outcome += ", ignored"
	}
	if added.Draining {
		outcome += ", draining"
	}
	return outcome, err
}

// join makes one poll, which keeps a node in touch for the length of a script.
func (s *script) join(node wire.TrackerNode) error {
	s.nodes[node.Location.Addr] = node
	return s.rig.client("writer").Call(s.t.Context(), wire.KindTrackerPoll, &wire.TrackerPoll{Session: rand.Uint64(), Node: node}, nil)
}

func (s *script) repairs(addr string) (string, error) {
	for _, node := range s.nodes { // On a slow machine they may have fallen silent.
		must(s.t, s.join(node))
	}
	repairs, _, err := s.rig.client("reader").Repairs(s.t.Context(), "", addr, 100)
	var lines []string
	for _, r := range repairs {
		lines = append(lines, fmt.Sprintf("%d.%d #%d %v needs %d", r.Output.Map, r.Output.Attempt, r.Content, r.Holders, r.Need))
	}
	slices.Sort(lines)
	return strings.Join(lines, "; "), err
}

func (s *script) lookup(args []string) (string, error) {
	query := tracker.Query{Shuffle: s.id, Partitions: s.span(args[0]), Pinned: map[int]int64{}}
	for _, arg := range args[1:] {
		if strings.Contains(arg, ".") {
			query.Pinned[s.output(arg).Map] = s.output(arg).Attempt
		} else {
			query.Maps = new(s.span(arg))
		}
	}
	result, err := s.rig.client("reader").Lookup(s.t.Context(), query)
	if err != nil {
		return "", err
	}
	var lines []string
	for _, source := range result.Sources {
		lines = append(lines, fmt.Sprintf("%d.%d #%d %v %v", source.Map, source.Attempt, source.Content, source.Locations, source.Sizes))
	}
	return strings.Join(lines, "; "), nil
}

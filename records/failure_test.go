package records

import (
	"context"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

var errPlanted = errors.New("planted")

func wantError(t *testing.T, err, kind error, says string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v; want %q, saying %q", err, kind, says)
	}
}

// spilling lists the ways to turn a stream into spill files and results.
var spilling = map[string]func(ctx context.Context, in Stream[string, string], opts Options, result func() error) error{
	"combine": func(ctx context.Context, in Stream[string, string], opts Options, result func() error) error {
		return ReduceByKey(textSchema(1, 0), concat).InPlace(ctx, 0, in, opts)(func(string, string) error { return result() })
	},
	"group": func(ctx context.Context, in Stream[string, string], opts Options, result func() error) error {
		return GroupByKey(textSchema(1, 0)).InPlace(ctx, 0, in, opts)(func(string, iter.Seq2[string, error]) error { return result() })
	},
}

func TestSpillFilesGoHoweverTheWorkEnds(t *testing.T) {
	// The first file that a process opens starts the runtime's poller, which stays.
	must(t, os.WriteFile(filepath.Join(t.TempDir(), "first"), nil, 0o600))
	input := streamOf(randomPairs(3, 6000, 9000))
	for name, work := range spilling {
		for _, c := range []struct {
			ending string
			want   error
		}{
			{"success", nil}, {"input fails", errPlanted}, {"consumer fails", errPlanted}, {"consumer panics", errPlanted},
			{"cancelled in the input", context.Canceled}, {"cancelled in the merge", context.Canceled},
		} {
			t.Run(name+"/"+c.ending, func(t *testing.T) {
				var metrics Metrics
				opts, nothingKept := tight(t, t.TempDir(), &metrics)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				in := func(yield func(string, string) error) error {
					must(t, input(yield))
					switch c.ending {
					case "input fails":
						return errPlanted
					case "cancelled in the input":
						cancel()
					}
					return input(yield)
				}
				descriptors := testenv.Descriptors(t)
				err := func() (err error) {
					defer func() {
						if planted, ok := recover().(error); ok {
							err = planted
						}
					}()
					return work(ctx, in, opts, func() error {
						switch c.ending {
						case "consumer fails":
							return errPlanted
						case "consumer panics":
							panic(errPlanted)
						case "cancelled in the merge":
							cancel()
						}
						return nil
					})
				}()
				if !errors.Is(err, c.want) || metrics.Spills == 0 {
					t.Errorf("got %v after %d spills; want %v", err, metrics.Spills, c.want)
				}
				if now := testenv.Descriptors(t); now != descriptors {
					t.Errorf("%d descriptors are open; %d were", now, descriptors)
				}
				nothingKept()
			})
		}
	}
}

func TestAMissingSpillDirectoryIsNamed(t *testing.T) {
	for _, work := range spilling {
		opts := Options{MaxBytes: minMaxBytes, SpillDir: filepath.Join(t.TempDir(), "absent")}
		wantError(t, work(t.Context(), streamOf(randomPairs(4, 20000, 9000)), opts, func() error { return nil }), shuffle.ErrIO, "absent")
	}
}

func TestDamageToASpillFileIsFound(t *testing.T) {
	input := randomPairs(5, 5000, 5000)
	for trial := range int64(30) {
		err := run(t.Context(), Options{MaxBytes: minMaxBytes, SpillDir: t.TempDir()}, func(task *task) error {
			s := newSorter(task)
			defer s.close()
			for _, r := range input {
				must(t, s.add([]byte(r.Key), []byte(r.Value)))
			}
			file, at := s.spills.file.file, trial // first through a page's header, then all over
			if trial >= 12 {
				at = s.spills.file.size * trial / 30
			}
			var b [1]byte
			_, err := file.ReadAt(b[:], at)
			must(t, err)
			if _, err = file.WriteAt([]byte{b[0] ^ 0x10}, at); trial%7 == 6 {
				err = file.Truncate(at)
			}
			must(t, err)
			return s.finish(func(c cursor) error { return drain(task, c, func(_, _ []byte) error { return nil }) })
		})
		wantError(t, err, shuffle.ErrIO, "is damaged")
	}
}

type failingOutput struct{ after int }

func (o *failingOutput) Append(int, []byte) error {
	if o.after--; o.after == -1 {
		return errPlanted
	}
	return nil
}

func TestAFailureStandsThoughTheStreamIgnoresIt(t *testing.T) {
	careless := func(yield func(string, string) error) error {
		for _, r := range randomPairs(6, 20000, 9000) {
			_ = yield(r.Key, r.Value)
		}
		return nil
	}
	schema := textSchema(2, LZ4)
	for _, write := range []writeFunc{schema.Write, ReduceByKey(schema, concat).Write} {
		wantError(t, write(t.Context(), &failingOutput{after: 3}, careless, Options{MaxBytes: minMaxBytes}), errPlanted, "")
	}
}

func TestMisuseIsAnError(t *testing.T) {
	ctx, good := t.Context(), textSchema(4, Uncompressed)
	one := streamOf([]pair{{"key", "value"}})
	write := func(change func(*Schema[string, string])) error {
		schema := good
		change(&schema)
		return schema.Write(ctx, blocks{}, one, Options{})
	}
	using := func(p Partitioner[string]) error { return write(func(s *Schema[string, string]) { s.Partitioner = p }) }
	inPlace := func(partition int) error {
		_, err := collect(ReduceByKey(good, concat).InPlace(ctx, partition, one, Options{}))
		return err
	}
	renamed := String()
	renamed.Name = "other"
	for says, err := range map[string]error{
		"codec for keys":   write(func(s *Schema[string, string]) { s.Keys = Codec[string]{} }),
		"codec for values": write(func(s *Schema[string, string]) { s.Values.Name = "" }),
		"compression 9":    write(func(s *Schema[string, string]) { s.Compression = 9 }),
		`codec "string": planted`: write(func(s *Schema[string, string]) {
			s.Values.Append = func([]byte, string) ([]byte, error) { return nil, errPlanted }
		}),
		"no Partitioner":         using(Partitioner[string]{}),
		"at least one partition": using(ByHash[string](0)),
		"needs a name":           using(ByFunc[string]("", 1, nil)),
		"in partition 2 of 2":    using(ByFunc("two", 2, func(string) int { return 2 })),
		"ascending":              using(ByRange(String(), []string{"b", "a"})),
		`given codec "other"`:    using(ByRange(renamed, []string{"a"})),
		"output is nil":          good.Write(ctx, nil, one, Options{}),
		"stream is nil":          good.Write(ctx, blocks{}, nil, Options{}),
		"at least 65536":         good.Write(ctx, blocks{}, one, Options{MaxBytes: 1000}),
		"Create, Add and Merge":  ReduceByKey(good, nil).Write(ctx, blocks{}, one, Options{}),
		"needs a shuffle":        inPlace((HashPartition([]byte("key"), 4) + 1) % 4),
		"not within [0, 4)":      inPlace(4),
	} {
		wantError(t, err, shuffle.ErrInvalid, says)
	}
	wantError(t, using(ByHash[string](shuffle.MaxPartitions+1)), shuffle.ErrLimit, "the limit is")
}

func TestARecordOverTheLimitIsRefused(t *testing.T) {
	huge := make([]byte, MaxRecordSize+1) // never touched, so it costs no memory
	codec := Codec[int]{Name: "huge", Append: func([]byte, int) ([]byte, error) { return huge, nil }, Decode: Int[int]().Decode}
	schema := Schema[int, int]{Keys: Int[int](), Values: codec, Partitioner: ByHash[int](1)}
	one := streamOf([]Record[int, int]{{}})
	wantError(t, schema.Write(t.Context(), blocks{}, one, Options{}), shuffle.ErrLimit, "the limit is 1073741824")
	_, err := collect(GroupByKey(schema).InPlace(t.Context(), 0, one, Options{}))
	wantError(t, err, shuffle.ErrLimit, "the limit is 1073741824")
}

func TestASecondReadIsNotAnEmptyOne(t *testing.T) {
	input := streamOf([]pair{{"a", "1"}, {"a", "2"}, {"b", "3"}, {"c", "4"}})
	groups := GroupByKey(textSchema(1, 0)).InPlace(t.Context(), 0, input, Options{})
	var seen string
	var stale []iter.Seq2[string, error]
	first := func(values iter.Seq2[string, error]) (string, error) {
		for value, err := range values {
			return value, err
		}
		return "", nil
	}
	must(t, groups(func(key string, values iter.Seq2[string, error]) error {
		for _, old := range stale {
			_, err := first(old)
			wantError(t, err, shuffle.ErrClosed, "once")
		}
		if stale, seen = append(stale, values), seen+key; key != "b" {
			value, err := first(values)
			must(t, err)
			seen += value
			_, err = first(values)
			wantError(t, err, shuffle.ErrClosed, "once")
		}
		return nil
	}))
	if seen != "a1bc4" {
		t.Errorf("saw %q", seen)
	}
	_, err := collect(groups)
	wantError(t, err, shuffle.ErrClosed, "already")
}

func TestAllEndsWithTheErrorAndStopsOnBreak(t *testing.T) {
	var stopped error
	s := Stream[int, int](func(yield func(int, int) error) error {
		if stopped = yield(1, 2); stopped != nil {
			return stopped
		}
		return errPlanted
	})
	var errs []error
	for r, err := range s.All() {
		if errs = append(errs, err); err == nil && r != (Record[int, int]{1, 2}) {
			t.Errorf("got %v", r)
		}
	}
	if len(errs) != 2 || errs[0] != nil || !errors.Is(errs[1], errPlanted) {
		t.Errorf("got errors %v", errs)
	}
	for range s.All() {
		break
	}
	if stopped == nil {
		t.Error("break did not stop the stream")
	}
}

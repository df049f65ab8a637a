package records

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var compressions = []Compression{Uncompressed, LZ4, Zstd}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// blocks is a map output in memory.
type blocks map[int][]byte

func (b blocks) Append(partition int, more []byte) error {
	b[partition] = append(b[partition], more...)
	return nil
}

// pieces reads one partition of the outputs in pieces of the given size.
func pieces(size, partition int, outputs ...blocks) source {
	return func(t *task, f format, yield rawFunc) error {
		d := newDecoder(f, yield)
		defer d.close()
		for _, output := range outputs {
			for b := output[partition]; len(b) > 0; b = b[min(size, len(b)):] {
				if err := t.ctx.Err(); err != nil {
					return err
				}
				if err := d.write(b[:min(size, len(b))]); err != nil {
					return err
				}
			}
			if err := d.endBlock(); err != nil {
				return err
			}
		}
		return nil
	}
}

func streamOf[K, V any](list []Record[K, V]) Stream[K, V] {
	return func(yield func(K, V) error) error {
		for _, r := range list {
			if err := yield(r.Key, r.Value); err != nil {
				return err
			}
		}
		return nil
	}
}

func collect[K, V any](s Stream[K, V]) (list []Record[K, V], err error) {
	err = s(func(key K, value V) error {
		list = append(list, Record[K, V]{key, value})
		return nil
	})
	return list, err
}

type pair = Record[string, string]

func textSchema(partitions int, c Compression) Schema[string, string] {
	return Schema[string, string]{Keys: String(), Values: String(), Partitioner: ByHash[string](partitions), Compression: c}
}

// concat joins values. It is not commutative, so it shows any change of order.
func concat(a, b string) string { return a + b }

// randomPairs returns records whose keys share long prefixes, end at every offset
// of a head, and hold the bytes 0 and 255. A few keys and values are large.
func randomPairs(seed uint64, n, distinct int) []pair {
	r := rand.New(rand.NewPCG(seed, 1))
	keys := make([]string, distinct)
	for i := range keys {
		key := []byte(strings.Repeat("p", []int{0, 0, 0, 5, 6, 7, 14, deepPrefix + 3}[r.IntN(8)]))
		for range r.IntN(10) {
			key = append(key, "\x00\xffabp\x07\x08"[r.IntN(7)])
		}
		if r.IntN(2000) == 0 {
			key = append(key, make([]byte, r.IntN(2*minMaxBytes))...)
		}
		keys[i] = string(key)
	}
	list := make([]pair, n)
	for i := range list {
		list[i] = pair{keys[r.IntN(distinct)], fmt.Sprint(i, ",")}
		if r.IntN(2000) == 0 {
			list[i].Value += strings.Repeat("v", r.IntN(2*minMaxBytes))
		}
	}
	return list
}

// tight returns options that force spills, and a check that nothing was kept.
func tight(t failer, dir string, metrics *Metrics) (Options, func()) {
	budget := shuffle.NewBudget(minMaxBytes)
	opts := Options{MaxBytes: minMaxBytes, Budget: budget, SpillDir: dir, OnFinish: func(m Metrics) { *metrics = m }}
	return opts, func() {
		t.Helper()
		if !budget.TryAcquire(minMaxBytes) {
			t.Fatalf("the budget was not given back")
		}
		budget.Release(minMaxBytes)
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Fatalf("spill files are left: %v, %v", left, err)
		}
	}
}

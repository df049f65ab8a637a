package loadgen

import (
	"fmt"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ownNodes(tb testing.TB, spark bool, w Workload, load Load) Config {
	config := Config{
		Mode: ReadMode, Tasks: 2, Workload: w, Load: load, Shuffle: testID, Write: true, Read: true, Writers: 1, Nodes: 2, Spark: spark, Progress: func(string) {},
	}
	config.Store.Dirs = []string{tb.TempDir()}
	return config
}

func TestARunLeavesNoDescriptor(t *testing.T) {
	testenv.Listen(t) // the first socket opens the runtime's poller
	before := testenv.Descriptors(t)
	for _, spark := range []bool{false, true} {
		report, err := Run(testenv.Context(t), ownNodes(t, spark, Workload{Maps: 3, Partitions: 5, BlockSize: 100}, Load{Concurrency: 2, Rate: 1000}))
		if testenv.Must(t, err); report.RemoteBytes != 1500 {
			t.Errorf("read %d bytes", report.RemoteBytes)
		}
	}
	if after := testenv.Descriptors(t); after != before {
		t.Errorf("%d descriptors before, and %d after", before, after)
	}
}

// BenchmarkCheck is the generator's own cost for each block, which must stay far
// below the transport's.
func BenchmarkCheck(b *testing.B) {
	for _, size := range []int64{512, 4 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			c := newContent(testID, Workload{Maps: 1, Partitions: 1, BlockSize: size})
			k, block := c.newChecker(), blockOf(c, 0, 0)
			b.SetBytes(size)
			b.ReportAllocs()
			for b.Loop() {
				k.begin(0)
				if err := k.next(0, block); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

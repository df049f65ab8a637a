package sluicetest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/sluicetest"
)

// A node loses its files, and a read finds out which maps must run again.
func Example() {
	t := new(exampleT) // a test passes its *testing.T
	defer t.end()
	ctx, id := context.Background(), sluice.ID{App: "demo"}

	cluster := sluicetest.Start(t, sluicetest.Options{Nodes: 3})
	driver := cluster.Node(sluicetest.Tracker)
	check(driver.Register(ctx, id, 9, 1))
	for m := range 9 {
		w, err := cluster.Node(m%3).Create(ctx, id.Output(m, 0), sluice.WriteOptions{})
		check(err)
		check(w.Append(0, []byte("a block")))
		_, err = w.Commit(ctx)
		check(err)
	}

	cluster.Wipe(1)
	cluster.Restart(1)

	read, err := cluster.Node(0).Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{ReportLost: true})
	check(err)
	for _, err := range read.All(ctx) {
		if errors.Is(err, shuffle.ErrLost) {
			missing, err := driver.Tracker().Missing(ctx, id)
			check(err)
			fmt.Println("run again:", missing)
		}
	}
	// Output: run again: [1 4 7]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// exampleT stands in for a *testing.T, which an example does not have.
type exampleT struct{ cleanups []func() }

func (*exampleT) Helper()                           {}
func (*exampleT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (t *exampleT) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

func (t *exampleT) end() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

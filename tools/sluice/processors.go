package main

import (
	"cmp"
	"os"
	"runtime"

	"github.com/sluice-shuffle/sluice/engine"
)

// addSpareProcessors raises GOMAXPROCS, unless the environment sets it, and returns what
// undoes that. A goroutine that waits for a disk in a system call keeps its share of
// GOMAXPROCS for up to 10 ms, and without spare ones an event loop would wait that long.
func addSpareProcessors(options *engine.Options) (undo func()) {
	const spare, mostLoops = 4, 8
	if os.Getenv("GOMAXPROCS") != "" {
		return func() {}
	}
	cores := runtime.GOMAXPROCS(0)
	options.Loops = cmp.Or(options.Loops, min(cores, mostLoops))
	runtime.GOMAXPROCS(cores + spare)
	return runtime.SetDefaultGOMAXPROCS
}

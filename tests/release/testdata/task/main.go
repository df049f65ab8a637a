// Task is a program written against the release. The tests build it against the
// release and against today's code, so it may use only what the release exports.
//
// Its arguments are steps, which it runs in order on one shuffle. It finds the
// cluster through the same environment variables as the sluice command, and exits
// with 1 at the first answer that is wrong.
package main

import (
	"context"
	"log"
	"math/rand/v2"
	"os"
	"reflect"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	maps       = 60
	partitions = 6
)

var (
	id          = sluice.ID{App: "tasks", Shuffle: 0}
	serviceAddr = os.Getenv("SLUICE_ADDR")
)

func main() {
	log.SetFlags(log.Lshortfile)
	steps := map[string]func(context.Context){
		"write": write, "read": read, "catalog": catalog, "track": track, "remove": remove, "removed": removed,
	}
	for _, name := range os.Args[1:] {
		log.SetPrefix(name + ": ")
		steps[name](context.Background())
	}
}

// startNode starts a node that never retries, so that a retry cannot hide a
// message that the other version did not understand.
func startNode(ctx context.Context, options sluice.Options) *sluice.Node {
	options.Tracker, options.Retries = os.Getenv("SLUICE_TRACKER"), -1
	if secret := os.Getenv("SLUICE_SECRET"); secret != "" {
		options.Key = must(shuffle.ParseKey(secret))
	}
	return must(sluice.Start(ctx, options))
}

// blockLength gives each partition its own kind of block.
func blockLength(m, partition int) int {
	const piece = 1 << 20
	switch partition {
	case 0: // Tiny blocks.
		return 1 + m
	case 1: // Medium blocks, of up to 90 KB.
		return 2000 + 1500*m
	case 2: // Only empty blocks.
		return 0
	case 3: // Blocks around the length of a piece, and of several, among small and empty ones.
		lengths := map[int]int{0: piece - 1, 7: piece, 8: piece + 1, 30: 3*piece + 17, maps - 1: 2 * piece}
		if length, large := lengths[m]; large {
			return length
		}
		return m % 3 * 300
	case 4: // Every other block is empty.
		return m % 2 * 4096
	}
	return 512
}

// content returns the bytes of a block, which depend only on its name.
func content(m, partition int) []byte {
	b := make([]byte, blockLength(m, partition))
	must(rand.NewChaCha8([32]byte{byte(m), byte(partition)}).Read(b))
	return b
}

func check(err error) {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
	return value
}

func expect[T any](what string, got, want T) {
	if !reflect.DeepEqual(got, want) {
		log.Fatalf("%s: got %v; want %v", what, got, want)
	}
}

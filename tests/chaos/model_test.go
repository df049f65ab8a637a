//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// The shape of every shuffle.
const (
	mapCount       = 10
	partitionCount = 12
)

// contents says what each block holds. No two are alike, not even those of two
// attempts of one map.
type contents uint64

func (c contents) random(id shuffle.BlockID) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(c), uint64(id.Shuffle)<<40|uint64(id.Attempt)<<16|uint64(id.Map)<<8|uint64(id.Partition)))
}

func (c contents) length(id shuffle.BlockID) int {
	rng := c.random(id)
	switch n := rng.IntN(100); {
	case n < 20:
		return 0
	case n < 75:
		return 1 + rng.IntN(2<<10)
	case n < 97:
		return 1 + rng.IntN(200<<10)
	case n < 98:
		return shuffle.PieceSize - 1 + rng.IntN(3)
	}
	return shuffle.PieceSize + rng.IntN(2*shuffle.PieceSize)
}

func (c contents) block(id shuffle.BlockID) []byte {
	return testenv.Bytes(c.random(id).Uint64(), c.length(id))
}

// A violation is a broken promise, where any other error is a kept one.
type violation struct{ error }

func violated(format string, args ...any) error { return violation{fmt.Errorf(format, args...)} }

func (c contents) check(id shuffle.BlockID, got []byte) error {
	if want := c.block(id); !bytes.Equal(got, want) {
		return violated("block %v: got %d bytes that are not the %d committed", id, len(got), len(want))
	}
	return nil
}

// A model is what the test knows of one shuffle.
type model struct {
	contents
	id shuffle.ID
	// A lossy shuffle has a file damaged and its losses reported, and so has maps
	// run again. Any other may never lose an output or change an attempt.
	lossy bool
	homes [2]int // the services that writers commit to
	spare int    // the one that gets copies

	mu       sync.Mutex
	launched map[shuffle.OutputID]bool
	acked    map[int]bool  // maps for which a writer's Commit has succeeded
	seen     map[int]int64 // the attempts that readers got
	damaged  map[shuffle.OutputID]bool
	removing bool
	removed  bool // the tracker has said so
}

func newModel(c contents, n int) *model {
	return &model{
		contents: c, id: shuffle.ID{App: fmt.Sprint("chaos-", n), Shuffle: n}, lossy: n%4 == 1,
		homes: [2]int{n % serviceCount, (n + 1) % serviceCount}, spare: (n + 2) % serviceCount,
		launched: map[shuffle.OutputID]bool{}, acked: map[int]bool{}, seen: map[int]int64{}, damaged: map[shuffle.OutputID]bool{},
	}
}

func (m *model) with(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// expect returns the blocks that a read of these attempts owes, in order.
func (m *model) expect(attempts map[int]int64, maps, partitions shuffle.Range) (blocks []shuffle.BlockID, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(attempts) != maps.Len() {
		return nil, violated("a read of maps %v uses attempts %v", maps, attempts)
	}
	for i := maps.Start; i < maps.End; i++ {
		output := m.id.Output(i, attempts[i])
		if !m.launched[output] {
			return nil, violated("a read uses %v, which nobody wrote", output)
		}
		if first, ok := m.seen[i]; ok && first != output.Attempt && !m.lossy {
			return nil, violated("one read got attempt %d, and another %v", first, output)
		}
		m.seen[i] = output.Attempt
		for p := partitions.Start; p < partitions.End; p++ {
			if m.length(output.Block(p)) > 0 {
				blocks = append(blocks, output.Block(p))
			}
		}
	}
	return blocks, nil
}

// passing reports whether the network or a restart explains err.
func passing(err error) bool {
	return errors.Is(err, shuffle.ErrUnavailable) || errors.Is(err, shuffle.ErrGarbled) || errors.Is(err, shuffle.ErrBusy)
}

// explains reports whether err is typed, and true to what was done to the shuffle.
func (m *model) explains(err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	block, named := errors.AsType[*shuffle.BlockError](err)
	_, missing := errors.AsType[*shuffle.MissingError](err)
	switch kind := shuffle.KindOf(err); {
	case errors.As(err, new(violation)) || errors.Is(err, context.DeadlineExceeded):
		return false
	case named && (block.Block.ID != m.id || block.Location.Addr == ""):
		return false
	case kind == shuffle.ErrRemoved:
		return m.removing
	case missing:
		return m.lossy && kind == shuffle.ErrLost
	case named && m.damaged[block.Block.OutputID] && (kind == shuffle.ErrLost || kind == shuffle.ErrCorrupt):
		return true
	}
	return passing(err)
}

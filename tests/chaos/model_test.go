//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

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
	*cluster
	id     shuffle.ID
	reused bool // an earlier run had the name
	// A lossy shuffle has a file damaged and its losses reported, and so has maps
	// run again. Any other may never lose a map.
	lossy bool
	homes [2]int // the services that writers commit to
	// uploads is set if writers upload their outputs, and commit to no service's directory.
	uploads bool
	spare   int // the one that gets copies

	mu         sync.Mutex
	launched   map[shuffle.OutputID]bool
	acked      map[shuffle.OutputID]bool // those for which a writer's Commit has succeeded
	seen       map[int]int64             // the attempts that readers got
	damaged    map[shuffle.OutputID]bool
	removing   time.Time // when the driver asked for removal, or died
	removed    bool      // the tracker has said so
	withdrawn  bool      // the first home is retired or declared lost
	moved      bool      // it is declared lost, so that standby attempts take over
	forgotten  bool      // a tracker without stored state has restarted
	superseded bool      // the name belongs to a later run
	followable bool      // reads may follow the maps
	followers  int       // how many are doing so
	incomplete bool      // its maps are running for the first time, so reads must follow them
}

func newModel(at *cluster, c contents, n int) *model {
	return &model{
		contents: c, cluster: at, id: shuffle.ID{App: fmt.Sprint("chaos-", n), Shuffle: n},
		homes: [2]int{n % serviceCount, (n + 1) % serviceCount}, spare: (n + 2) % serviceCount,
		launched: map[shuffle.OutputID]bool{}, acked: map[shuffle.OutputID]bool{}, seen: map[int]int64{}, damaged: map[shuffle.OutputID]bool{},
	}
}

// nextRun returns the model of a later run under the same name, with other bytes.
func (m *model) nextRun() *model {
	next := newModel(m.cluster, m.contents+1, m.id.Shuffle)
	next.reused = true
	return next
}

// describe says, for a failure's message, what has been done to the shuffle.
func (m *model) describe() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	text := fmt.Sprintf("%v on %s (reused %t, withdrawn %t, removed %t)", m.id, m.tracker.name, m.reused, m.withdrawn, m.removed)
	if !m.removing.IsZero() {
		text += fmt.Sprintf(", %v into its removal", time.Since(m.removing))
	}
	return text
}

// homeOf returns the service that an attempt is written to.
func (m *model) homeOf(attempt int64) *server { return m.services[m.homes[attempt%2]] }

func (m *model) hasAcked(match func(shuffle.OutputID) bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(m.acked)), match)
}

// errSuperseded ends a read whose lookup may have found the next run of its name.
var errSuperseded = errors.New("the name has passed to a later run")

// checkCurrent is called after a lookup. If it succeeds, the lookup was of this run,
// and so must be every byte of the read, however long it goes on.
func (m *model) checkCurrent() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.superseded {
		return errSuperseded
	}
	return nil
}

func (m *model) with(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// expect returns the blocks that a read of these attempts owes, in order.
func (m *model) expect(attempts map[int]int64, maps, partitions shuffle.Range) (blocks []shuffle.BlockID, err error) {
	if len(attempts) != maps.Len() {
		return nil, violated("a read of maps %v uses attempts %v", maps, attempts)
	}
	return m.expectSoFar(attempts, maps, partitions)
}

// expectSoFar is expect for a following read, which may lack some of its maps.
func (m *model) expectSoFar(attempts map[int]int64, wanted, partitions shuffle.Range) (blocks []shuffle.BlockID, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, i := range slices.Sorted(maps.Keys(attempts)) {
		if i < wanted.Start || i >= wanted.End {
			return nil, violated("a read of maps %v uses attempts %v", wanted, attempts)
		}
		output := m.id.Output(i, attempts[i])
		if !m.launched[output] {
			return nil, violated("a read uses %v, which nobody wrote", output)
		}
		if first, ok := m.seen[i]; ok && first != output.Attempt && !m.lossy && !m.moved {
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

// nameMayBeFreeLocked reports whether the shuffle was removed so long ago that a
// service deletes its files without leaving a tombstone.
func (m *model) nameMayBeFreeLocked() bool {
	return !m.removing.IsZero() && time.Since(m.removing) >= m.tombstoneTTL
}

func (m *model) beginRemoval() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.removing.IsZero() {
		m.removing = time.Now()
	}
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
		return !m.removing.IsZero()
	case kind == shuffle.ErrNotRegistered:
		return m.forgotten || m.superseded
	case kind == shuffle.ErrLost && (m.superseded || named && m.nameMayBeFreeLocked()):
		return true
	case missing:
		return (m.lossy || m.moved) && kind == shuffle.ErrLost
	case named && m.damaged[block.Block.OutputID] && (kind == shuffle.ErrLost || kind == shuffle.ErrCorrupt):
		return true
	}
	return passing(err)
}

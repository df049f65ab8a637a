package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

const piece = shuffle.PieceSize

// A memory grants up to a limit, and fails the test if it is given back too much.
type memory struct {
	t           testing.TB
	limit, held int64
}

func (m *memory) Reserve(n int64, _ bool) bool {
	if m.held+n > m.limit {
		return false
	}
	m.held += n
	return true
}

func (m *memory) Free(n int64) {
	m.held -= n
	if m.held < 0 {
		m.t.Fatalf("%d bytes too many were freed", -m.held)
	}
}

// A rig is a planner, and servers made of nothing but the lengths of blocks.
type rig struct {
	*Planner
	t       testing.TB
	memory  *memory
	lengths map[attemptKey][]int64
	now     time.Duration
	out     []*Batch // sent and not returned
	retries int
}

func newRig(t testing.TB, limit int64) *rig {
	return &rig{t: t, memory: &memory{t: t, limit: limit}, lengths: map[attemptKey][]int64{}, now: 1}
}

// source stores an attempt with blocks of these lengths at some addresses.
func (r *rig) source(mapIndex int, attempt int64, addrs string, lengths ...int64) shuffle.Source {
	s := shuffle.Source{Map: mapIndex, Attempt: attempt, Content: shuffle.ContentID(100*int64(mapIndex) + attempt + 1)}
	for addr := range strings.FieldsSeq(addrs) {
		s.Locations = append(s.Locations, shuffle.Location{Addr: addr})
	}
	for _, n := range lengths {
		s.Sizes = append(s.Sizes, shuffle.SizeOf(n))
	}
	r.lengths[attemptKey{mapIndex: mapIndex, attempt: attempt}] = lengths
	return s
}

// sources stores attempt 0 of many maps.
func (r *rig) sources(maps int, addrs string, lengths ...int64) (all []shuffle.Source) {
	for m := range maps {
		all = append(all, r.source(m, 0, addrs, lengths...))
	}
	return all
}

func (r *rig) start(config Config, sources ...shuffle.Source) {
	config.Shuffle, config.Sources, config.Memory = shuffle.ID{App: "app"}, sources, r.memory
	if len(sources) > 0 {
		config.Partitions.End = len(r.lengths[attemptKey{mapIndex: sources[0].Map, attempt: sources[0].Attempt}])
	}
	config.OnRetry = func(*Node, error, time.Duration) { r.retries++ }
	if config.BatchBytes == 0 {
		config.BatchBytes, config.BatchBlocks = 256<<10, 1024
	}
	if config.Retry == (RetryPolicy{}) {
		config.Retry = RetryPolicy{Retries: 2, Wait: 5 * time.Second, Redials: 1, BusyTimeout: time.Second}
	}
	var err error
	r.Planner, err = New(config)
	if err != nil {
		r.t.Fatal(err)
	}
}

// follow starts a read that gets its sources from add.
func (r *rig) follow(config Config, maps, partitions int) {
	config.Follow.End, config.Partitions.End = maps, partitions
	r.start(config)
}

func (r *rig) add(sources ...shuffle.Source) { r.Add(sources, r.now) }

// schedule returns what is sent, as "ADDR:MAP,MAP" for each batch.
func (r *rig) schedule() string {
	batches, _ := r.Schedule(r.now, true)
	r.out = append(r.out, batches...)
	var words []string
	for _, b := range batches {
		var maps []string
		for _, s := range b.Spans {
			maps = append(maps, fmt.Sprint(s.Map))
		}
		words = append(words, b.Node.Addr+":"+strings.Join(maps, ","))
	}
	return strings.Join(words, " ")
}

func (r *rig) wantSent(want string) {
	r.t.Helper()
	if got := r.schedule(); got != want {
		r.t.Fatalf("at %v it sent %q; want %q", r.now, got, want)
	}
}

// mark is the first byte of a piece, which tells it from its neighbours.
func mark(mapIndex int, attempt int64, partition, pieceIndex int) byte {
	return byte(1 + mapIndex*31 + int(attempt)*17 + partition*7 + pieceIndex*3)
}

// serve answers span i as a server would.
func (r *rig) serve(b *Batch, i int) {
	s := b.Spans[i]
	d := wire.Data{Span: i, Content: shuffle.ContentID(100*int64(s.Map) + s.Attempt + 1)}
	for _, length := range r.lengths[attemptKey{mapIndex: s.Map, attempt: s.Attempt}][s.Partition : s.Partition+s.Count] {
		block := wire.Block{Length: length}
		if d.Payload+block.PieceLen(s.Piece) > s.Cap || length > piece && len(d.Blocks) > 0 {
			d.Next = length
			break
		}
		d.Blocks = append(d.Blocks, block)
		d.Payload += block.PieceLen(s.Piece)
		if length > piece {
			break
		}
	}
	if err := b.Accept(&d); err != nil {
		r.t.Fatal(err)
	}
	room := b.PayloadBuffer(d.Payload)
	for n, block := range d.Blocks {
		if size := block.PieceLen(s.Piece); size > 0 {
			room[0] = mark(s.Map, s.Attempt, s.Partition+n, s.Piece)
			room = room[size:]
		}
	}
}

func (r *rig) serveAll(b *Batch) {
	for i := range b.Spans {
		r.serve(b, i)
	}
}

func failing(err error) func(*Batch) { return func(b *Batch) { b.FailRest(err) } }

func refused(b *Batch) { b.Broken = shuffle.ErrUnavailable }

// returnAll hands back every batch that is out, after answer has had it.
func (r *rig) returnAll(answer func(*Batch)) {
	for _, b := range r.out {
		answer(b)
		r.Return(b, r.now)
	}
	r.out = nil
}

// ready returns "MAP.ATTEMPT" for each block that can be had now.
func (r *rig) ready() string {
	var words []string
	var p Piece
	for r.LeaveBlock(); r.NextBlock(&p); r.LeaveBlock() {
		words = append(words, fmt.Sprintf("%d.%d", p.Source.Map, p.Source.Attempt))
	}
	return strings.Join(words, " ")
}

func (r *rig) wantReady(want string) {
	r.t.Helper()
	if got := r.ready(); got != want {
		r.t.Fatalf("the consumer got %q; want %q", got, want)
	}
}

func (r *rig) wantFailure(kind shuffle.Kind, maps ...int) {
	r.t.Helper()
	failure, ok := r.Err().(*shuffle.BlockError) //nolint:errorlint // it is never wrapped
	if !ok || shuffle.KindOf(failure) != kind || !slices.Equal(failure.Maps(), maps) {
		r.t.Fatalf("got %v; want %q for maps %v", r.Err(), kind, maps)
	}
}

// relocate answers the lookup that must be due.
func (r *rig) relocate(found ...shuffle.Source) {
	r.t.Helper()
	if r.TakeLocate() == nil {
		r.t.Fatal("no lookup is due")
	}
	r.Relocate(found, nil, r.now)
}

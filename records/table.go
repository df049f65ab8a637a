package records

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"
	"reflect"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// A table keeps one combiner for each encoded key. When memory runs out it calls
// overflow, which must take its contents elsewhere, and starts again.
//
// Keys lie in an arena, each with the number of its combiner as its value.
// Combiners stay Go values, so that adding to a large one costs no encoding.
type table[V, C any] struct {
	mem      *memory
	create   func(V) C
	fold     func(C, V) C
	overflow func() error

	// slots is open-addressed, with linear probing. A slot is 0, or 32 bits of a
	// key's hash above its ref plus 1. The hash's top bits say where it belongs, so
	// growing never touches a key.
	slots     *bufpool.Buffer
	slotShift uint
	seed      maphash.Seed
	hashMask  uint32 // all ones, but in tests of collisions

	arena     arena
	pages     [][]C
	pageShift uint
	pageCost  int64
	entryCost int64 // set aside for each key, to sort it

	growth *growth[V, C] // nil if combiners have a fixed size
	held   int64         // all that is counted in mem but the slots
}

const (
	slotSize = 8
	minSlots = 256
)

func newTable[V, C any](mem *memory, create func(V) C, fold func(C, V) C, size func(C) int) *table[V, C] {
	t := &table[V, C]{
		mem: mem, create: create, fold: fold, growth: newGrowth[V](size),
		seed: maphash.MakeSeed(), hashMask: math.MaxUint32, arena: newArena(mem.unit()),
	}
	each := int(reflect.TypeFor[C]().Size())
	if t.growth != nil {
		each += estimateSize
	}
	t.pageShift = uint(bits.Len(uint(max(mem.unit()/4/max(each, 1), 1))) - 1)
	t.pageCost = int64(each) << t.pageShift
	mem.force(minSlots * slotSize)
	t.setSlots(minSlots)
	return t
}

func (t *table[V, C]) setSlots(n int) {
	t.slots, t.slotShift = bufpool.Get(n*slotSize), uint(32-bits.TrailingZeros(uint(n)))
	clear(t.slots.B)
}

func (t *table[V, C]) add(key []byte, value V) error {
	hash := uint32(maphash.Bytes(t.seed, key)) & t.hashMask
	slots := t.slots.B
	for at := int(hash>>(t.slotShift&31)) * slotSize; ; at = (at + slotSize) & (len(slots) - 1) {
		slot := binary.LittleEndian.Uint64(slots[at:])
		if slot == 0 {
			return t.insert(key, value, hash)
		}
		if uint32(slot>>32) != hash {
			continue
		}
		if stored, number := t.arena.at(ref(slot - 1)); bytes.Equal(stored, key) {
			c := t.combiner(number)
			*c = t.fold(*c, value)
			if t.growth == nil {
				return nil
			}
			return t.resize(t.growth.added(int(binary.LittleEndian.Uint32(number)), c, value))
		}
	}
}

// combiner returns the combiner that a value in the arena stands for.
func (t *table[V, C]) combiner(number []byte) *C {
	n, shift := binary.LittleEndian.Uint32(number), t.pageShift&31
	return &t.pages[n>>shift][n&(1<<shift-1)]
}

func (t *table[V, C]) insert(key []byte, value V, hash uint32) error {
	var number [4]byte
	if err := checkRecordSize(key, number[:]); err != nil {
		return err
	}
	size := recordSize(key, number[:])
	chunk, cost := t.cost(size)
	if !t.roomForSlot() || !t.mem.take(cost) {
		if err := t.empty(); err != nil {
			return err
		}
		chunk, cost = t.cost(size)
		t.mem.force(cost)
	}
	t.held += cost
	if t.arena.count>>t.pageShift == len(t.pages) {
		t.pages = append(t.pages, make([]C, 1<<t.pageShift))
	}
	binary.LittleEndian.PutUint32(number[:], uint32(t.arena.count))
	t.place(uint64(hash)<<32 | uint64(t.arena.add(key, number[:], chunk)+1))
	c := t.combiner(number[:])
	*c = t.create(value)
	if t.growth == nil {
		return nil
	}
	return t.resize(t.growth.created(c))
}

// cost returns what one more key allocates in the arena, and in all.
func (t *table[V, C]) cost(size int) (chunk int, total int64) {
	chunk = t.arena.cost(size)
	total = int64(chunk) + t.entryCost
	if t.arena.count>>t.pageShift == len(t.pages) {
		total += t.pageCost
	}
	return chunk, total
}

func (t *table[V, C]) place(slot uint64) {
	slots := t.slots.B
	at := int(uint32(slot>>32)>>(t.slotShift&31)) * slotSize
	for binary.LittleEndian.Uint64(slots[at:]) != 0 {
		at = (at + slotSize) & (len(slots) - 1)
	}
	binary.LittleEndian.PutUint64(slots[at:], slot)
}

// roomForSlot doubles the slots once half are taken. Without the memory for that
// it lets them fill to three quarters.
func (t *table[V, C]) roomForSlot() bool {
	n := len(t.slots.B) / slotSize
	return t.arena.count < n/2 || t.grow() || t.arena.count < n/4*3
}

func (t *table[V, C]) grow() bool {
	old := t.slots
	if !t.mem.take(2 * int64(len(old.B))) {
		return false
	}
	t.setSlots(2 * len(old.B) / slotSize)
	for b := old.B; len(b) >= slotSize; b = b[slotSize:] {
		if slot := binary.LittleEndian.Uint64(b); slot != 0 {
			t.place(slot)
		}
	}
	t.mem.give(int64(len(old.B)))
	bufpool.Put(old)
	return true
}

// resize counts a change in the size of a combiner.
func (t *table[V, C]) resize(by int64) error {
	t.held += by
	if by <= 0 {
		t.mem.give(-by)
	} else if !t.mem.force(by) {
		return t.empty()
	}
	return nil
}

// empty hands the contents to overflow and forgets them.
func (t *table[V, C]) empty() error {
	if t.arena.count == 0 {
		return nil
	}
	if err := t.overflow(); err != nil {
		return err
	}
	t.arena.reset()
	clear(t.slots.B)
	t.pages = nil
	if t.growth != nil {
		t.growth.estimates = nil
	}
	t.mem.give(t.held)
	t.held = 0
	return nil
}

// each visits the keys in the order they first came, or sorted.
func (t *table[V, C]) each(task *task, sorted bool, visit func(key []byte, c C) error) error {
	if sorted {
		return drain(task, newArenaCursor(&t.arena), func(key, number []byte) error { return visit(key, *t.combiner(number)) })
	}
	return t.arena.each(func(_ ref, key, number []byte) error {
		if err := task.step(len(key)); err != nil {
			return err
		}
		return visit(key, *t.combiner(number))
	})
}

// close frees the table. It may be called twice.
func (t *table[V, C]) close() {
	if t.slots != nil {
		t.mem.give(t.held + int64(len(t.slots.B)))
		t.arena.reset()
		bufpool.Put(t.slots)
		t.slots, t.pages, t.growth = nil, nil, nil
	}
}

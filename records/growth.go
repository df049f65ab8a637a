package records

import "reflect"

// growth follows the memory behind combiners that hold slices, strings, maps or
// pointers.
//
// Measuring a combiner takes time in proportion to its size, so it is not done
// for each value. In between, a combiner is taken to grow by the size of what is
// added to it, and it is measured again when that comes to a quarter more.
type growth[V, C any] struct {
	size      func(C) int // the caller's measure, or nil
	estimates []estimate  // by the combiner's number
	value     *V          // a place on the heap for reflection to look at
	valueSize int64
	flatValue bool
	walker    walker
}

type estimate struct{ measured, added int64 }

const estimateSize = 2 * 16 // an estimate, and the slack of the slice that holds it

// newGrowth returns nil if there is nothing to follow.
func newGrowth[V, C any](size func(C) int) *growth[V, C] {
	if size == nil && isFlat(reflect.TypeFor[C]()) {
		return nil
	}
	value := reflect.TypeFor[V]()
	return &growth[V, C]{size: size, value: new(V), valueSize: int64(value.Size()) + 8, flatValue: isFlat(value)}
}

func (g *growth[V, C]) measure(c *C) int64 {
	if g.size != nil {
		return max(int64(g.size(*c)), 0)
	}
	return g.walker.measure(reflect.ValueOf(c).Elem())
}

// created returns the size of the next combiner.
func (g *growth[V, C]) created(c *C) int64 {
	size := g.measure(c)
	g.estimates = append(g.estimates, estimate{measured: size})
	return size
}

// added returns by how much a combiner's size changed when it took a value.
func (g *growth[V, C]) added(number int, c *C, value V) int64 {
	e := &g.estimates[number]
	before := e.measured + e.added
	if g.size == nil {
		if e.added += g.valueSize; !g.flatValue {
			*g.value = value
			e.added += g.walker.measure(reflect.ValueOf(g.value).Elem())
		}
	}
	if g.size != nil || e.added > e.measured/4 {
		*e = estimate{measured: g.measure(c)}
	}
	return e.measured + e.added - before
}

// isFlat reports whether values of a type refer to no other memory.
func isFlat(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Slice, reflect.Map, reflect.Pointer, reflect.Interface:
		return false
	case reflect.Array:
		return isFlat(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if !isFlat(t.Field(i).Type) {
				return false
			}
		}
	}
	return true
}

// A walker adds up the memory that a value refers to.
type walker struct {
	seen    map[visit]struct{} // so that cycles end
	pending []reflect.Value    // in place of recursion, which a long list would overflow
	flat    map[reflect.Type]bool
}

type visit struct {
	address uintptr
	kind    reflect.Kind
}

func (w *walker) measure(v reflect.Value) int64 {
	total := w.step(v)
	for len(w.pending) > 0 {
		last := len(w.pending) - 1
		v, w.pending[last] = w.pending[last], reflect.Value{}
		w.pending = w.pending[:last]
		total += w.step(v)
	}
	if len(w.seen) > 8 {
		w.seen = nil
	}
	clear(w.seen)
	return total
}

// step returns the memory that v refers to directly, and queues what lies there.
func (w *walker) step(v reflect.Value) (size int64) {
	switch v.Kind() {
	case reflect.String:
		return allocated(int64(v.Len()))
	case reflect.Struct:
		for i := range v.NumField() {
			size += w.step(v.Field(i))
		}
	case reflect.Array:
		if !w.isFlat(v.Type()) {
			for i := range v.Len() {
				size += w.step(v.Index(i))
			}
		}
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() && (v.Kind() == reflect.Interface || w.first(v)) {
			size = allocated(int64(v.Elem().Type().Size())) + w.queue(v.Elem())
		}
	case reflect.Slice:
		element := v.Type().Elem()
		if size = allocated(int64(v.Cap()) * int64(element.Size())); !w.isFlat(element) && v.Len() > 0 && w.first(v) {
			for i := range v.Len() {
				size += w.queue(v.Index(i))
			}
		}
	case reflect.Map:
		if v.IsNil() || !w.first(v) {
			return 0
		}
		// A map has at least 8 slots, and just after growing 16 for each 7 entries.
		key, element := v.Type().Key(), v.Type().Elem()
		slot := allocated(int64(key.Size()+element.Size())) + 1
		if size = 48 + max(8, int64(v.Len())*16/7)*slot; !w.isFlat(key) || !w.isFlat(element) {
			for entry := v.MapRange(); entry.Next(); {
				size += w.queue(entry.Key()) + w.queue(entry.Value())
			}
		}
	}
	return size
}

// queue leaves v for later, unless it is quickly measured.
func (w *walker) queue(v reflect.Value) int64 {
	if v.Kind() == reflect.String {
		return w.step(v)
	}
	if !w.isFlat(v.Type()) {
		w.pending = append(w.pending, v)
	}
	return 0
}

func (w *walker) first(v reflect.Value) bool {
	at := visit{v.Pointer(), v.Kind()}
	if _, ok := w.seen[at]; ok {
		return false
	}
	if w.seen == nil {
		w.seen = map[visit]struct{}{}
	}
	w.seen[at] = struct{}{}
	return true
}

func (w *walker) isFlat(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return isFlat(t)
	}
	flat, ok := w.flat[t]
	if !ok {
		if w.flat == nil {
			w.flat = map[reflect.Type]bool{}
		}
		flat = isFlat(t)
		w.flat[t] = flat
	}
	return flat
}

// allocated rounds a size up roughly as the allocator does.
func allocated(n int64) int64 { return (n + 7) &^ 7 }

package shuffle

import "fmt"

// A Range is the partitions, or maps, from Start up to but not including End.
type Range struct{ Start, End int }

// Partition returns the range that holds partition p alone.
func Partition(p int) Range { return Range{Start: p, End: p + 1} }

// Len returns how many members the range has.
func (r Range) Len() int { return r.End - r.Start }

func (r Range) String() string { return fmt.Sprintf("[%d, %d)", r.Start, r.End) }

// Validate reports whether the range has a member and lies within [0, count).
func (r Range) Validate(count int) error {
	if r.Start < 0 || r.End <= r.Start || r.End > count {
		return ErrInvalid.Errorf("range %v is empty or not within [0, %d)", r, count)
	}
	return nil
}

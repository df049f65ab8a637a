package shuffle

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An ID names a shuffle. Its text form is APP/SHUFFLE.
type ID struct {
	App     string
	Shuffle int
}

// An OutputID names what one attempt of one map wrote. Its text form is
// APP/SHUFFLE/MAP.ATTEMPT.
type OutputID struct {
	ID
	Map     int
	Attempt int64
}

// A BlockID names one partition of an output. Its text form is
// APP/SHUFFLE/MAP.ATTEMPT/PARTITION.
type BlockID struct {
	OutputID
	Partition int
}

// Output names an attempt of one of the shuffle's maps.
func (id ID) Output(mapIndex int, attempt int64) OutputID {
	return OutputID{ID: id, Map: mapIndex, Attempt: attempt}
}

// Block names one of the output's partitions.
func (id OutputID) Block(partition int) BlockID {
	return BlockID{OutputID: id, Partition: partition}
}

func (id ID) String() string       { return id.App + "/" + strconv.Itoa(id.Shuffle) }
func (id OutputID) String() string { return fmt.Sprintf("%s/%d.%d", id.ID, id.Map, id.Attempt) }
func (id BlockID) String() string  { return fmt.Sprintf("%s/%d", id.OutputID, id.Partition) }

// Compare orders outputs by app, shuffle, map and attempt.
func (id OutputID) Compare(other OutputID) int {
	return cmp.Or(strings.Compare(id.App, other.App), cmp.Compare(id.Shuffle, other.Shuffle),
		cmp.Compare(id.Map, other.Map), cmp.Compare(id.Attempt, other.Attempt))
}

// ValidateApp reports whether name can name an app: 1 to [MaxAppLen] bytes of
// UTF-8 with no control character, slash, backslash or "..", and not ".".
func ValidateApp(name string) error {
	switch {
	case name == "":
		return ErrInvalid.Errorf("the app name is empty")
	case len(name) > MaxAppLen:
		return ErrLimit.Errorf("the app name has %d bytes; the limit is %d", len(name), MaxAppLen)
	case name == "." || strings.Contains(name, "..") || strings.ContainsAny(name, `/\`) || !isText(name):
		return ErrInvalid.Errorf(`app name %q must be text without "..", slashes or control characters`, name)
	}
	return nil
}

func isText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// Validate reports whether the app name is valid and the number not negative.
func (id ID) Validate() error {
	if id.Shuffle < 0 {
		return ErrInvalid.Errorf("shuffle number %d is negative", id.Shuffle)
	}
	return ValidateApp(id.App)
}

// Validate reports whether every part of the id is within its limits.
func (id OutputID) Validate() error {
	if err := id.ID.Validate(); err != nil {
		return err
	}
	return validateMap(id.Map, id.Attempt)
}

// Validate reports whether every part of the id is within its limits.
func (id BlockID) Validate() error {
	if err := id.OutputID.Validate(); err != nil {
		return err
	}
	return Partition(id.Partition).Validate(MaxPartitions)
}

func validateMap(mapIndex int, attempt int64) error {
	switch {
	case mapIndex < 0 || attempt < 0:
		return ErrInvalid.Errorf("map %d, attempt %d: neither may be negative", mapIndex, attempt)
	case mapIndex >= MaxMaps:
		return ErrLimit.Errorf("map %d is past the limit of %d maps", mapIndex, MaxMaps)
	}
	return nil
}

// ParseID reads the text form of an [ID].
func ParseID(text string) (ID, error) {
	id, err := parse(text, depthShuffle, "APP/SHUFFLE")
	return id.ID, err
}

// ParseOutputID reads the text form of an [OutputID]. Without ".ATTEMPT" it
// names attempt 0.
func ParseOutputID(text string) (OutputID, error) {
	id, err := parse(text, depthOutput, "APP/SHUFFLE/MAP.ATTEMPT")
	return id.OutputID, err
}

// ParseBlockID reads the text form of a [BlockID].
func ParseBlockID(text string) (BlockID, error) {
	return parse(text, depthBlock, "APP/SHUFFLE/MAP.ATTEMPT/PARTITION")
}

// How many slash-separated parts each kind of name has.
const (
	depthApp = iota + 1
	depthShuffle
	depthOutput
	depthBlock
)

func parse(text string, depth int, form string) (BlockID, error) {
	parts := strings.SplitN(text, "/", depthBlock+1)
	ok := len(parts) == depth
	number := func(s string, bits int) int64 {
		n, err := strconv.ParseUint(s, 10, bits-1)
		ok = ok && err == nil
		return int64(n)
	}
	var id BlockID
	id.App = parts[0]
	if ok && depth >= depthShuffle {
		id.Shuffle = int(number(parts[1], strconv.IntSize))
	}
	if ok && depth >= depthOutput {
		mapIndex, attempt, hasAttempt := strings.Cut(parts[2], ".")
		id.Map = int(number(mapIndex, strconv.IntSize))
		if hasAttempt {
			id.Attempt = number(attempt, 64)
		}
	}
	if ok && depth == depthBlock {
		id.Partition = int(number(parts[3], strconv.IntSize))
	}
	if !ok {
		return BlockID{}, ErrInvalid.Errorf("%.200q is not of the form %s", text, form)
	}
	if err := id.Validate(); err != nil {
		return BlockID{}, err
	}
	return id, nil
}

package shuffle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// A Kind is a class of failure; match it with [errors.Is]. Its number is its
// code on the wire. Cancellation is no Kind: it matches the context's error.
type Kind uint8

// The kinds of failure. None of them ever looks like an empty partition.
const (
	ErrInternal      Kind = 1  // a fault of no other kind
	ErrLost          Kind = 2  // the output is gone or out of reach: run its map again
	ErrCorrupt       Kind = 3  // stored bytes fail their checks
	ErrGarbled       Kind = 4  // bytes were damaged in the network; also matches ErrCorrupt
	ErrRemoved       Kind = 5  // the shuffle or app was removed on purpose
	ErrNotRegistered Kind = 6  // the tracker has not heard of the shuffle or output yet
	ErrUnauthorized  Kind = 7  // the key is missing, wrong, or for another app
	ErrLimit         Kind = 8  // a size, count or queue is past its limit
	ErrExists        Kind = 9  // the name is taken
	ErrInvalid       Kind = 10 // an argument or message makes no sense
	ErrBusy          Kind = 11 // the server cannot answer now: try again
	ErrUnavailable   Kind = 12 // the connection failed
	ErrUnsupported   Kind = 13 // the peer does not offer what was asked
	ErrClosed        Kind = 14 // the value was used after Close
	ErrNoSpace       Kind = 15 // the disk is full, or at its free-space floor
	ErrIO            Kind = 16 // a disk operation failed
)

var kinds = [...]struct{ name, text string }{
	ErrInternal:      {"internal", "internal error"},
	ErrLost:          {"lost", "map output lost"},
	ErrCorrupt:       {"corrupt", "corrupt on disk"},
	ErrGarbled:       {"garbled", "corrupted in the network"},
	ErrRemoved:       {"removed", "removed"},
	ErrNotRegistered: {"not_registered", "not registered"},
	ErrUnauthorized:  {"unauthorized", "not authorized"},
	ErrLimit:         {"limit", "over a limit"},
	ErrExists:        {"exists", "already exists"},
	ErrInvalid:       {"invalid", "invalid"},
	ErrBusy:          {"busy", "busy"},
	ErrUnavailable:   {"unavailable", "unavailable"},
	ErrUnsupported:   {"unsupported", "unsupported"},
	ErrClosed:        {"closed", "closed"},
	ErrNoSpace:       {"no_space", "no disk space"},
	ErrIO:            {"io", "disk failure"},
}

func (k Kind) known() bool { return k > 0 && int(k) < len(kinds) }

func (k Kind) Error() string {
	if !k.known() {
		return "error " + strconv.Itoa(int(k))
	}
	return kinds[k].text
}

// Name returns one lower-case word for the kind, fit for a metric label.
func (k Kind) Name() string {
	if !k.known() {
		k = ErrInternal
	}
	return kinds[k].name
}

// Is makes [ErrGarbled] match [ErrCorrupt], and a kind from a later release
// match [ErrInternal].
func (k Kind) Is(target error) bool {
	return k == ErrGarbled && target == ErrCorrupt || !k.known() && target == ErrInternal
}

// Errorf returns an error of this kind. It formats like [fmt.Errorf].
func (k Kind) Errorf(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{k}, args...)...)
}

// KindOf returns the outermost Kind in err. It returns 0 for nil and for
// cancellation, and [ErrInternal] for any other error that has no Kind.
func KindOf(err error) Kind {
	if kind, ok := errors.AsType[Kind](err); ok {
		return kind
	}
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return 0
	}
	return ErrInternal
}

// A BlockError names the block that could not be read, and where it was sought.
//
// It can be sent to another process with encoding/json or encoding/gob. There Err
// has the same text, and matches the same kinds and errors of package context; its
// other types, such as those of package os, stay behind.
type BlockError struct {
	Block    BlockID
	Location Location
	Content  ContentID // of the output that was sought; zero if unknown
	Err      error     // holds the Kind
}

func (e *BlockError) Error() string {
	text := fmt.Sprintf("shuffle %v, map %d (attempt %d), partition %d at %v: %v",
		e.Block.ID, e.Block.Map, e.Block.Attempt, e.Block.Partition, e.Location, e.Err)
	if maps := e.Maps(); len(maps) > 1 {
		text += fmt.Sprintf(" (%d maps are lost there)", len(maps))
	}
	return text
}

func (e *BlockError) Unwrap() error { return e.Err }

// Maps returns the block's map and, if the error ended a read, every other map of
// that read that has no copy left but at the same address. They are ascending.
func (e *BlockError) Maps() []int {
	if lost, ok := errors.AsType[*lostMaps](e.Err); ok {
		return slices.Clone(lost.maps)
	}
	return []int{e.Block.Map}
}

// WithMaps returns a copy of e whose Maps are these.
func (e *BlockError) WithMaps(maps []int) *BlockError {
	wider := *e
	if len(maps) > 1 {
		wider.Err = &lostMaps{e.Err, slices.Sorted(slices.Values(maps))}
	}
	return &wider
}

// lostMaps is the cause of a BlockError that stands for several maps.
type lostMaps struct {
	error
	maps []int
}

func (e *lostMaps) Unwrap() error { return e.error }

// A MissingError lists the maps for which the tracker has no output. It matches
// [ErrLost] if any of them once had one, and [ErrNotRegistered] otherwise.
type MissingError struct {
	Shuffle ID
	Maps    []int // ascending
	Lost    bool
}

func (e *MissingError) Error() string {
	const shown = 10
	if n := len(e.Maps); n > shown {
		return fmt.Sprintf("%v: shuffle %v has no output for maps %v and %d more", e.Unwrap(), e.Shuffle, e.Maps[:shown], n-shown)
	}
	return fmt.Sprintf("%v: shuffle %v has no output for maps %v", e.Unwrap(), e.Shuffle, e.Maps)
}

func (e *MissingError) Unwrap() error {
	if e.Lost {
		return ErrLost
	}
	return ErrNotRegistered
}

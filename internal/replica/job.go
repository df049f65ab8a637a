package replica

import (
	"net"
	"os"
	"strings"
	"unicode"

	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Job is an output that needs copies. It keeps its progress, so a call that is
// repeated sends only what is still missing.
type Job struct {
	ID    shuffle.OutputID
	Epoch uint64 // the tracker's, when the map began
	File  *os.File
	Index *shuffle.Index
	// Among are the addresses to choose from. With none, the tracker chooses.
	Among []string
	// Holders are the addresses whose copies were registered before.
	Holders []string
	// Stored are the places that have the output, and are to be registered.
	Stored []shuffle.Location

	Uploads    int  // that have succeeded
	Registered bool // the tracker has kept a copy
	InDoubt    bool // a registration has failed in a way that leaves open whether it was kept
}

// Status describes the output, at the first place that has it.
func (j *Job) Status() shuffle.MapStatus {
	return shuffle.MapStatus{Map: j.ID.Map, Attempt: j.ID.Attempt, Location: j.Stored[0], Content: j.Index.Content, Sizes: j.Index.Sizes(), Epoch: j.Epoch}
}

// Lengths returns the size of each block.
func (j *Job) Lengths() []int64 {
	lengths := make([]int64, len(j.Index.Blocks))
	for p, block := range j.Index.Blocks {
		lengths[p] = block.Length
	}
	return lengths
}

// Bytes returns the size of the output.
func (j *Job) Bytes() (total int64) {
	for _, block := range j.Index.Blocks {
		total += block.Length
	}
	return total
}

// CheckTarget refuses an address that readers could not be sent to.
func CheckTarget(addr string) error {
	if _, _, err := net.SplitHostPort(addr); err != nil || strings.ContainsFunc(addr, unicode.IsSpace) {
		return shuffle.ErrInvalid.Errorf("%q is not of the form HOST:PORT", addr)
	}
	if err := ServiceAt(addr).Validate(); err != nil {
		return err
	}
	return member.CheckAdvertised(addr)
}

// ServiceAt returns the location of the outputs that a service at addr holds.
func ServiceAt(addr string) shuffle.Location {
	return shuffle.Location{Executor: addr, Addr: addr, Service: true}
}

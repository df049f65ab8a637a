package shuffle

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// A ContentID tells one commit's bytes from any other's, even under the same
// name. Copies of an output share it. Zero means unknown.
//
// A store numbers its commits upwards from a random start, so the ids from one
// executor lie close together and travel as small deltas.
type ContentID uint64

func (c ContentID) String() string { return fmt.Sprintf("%016x", uint64(c)) }

// A Location says who wrote an output and where to fetch it.
type Location struct {
	Executor string
	Addr     string // host:port
	// Service is set when Addr is a service that outlives the executor, so that
	// losing the executor does not lose the output.
	Service bool
}

func (l Location) String() string {
	if l.Executor == "" || l.Executor == l.Addr {
		return l.Addr
	}
	return l.Executor + "@" + l.Addr
}

// Validate reports whether the location has an address, and both its names are
// text of at most [MaxNameLen] bytes.
func (l Location) Validate() error {
	switch {
	case len(l.Executor) > MaxNameLen || len(l.Addr) > MaxNameLen:
		return ErrLimit.Errorf("an executor id or address is longer than %d bytes", MaxNameLen)
	case l.Addr == "":
		return ErrInvalid.Errorf("the location has no address")
	case !isText(l.Executor) || !isText(l.Addr):
		return ErrInvalid.Errorf("executor id %q or address %q is not printable text", l.Executor, l.Addr)
	}
	return nil
}

// A MapStatus is what a finished map tells the tracker. It is serializable, so
// an engine can carry it to its driver and register it there.
type MapStatus struct {
	Map      int
	Attempt  int64
	Location Location
	Content  ContentID
	Sizes    []Size // one for each partition
	// Epoch is the tracker's epoch when the map began, which ties the output to one
	// registration of the shuffle. A tracker refuses it under any other, or if the
	// executor was since declared lost. Zero means now, and is never refused.
	Epoch uint64
}

// Source returns the status as a place to read the given partitions from, for
// engines with a tracker of their own. The partitions must lie within Sizes.
func (s MapStatus) Source(partitions Range) (Source, error) {
	if err := partitions.Validate(len(s.Sizes)); err != nil {
		return Source{}, err
	}
	return Source{
		Map: s.Map, Attempt: s.Attempt, Content: s.Content,
		Locations: []Location{s.Location}, Sizes: s.Sizes[partitions.Start:partitions.End],
	}, nil
}

// A Source is one map's share of a read: which output, and where it lives.
type Source struct {
	Map       int
	Attempt   int64
	Content   ContentID  // zero accepts whatever is stored under the name
	Locations []Location // copies of the same bytes, preferred first
	// Sizes has one entry for each partition of the read, or is nil if they are
	// unknown. Blocks of Size 0 are not asked for; other sizes are only hints.
	Sizes []Size
	// Coarse is set when Sizes comes from a summary. Size 0 still means empty,
	// but a block with another Size may be empty too.
	Coarse bool
}

// Validate reports whether the status is within the limits.
func (s MapStatus) Validate() error {
	switch {
	case len(s.Sizes) == 0:
		return ErrInvalid.Errorf("the status of map %d has no partitions", s.Map)
	case len(s.Sizes) > MaxPartitions:
		return ErrLimit.Errorf("the status of map %d has %d partitions; the limit is %d", s.Map, len(s.Sizes), MaxPartitions)
	}
	if err := validateMap(s.Map, s.Attempt); err != nil {
		return err
	}
	return s.Location.Validate()
}

// The binary form of a MapStatus, big-endian:
//
//	version (1) | service (1) | map (4) | attempt (8) | content (8) | epoch (8) |
//	executor length (1) | address length (1) | executor | address | sizes | CRC32C (4)
const (
	statusVersion = 1
	statusFixed   = 32
)

// MarshalBinary returns the status in a versioned, checksummed form.
func (s MapStatus) MarshalBinary() ([]byte, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	b := make([]byte, 2, statusFixed+len(s.Location.Executor)+len(s.Location.Addr)+len(s.Sizes)+crc32.Size)
	b[0] = statusVersion
	if s.Location.Service {
		b[1] = 1
	}
	b = binary.BigEndian.AppendUint32(b, uint32(s.Map))
	b = binary.BigEndian.AppendUint64(b, uint64(s.Attempt))
	b = binary.BigEndian.AppendUint64(b, uint64(s.Content))
	b = binary.BigEndian.AppendUint64(b, s.Epoch)
	b = append(b, byte(len(s.Location.Executor)), byte(len(s.Location.Addr)))
	b = append(append(b, s.Location.Executor...), s.Location.Addr...)
	for _, size := range s.Sizes {
		b = append(b, byte(size))
	}
	return binary.BigEndian.AppendUint32(b, Checksum(b)), nil
}

// UnmarshalBinary reads what MarshalBinary wrote. It keeps no reference to b.
func (s *MapStatus) UnmarshalBinary(b []byte) error {
	end := len(b) - crc32.Size
	if end < statusFixed || Checksum(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return ErrCorrupt.Errorf("the map status is cut short or fails its checksum")
	}
	if b[0] != statusVersion {
		return ErrUnsupported.Errorf("map status version %d; this release reads version %d", b[0], statusVersion)
	}
	addr := statusFixed + int(b[30])
	sizes := addr + int(b[31])
	if sizes > end || b[1] > 1 {
		return ErrCorrupt.Errorf("the map status has a malformed location")
	}
	status := MapStatus{
		Map:      int(binary.BigEndian.Uint32(b[2:])),
		Attempt:  int64(binary.BigEndian.Uint64(b[6:])),
		Content:  ContentID(binary.BigEndian.Uint64(b[14:])),
		Epoch:    binary.BigEndian.Uint64(b[22:]),
		Location: Location{Executor: string(b[statusFixed:addr]), Addr: string(b[addr:sizes]), Service: b[1] == 1},
		Sizes:    make([]Size, end-sizes),
	}
	for i, size := range b[sizes:end] {
		status.Sizes[i] = Size(size)
	}
	if err := status.Validate(); err != nil {
		return err
	}
	*s = status
	return nil
}

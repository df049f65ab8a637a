package records

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Partitioner gives each key a partition. Make one with [ByHash], [ByRange] or
// [ByFunc]; what is wrong with their arguments is reported when it is used.
type Partitioner[K any] struct {
	partitions int
	id         uint32 // tells partitioners apart in frame headers
	keyCodec   string // the codec that encoded the bounds, if there are any
	err        error

	// Exactly one of these is set.
	ofBytes func(key []byte) int
	ofKey   func(key K) int
}

// Partitions returns how many partitions there are.
func (p Partitioner[K]) Partitions() int { return p.partitions }

// ByHash spreads keys evenly, by [HashPartition] of their encoded bytes.
func ByHash[K any](partitions int) Partitioner[K] {
	return Partitioner[K]{
		partitions: partitions,
		id:         partitionerID("hash", partitions, nil),
		ofBytes:    func(key []byte) int { return HashPartition(key, partitions) },
	}
}

// HashPartition returns the partition of an encoded key: its XXH64 with seed 0,
// times partitions, divided by 2⁶⁴. The result is the same in every process and
// release.
func HashPartition(key []byte, partitions int) int {
	p, _ := bits.Mul64(xxhash.Sum64(key), uint64(partitions))
	return int(p)
}

// ByFunc uses the caller's function, which must give equal keys the same number
// below partitions in every process. The name stands for the function: a reader
// refuses blocks that were partitioned under another.
func ByFunc[K any](name string, partitions int, partition func(key K) int) Partitioner[K] {
	p := Partitioner[K]{partitions: partitions, id: partitionerID("func", partitions, []byte(name)), ofKey: partition}
	if name == "" || partition == nil {
		p.err = shuffle.ErrInvalid.Errorf("ByFunc needs a name and a function")
	}
	return p
}

// ByRange makes len(bounds)+1 partitions that follow each other in key order. A
// key's partition is the number of bounds that are at most the key. The bounds
// must not descend; [Bounds] chooses them from a sample.
func ByRange[K any](keys Codec[K], bounds []K) Partitioner[K] {
	p := Partitioner[K]{partitions: len(bounds) + 1, keyCodec: keys.Name}
	encoded, err := encodeAll(keys, bounds)
	if err == nil && !slices.IsSortedFunc(encoded, bytes.Compare) {
		err = shuffle.ErrInvalid.Errorf("the bounds of ByRange are not in ascending order")
	}
	if err != nil {
		p.err = err
		return p
	}
	var all []byte
	heads := make([]uint64, len(encoded))
	for i, bound := range encoded {
		heads[i] = head(bound)
		all = appendRecord(all, bound, nil)
	}
	p.id = partitionerID("range", p.partitions, all)
	p.ofBytes = func(key []byte) int {
		h := head(key)
		low, high := 0, len(heads)
		for low < high {
			mid := int(uint(low+high) / 2)
			if heads[mid] < h || heads[mid] == h && bytes.Compare(encoded[mid], key) <= 0 {
				low = mid + 1
			} else {
				high = mid
			}
		}
		return low
	}
	return p
}

// Bounds returns partitions-1 bounds for [ByRange] that share the sample out
// evenly. About a hundred keys for each partition are enough. Choose the bounds
// once and send them to every map and reducer. With too few distinct keys, some
// bounds repeat and some partitions stay empty.
func Bounds[K any](keys Codec[K], sample []K, partitions int) ([]K, error) {
	if err := validatePartitions(partitions); err != nil {
		return nil, err
	}
	if len(sample) == 0 {
		return make([]K, partitions-1), nil
	}
	encoded, err := encodeAll(keys, sample)
	if err != nil {
		return nil, err
	}
	order := make([]int, len(sample))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return bytes.Compare(encoded[a], encoded[b]) })

	// Each cut shares out what is left, so a frequent key takes one partition and
	// does not leave its neighbours empty.
	bounds := make([]K, 0, partitions-1)
	for start, last := 0, len(order)-1; len(bounds) < partitions-1; {
		cut := min(start+max(1, (len(order)-start)/(partitions-len(bounds))), last)
		for cut < last && bytes.Equal(encoded[order[cut]], encoded[order[start]]) {
			cut++
		}
		bounds, start = append(bounds, sample[order[cut]]), cut
	}
	return bounds, nil
}

func encodeAll[K any](keys Codec[K], list []K) ([][]byte, error) {
	if err := keys.validate("keys"); err != nil {
		return nil, err
	}
	encoded := make([][]byte, len(list))
	for i, key := range list {
		var err error
		if encoded[i], err = keys.Append(nil, key); err != nil {
			return nil, keys.encodeError(err)
		}
	}
	return encoded, nil
}

func partitionerID(kind string, partitions int, detail []byte) uint32 {
	b := binary.BigEndian.AppendUint32([]byte(kind), uint32(partitions))
	return shuffle.Checksum(append(b, detail...))
}

func validatePartitions(n int) error {
	switch {
	case n < 1:
		return shuffle.ErrInvalid.Errorf("a partitioner needs at least one partition, not %d", n)
	case n > shuffle.MaxPartitions:
		return shuffle.ErrLimit.Errorf("%d partitions; the limit is %d", n, shuffle.MaxPartitions)
	}
	return nil
}

func (p Partitioner[K]) validate(keys Codec[K]) error {
	switch {
	case p.err != nil:
		return p.err
	case p.ofBytes == nil && p.ofKey == nil:
		return shuffle.ErrInvalid.Errorf("the schema has no Partitioner: use ByHash, ByRange or ByFunc")
	case p.keyCodec != "" && p.keyCodec != keys.Name:
		return shuffle.ErrInvalid.Errorf("ByRange was given codec %q, but the keys use %q", p.keyCodec, keys.Name)
	}
	return validatePartitions(p.partitions)
}

// of returns the partition of a key, given in both its forms.
func (p *Partitioner[K]) of(key K, encoded []byte) (int, error) {
	if p.ofBytes != nil {
		return p.ofBytes(encoded), nil
	}
	n := p.ofKey(key)
	if n < 0 || n >= p.partitions {
		return 0, shuffle.ErrInvalid.Errorf("the partitioner put key %.64q in partition %d of %d", encoded, n, p.partitions)
	}
	return n, nil
}

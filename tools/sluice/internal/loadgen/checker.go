package loadgen

import (
	"bytes"
	"errors"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A checker proves that a read delivers each block of its partition once, with
// exactly the bytes that were written. It serves one read after another.
type checker struct {
	*content
	maps      shuffle.Range // that a read must deliver
	partition int
	received  []int64 // bytes so far, for each map
}

func (c *content) newChecker() *checker {
	return &checker{content: c, maps: shuffle.Range{End: c.Maps}, received: make([]int64, c.Maps)}
}

func (k *checker) begin(partition int) {
	k.partition = partition
	clear(k.received)
}

// next checks the next bytes of one map's block.
func (k *checker) next(m int, b []byte) error {
	if m < k.maps.Start || m >= k.maps.End || k.received[m]+int64(len(b)) > k.sizes[k.partition] {
		return shuffle.ErrCorrupt.Errorf("map %d, partition %d: more bytes arrived than were written", m, k.partition)
	}
	for len(b) > 0 {
		want := k.at(m, k.partition, k.received[m], int64(len(b)))
		if !bytes.Equal(b[:len(want)], want) {
			return shuffle.ErrCorrupt.Errorf("map %d, partition %d: the %d bytes at offset %d differ from those written",
				m, k.partition, len(want), k.received[m])
		}
		b, k.received[m] = b[len(want):], k.received[m]+int64(len(want))
	}
	return nil
}

// end checks that nothing is missing.
func (k *checker) end() error {
	for m := k.maps.Start; m < k.maps.End; m++ {
		if n, want := k.received[m], k.sizes[k.partition]; n != want {
			return missingBytes{shuffle.ErrLost.Errorf("map %d, partition %d: %d of %d bytes arrived", m, k.partition, n, want)}
		}
	}
	return nil
}

// missingBytes marks a read that claimed success and lacked bytes.
type missingBytes struct{ error }

func (e missingBytes) Unwrap() error { return e.error }

// isWrongBytes tells bytes that were damaged, repeated or left out in silence
// from a request that merely failed.
func isWrongBytes(err error) bool {
	_, missing := errors.AsType[missingBytes](err)
	return missing || errors.Is(err, shuffle.ErrCorrupt)
}

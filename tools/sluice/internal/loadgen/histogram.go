package loadgen

import (
	"math"
	"sync"
	"time"
)

// bucketGrowth makes each bucket 1% wider than the last; 3,400 reach a day.
const bucketGrowth = 1.01

// A histogram keeps latencies to within 1% in fixed memory, however long the run.
type histogram struct {
	mu           sync.Mutex
	buckets      [3400]int64
	count        int64
	sum, longest time.Duration
}

func (h *histogram) add(d time.Duration) {
	bucket := int(math.Ceil(math.Log(float64(max(d, 1))) / math.Log(bucketGrowth)))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.buckets[min(bucket, len(h.buckets)-1)]++
	h.count++
	h.sum += d
	h.longest = max(h.longest, d)
}

// summary returns the figures of a report. Nothing may be added meanwhile.
func (h *histogram) summary() Latency {
	q := h.quantile
	return Latency{Mean: ratio(h.sum.Seconds(), float64(h.count)), P50: q(0.5), P90: q(0.9), P99: q(0.99), P999: q(0.999), Max: q(1)}
}

// quantile returns, in seconds and rounded up, the latency that the share q of
// all do not exceed.
func (h *histogram) quantile(q float64) float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	rank := int64(math.Ceil(q * float64(h.count)))
	for bucket, n := range h.buckets[:len(h.buckets)-1] {
		if rank -= n; rank <= 0 {
			return min(time.Duration(math.Pow(bucketGrowth, float64(bucket))), h.longest).Seconds()
		}
	}
	return h.longest.Seconds()
}

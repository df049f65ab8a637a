package bufpool

import "testing"

func TestABufferIsAtMostAQuarterLargerThanAsked(t *testing.T) {
	for n := 0; n <= 2*maxSize; n += 1 + n/13 {
		b := Get(n)
		if len(b.B) != n || cap(b.B) != Cap(n) || Cap(n) > max(minSize, n+n/4) || Cap(Cap(n)) != Cap(n) {
			t.Fatalf("Get(%d) has length %d and capacity %d; Cap says %d", n, len(b.B), cap(b.B), Cap(n))
		}
		Put(b)
	}
}

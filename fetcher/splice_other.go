//go:build !linux

package fetcher

// There is no splice here: bytes reach a file through memory.
type splicer struct{}

func (*splicer) close()         {}
func (*stream) canSplice() bool { return false }

func (*stream) splice(*sink, int64, int) (n int, failure, err error) { return 0, nil, nil }

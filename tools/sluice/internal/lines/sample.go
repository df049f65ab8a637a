package lines

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
)

const (
	sampleWindow = 1 << 10  // bytes read at a time
	sampleSearch = 16 << 10 // how far to look for the start of a line
)

// sampleKeys returns the keys of up to n lines from all over the inputs, each cut
// to at most maxKey bytes. The same inputs give the same sample.
func sampleKeys(ctx context.Context, inputs []input, total int64, n, maxKey int) ([][]byte, error) {
	var keys [][]byte
	window := make([]byte, sampleWindow)
	// Uneven steps keep the sample from falling in with a period of the data.
	random, step := rand.New(rand.NewPCG(1, 2)), max(total/int64(n), 1)
	offset := int64(0)
	for i := range inputs {
		in := &inputs[i]
		if offset < in.size {
			file, err := os.Open(in.path)
			if err != nil {
				return nil, inputError(in.name, err)
			}
			for ; offset < in.size && err == nil; offset += step - step/2 + random.Int64N(step+1) {
				var line []byte
				if line, err = lineAfter(in, file, offset, window); line != nil {
					key := keyOf(line)
					keys = append(keys, bytes.Clone(key[:min(len(key), maxKey)]))
				}
				if err == nil {
					err = ctx.Err()
				}
			}
			if _ = file.Close(); err != nil {
				return nil, err
			}
		}
		offset -= in.size
	}
	return keys, nil
}

// lineAfter returns the beginning of the first line that starts after offset, or
// nil if there is none near. After an input's last line comes its first.
func lineAfter(in *input, file *os.File, offset int64, window []byte) ([]byte, error) {
	for limit, found := offset+sampleSearch, false; found || offset < limit; {
		if offset == in.size {
			offset, found = 0, true
		}
		b := window[:min(int64(len(window)), in.size-offset)]
		if err := in.read(file, b, offset); err != nil {
			return nil, err
		}
		before, after, ends := bytes.Cut(b, []byte{'\n'})
		if found {
			return before, nil
		}
		if line, _, whole := bytes.Cut(after, []byte{'\n'}); whole {
			return line, nil
		}
		offset, found = offset+int64(len(b)-len(after)), ends
	}
	return nil, nil
}

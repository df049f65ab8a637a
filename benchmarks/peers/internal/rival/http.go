package rival

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
)

// ServeHTTP answers range requests for the files of a plain directory. Given an
// *os.File, net/http uses sendfile from the file's position, so each request
// borrows an open file of its own.
func ServeHTTP(ln net.Listener, dir string) error {
	var mu sync.Mutex
	idle := map[string][]*os.File{}
	borrow := func(path string) (*os.File, error) {
		mu.Lock()
		defer mu.Unlock()
		if files := idle[path]; len(files) > 0 {
			idle[path] = files[:len(files)-1]
			return files[len(files)-1], nil
		}
		return os.OpenInRoot(dir, filepath.Join(".", path))
	}
	return http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		file, err := borrow(r.URL.Path)
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream") // or it is sniffed
		http.ServeContent(w, r, "", time.Time{}, file)
		mu.Lock()
		defer mu.Unlock()
		idle[r.URL.Path] = append(idle[r.URL.Path], file)
	}))
}

// HTTP is the load.Client of ServeHTTP and of nginx. The blocks of a read lie in
// different files, so each takes a request.
type HTTP struct {
	set       *dataset.Set
	urls      []string // by map
	buffers   [][]byte // by reducer
	transport *http.Transport
}

// NewHTTP returns a client that keeps a connection for each reducer.
func NewHTTP(set *dataset.Set, addr string, reducers, buffer int) *HTTP {
	c := &HTTP{set: set, transport: &http.Transport{MaxIdleConnsPerHost: reducers, DisableCompression: true, ReadBufferSize: 32 * dataset.KiB}}
	for m := range set.Maps {
		c.urls = append(c.urls, fmt.Sprintf("http://%s/%d/%d", addr, set.ID.Shuffle, m))
	}
	for range reducers {
		c.buffers = append(c.buffers, make([]byte, buffer))
	}
	return c
}

// Read implements load.Client.
func (c *HTTP) Read(ctx context.Context, reducer int, tally *dataset.Tally) error {
	start := c.set.Offset(tally.Partition)
	header := http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", start, start+c.set.Size-1)}}
	for _, url := range c.urls {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		request.Header = header
		if err := c.get(request, tally, c.buffers[reducer]); err != nil {
			return err
		}
	}
	return nil
}

func (c *HTTP) get(request *http.Request, w io.Writer, buffer []byte) error {
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent {
		return fmt.Errorf("GET %v: %s", request.URL, response.Status)
	}
	_, err = io.CopyBuffer(w, response.Body, buffer)
	return err
}

// Close implements load.Client.
func (c *HTTP) Close() error {
	c.transport.CloseIdleConnections()
	return nil
}

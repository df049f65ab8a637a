package main

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/status"
)

const maxHTTPConnections = 256

// serveStatus serves HTTP on --http until stop is called.
func (s *server) serveStatus() (addr net.Addr, stop func(), err error) {
	ln, err := listen("--http", s.http, func(net.Addr) error { return nil })
	if err != nil {
		return nil, nil, err
	}
	site := status.Handler(s.status)
	web := &http.Server{
		Handler: site, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		ReadTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
		WriteTimeout: time.Minute, // pprof adds the length of a profile
	}
	// Browsers and scrapers must not use up the descriptors that transfers need.
	var open atomic.Int64
	web.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			open.Add(-1)
		} else if state == http.StateNew && open.Add(1) > maxHTTPConnections {
			_ = conn.Close()
		}
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := web.Serve(ln); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("the status page has stopped", "error", err)
		}
	})
	return ln.Addr(), func() { _ = web.Close(); serving.Wait(); site.Close() }, nil
}

package status

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"
)

const maxProfileSeconds = 300

// routeProfiles serves what "go tool pprof" asks for. It does without package
// net/http/pprof, whose mere import puts the profiles, and the command line, on the
// default mux.
func routeProfiles(mux *http.ServeMux, on bool) {
	if !on {
		mux.HandleFunc("GET /debug/pprof/", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "profiles are off; start the server with --pprof", http.StatusNotFound)
		})
		return
	}
	mux.HandleFunc("GET /debug/pprof/{$}", listProfiles)
	mux.HandleFunc("GET /debug/pprof/{name}", serveProfile)
	mux.Handle("GET /debug/pprof/profile", recording(30, pprof.StartCPUProfile, pprof.StopCPUProfile))
	mux.Handle("GET /debug/pprof/trace", recording(1, trace.Start, trace.Stop))
}

func listProfiles(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(w, "profile?seconds=30\ntrace?seconds=1\n")
	for _, p := range pprof.Profiles() {
		fmt.Fprintln(w, p.Name())
	}
}

func serveProfile(w http.ResponseWriter, r *http.Request) {
	profile := pprof.Lookup(r.PathValue("name"))
	if profile == nil {
		http.Error(w, "no such profile; /debug/pprof/ lists them", http.StatusNotFound)
		return
	}
	if r.URL.Query().Has("seconds") {
		http.Error(w, "this profile is a snapshot; take two, and compare them with -diff_base", http.StatusBadRequest)
		return
	}
	debug, _ := strconv.Atoi(r.URL.Query().Get("debug")) // without a number, the binary form
	var body bytes.Buffer
	if err := profile.WriteTo(&body, debug); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = body.WriteTo(w) // the client may have left
}

// recording serves a profile that runs for a time. The runtime allows one of each
// kind at once.
func recording(defaultSeconds int, start func(io.Writer) error, stop func()) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		seconds := defaultSeconds
		if query := r.URL.Query(); query.Has("seconds") {
			var err error
			if seconds, err = strconv.Atoi(query.Get("seconds")); err != nil || seconds < 1 || seconds > maxProfileSeconds {
				http.Error(w, fmt.Sprintf("seconds must be a whole number from 1 to %d", maxProfileSeconds), http.StatusBadRequest)
				return
			}
		}
		duration := time.Duration(seconds) * time.Second
		// It may outlast the server's timeouts, and a client that stops reading must not hold it.
		control, deadline := http.NewResponseController(w), time.Now().Add(duration+30*time.Second)
		_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline)
		w.Header().Set("Content-Type", "application/octet-stream")
		if err := start(w); err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		defer stop()
		select {
		case <-time.After(duration):
		case <-r.Context().Done():
		}
	}
}

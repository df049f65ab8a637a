package status

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A report is all that the page shows but the shuffles. page/types.js has its twin.
type report struct {
	Host     string   `json:"host"`
	Addr     string   `json:"addr"`
	Version  string   `json:"version"`
	Started  int64    `json:"started"` // in Unix milliseconds
	Now      int64    `json:"now"`
	NotReady []string `json:"notReady"`

	Current point   `json:"current"`
	Points  []point `json:"points"`

	Connections int64       `json:"connections"`
	Refused     int64       `json:"refused"`
	Errors      []errorKind `json:"errors"`

	Service *serviceReport `json:"service,omitempty"`
	Tracker *trackerReport `json:"tracker,omitempty"`
}

type serviceReport struct {
	Apps        ranking    `json:"apps"`
	Clients     ranking    `json:"clients"`
	Paths       []sendPath `json:"paths"`
	Disks       []disk     `json:"disks"`
	Cache       cache      `json:"cache"`
	QueuedBytes int64      `json:"queuedBytes"`
	Executors   *int       `json:"executors,omitempty"` // of Spark
}

type trackerReport struct {
	Shuffles int      `json:"shuffles"`
	Outputs  int      `json:"outputs"`
	Waiting  int      `json:"waiting"`
	Bytes    int64    `json:"bytes"`
	MaxBytes int64    `json:"maxBytes"`
	Nodes    nodeList `json:"nodes"`
}

type cache struct {
	Indexes    int64   `json:"indexes"`
	Bytes      int64   `json:"bytes"`
	MaxBytes   int64   `json:"maxBytes"`
	Files      int64   `json:"files"`
	MaxFiles   int64   `json:"maxFiles"`
	LoadRate   float64 `json:"loadRate"`
	ReopenRate float64 `json:"reopenRate"`
}

func (s *Site) report() report {
	points, from, to := s.history.view()
	o, span, e, t := s.options, to.at.Sub(from.at), to.engine, to.tracker
	r := report{
		Host: s.host, Addr: o.Engine.Addr().String(), Version: o.Version,
		Started: s.started.UnixMilli(), Now: to.at.UnixMilli(), NotReady: s.notReady(),
		Current: between(from, to), Points: points, Connections: e.Connections, Refused: e.Refused,
		Errors: errorKinds("server", from.engine.Errors, e.Errors, span),
	}
	if o.Registry != nil {
		r.Tracker = &trackerReport{t.Shuffles, t.Outputs, t.Waiting, t.Bytes, t.MaxBytes, listNodes(o.Registry.Nodes())}
		r.Errors = append(r.Errors, errorKinds("tracker", from.tracker.Errors, t.Errors, span)...)
	}
	if o.Store == nil && o.Spark == nil {
		return r
	}
	var stored []blockstore.DiskStatus
	if o.Store != nil {
		stored = o.Store.Disks()
	}
	c, was := e.Cache, from.engine.Cache
	r.Service = &serviceReport{
		Apps: busiest(from.engine.Apps, e.Apps, span), Clients: busiest(from.engine.Clients, e.Clients, span),
		Paths: sendPaths(e), Disks: disks(stored, from.engine.Disks, e.Disks, span), QueuedBytes: e.QueuedBytes,
		Cache: cache{c.Indexes, c.Bytes, c.MaxBytes, c.Files, c.MaxFiles, rate(c.Loads-was.Loads, span), rate(c.Reopens-was.Reopens, span)},
	}
	if o.Spark != nil {
		r.Service.Executors = new(o.Spark.Len())
	}
	return r
}

type errorKind struct {
	Part  string  `json:"part"`
	Kind  string  `json:"kind"`
	Text  string  `json:"text"`
	Count int64   `json:"count"`
	Rate  float64 `json:"rate"`
}

func errorKinds[N int64 | uint64](part string, from, to map[shuffle.Kind]N, span time.Duration) []errorKind {
	kinds := []errorKind{}
	for kind, n := range to {
		kinds = append(kinds, errorKind{part, kind.Name(), kind.Error(), int64(n), rate(int64(n-from[kind]), span)})
	}
	slices.SortFunc(kinds, func(a, b errorKind) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Text, b.Text)) })
	return kinds
}

type sendPath struct {
	Protocol string `json:"protocol"`
	Path     string `json:"path"`
	ZeroCopy bool   `json:"zeroCopy"`
	Blocks   int64  `json:"blocks"`
	Bytes    int64  `json:"bytes"`
}

// sendPaths lists the paths that have been used.
func sendPaths(e engine.Stats) []sendPath {
	paths := []sendPath{}
	for _, p := range e.Protocols {
		add := func(name string, zeroCopy bool, t engine.Traffic) {
			if t != (engine.Traffic{}) {
				paths = append(paths, sendPath{p.Name, name, zeroCopy, t.Blocks, t.Bytes})
			}
		}
		add("sendfile", true, p.Sent.Sendfile)
		add("splice", true, p.Sent.Splice)
		add("gather", false, p.Sent.Gather)
		add("copy", false, p.Sent.Copy)
	}
	return paths
}

type disk struct {
	Dir      string  `json:"dir"`
	State    string  `json:"state"`
	Problem  string  `json:"problem,omitempty"`
	Free     int64   `json:"free"`
	Total    int64   `json:"total"` // 0 if unknown, as for Spark's
	Queued   int     `json:"queued"`
	TaskRate float64 `json:"taskRate"`
}

// disks joins what the store knows of space and faults with the engine's queues.
func disks(stored []blockstore.DiskStatus, from, to []engine.DiskStats, span time.Duration) []disk {
	all := []disk{}
	for _, s := range stored {
		d := disk{Dir: s.Dir, State: "ok", Free: s.Free, Total: s.Total}
		switch {
		case errors.Is(s.Err, shuffle.ErrNoSpace):
			d.State, d.Problem = "full", s.Err.Error()
		case s.Err != nil:
			d.State, d.Problem = "failing", s.Err.Error()
		case s.ReadOnly:
			d.State = "read-only"
		}
		all = append(all, d)
	}
	finished := map[string]int64{}
	for _, queue := range from {
		finished[queue.Name] = queue.Finished
	}
	for _, queue := range to {
		i := slices.IndexFunc(all, func(d disk) bool { return d.Dir == queue.Name })
		if i < 0 {
			i, all = len(all), append(all, disk{Dir: queue.Name, State: "ok"})
		}
		d := &all[i]
		d.Queued, d.TaskRate = queue.Queued, rate(queue.Finished-finished[queue.Name], span)
		if queue.Stuck && d.State != "failing" {
			d.State, d.Problem = "stuck", "It has work, and has finished none for 2 s."
		}
	}
	return all
}

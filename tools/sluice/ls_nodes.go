package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// A listedNode is a line of "ls --nodes".
type listedNode struct {
	Addr      string    `json:"addr"`
	Executor  string    `json:"executor"`
	Service   bool      `json:"service"`
	State     string    `json:"state"`
	Uploads   bool      `json:"uploads"`
	Free      int64     `json:"free_bytes"`
	Total     int64     `json:"total_bytes"`
	LastHeard time.Time `json:"last_heard"`
}

func (c *client) listNodes(ctx context.Context, out *cli.Output) error {
	nodes, err := c.tracker.Nodes(ctx)
	if err != nil {
		return err
	}
	listed, now := []listedNode{}, time.Now()
	for _, n := range nodes {
		listed = append(listed, listedNode{n.Location.Addr, n.Location.Executor, n.Location.Service, string(n.State), n.Uploads, n.Free, n.Total, now.Add(-n.LastHeard)})
	}
	return out.Print(map[string]any{"nodes": listed}, func(w io.Writer) {
		if len(nodes) > 0 {
			fmt.Fprintln(w, "NODE\tKIND\tSTATE\tUPLOADS\tFREE\tTOTAL\tLAST HEARD")
		}
		for _, n := range nodes {
			kind := "embedded"
			if n.Location.Service {
				kind = "service"
			}
			uploads := "no"
			if n.Uploads {
				uploads = "yes"
			}
			fmt.Fprintf(w, "%v\t%s\t%s\t%s\t%s\t%s\t%v ago\n", n.Location, kind, n.State, uploads, cli.FormatSize(n.Free), cli.FormatSize(n.Total), n.LastHeard.Round(time.Second))
		}
	})
}

package status

import (
	"cmp"
	"slices"

	"github.com/sluice-shuffle/sluice/tracker"
)

const maxNodesShown = 50

// A nodeList counts all the nodes, and shows those that most need attention.
type nodeList struct {
	Shown []nodeRow `json:"shown"`
	Up    int       `json:"up"`
	Total int       `json:"total"`
}

type nodeRow struct {
	Name  string  `json:"name"`
	State string  `json:"state"`
	Free  int64   `json:"free"`
	Total int64   `json:"total"`
	Heard float64 `json:"heard"` // seconds ago
}

// attention orders the states. Silent nodes come last, since every node that
// stopped in the past hour is one.
var attention = map[tracker.NodeState]int{tracker.NodeFailing: 0, tracker.NodeFull: 1, tracker.NodeUp: 2, tracker.NodeSilent: 3}

func listNodes(nodes []tracker.NodeInfo) nodeList {
	slices.SortStableFunc(nodes, func(a, b tracker.NodeInfo) int { return cmp.Compare(attention[a.State], attention[b.State]) })
	list := nodeList{Shown: []nodeRow{}, Total: len(nodes)}
	for i, n := range nodes {
		if n.State == tracker.NodeUp {
			list.Up++
		}
		if i < maxNodesShown {
			list.Shown = append(list.Shown, nodeRow{n.Location.String(), string(n.State), n.Free, n.Total, n.LastHeard.Seconds()})
		}
	}
	return list
}

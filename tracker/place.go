package tracker

import (
	"cmp"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A candidate is a node that could take an upload.
type candidate struct {
	location shuffle.Location
	host     string
	// ticket is an exponential random number divided by the node's free space. To
	// take the lowest tickets is to draw nodes, weighted by that space.
	ticket float64
	// sharing counts the holders and chosen nodes on its host.
	sharing int
}

func hostOf(addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return addr // Such an address is for a custom dialer.
	}
	return host
}

// place chooses nodes for the copies of an output.
func (ms *members) place(m *wire.TrackerPlace) *wire.TrackerLocations {
	candidates, holding := ms.candidates(m), map[string]int{}
	for _, addr := range m.Holders {
		holding[hostOf(addr)]++
	}
	for i := range candidates {
		candidates[i].sharing = holding[candidates[i].host]
	}
	chosen := new(wire.TrackerLocations)
	for len(chosen.Locations) < m.Count && len(candidates) > 0 {
		best := slices.MinFunc(candidates, func(a, b candidate) int {
			return cmp.Or(cmp.Compare(a.sharing, b.sharing), cmp.Compare(a.ticket, b.ticket))
		})
		chosen.Locations = append(chosen.Locations, best.location)
		candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return c.location.Addr == best.location.Addr })
		for i := range candidates {
			if candidates[i].host == best.host {
				candidates[i].sharing++
			}
		}
	}
	return chosen
}

func (ms *members) candidates(request *wire.TrackerPlace) []candidate {
	excluded := map[string]bool{}
	for _, addr := range slices.Concat(request.Holders, request.Exclude) {
		excluded[addr] = true
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	now := time.Now()
	var found []candidate
	for key, m := range ms.byAddr {
		node := &m.node
		willing := node.Uploads && !node.Draining && node.Condition == wire.TrackerNodeSound && node.Free >= request.Bytes
		if willing && !m.silent(now) && !excluded[key.Addr] && ms.atLocked(request.App, key.Addr) == m {
			found = append(found, candidate{location: node.Location, host: hostOf(key.Addr), ticket: rand.ExpFloat64() / float64(max(1, node.Free))})
		}
	}
	return found
}

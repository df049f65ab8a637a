package member

import (
	"context"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// Locate returns every attempt of any number of maps, each map's current one first.
func Locate(ctx context.Context, client *tracker.Client, request wire.TrackerLocate) ([]shuffle.Source, error) {
	var sources []shuffle.Source
	for left := request.Maps; len(left) > 0; {
		request.Maps = left[:min(len(left), wire.TrackerMaxItems)]
		var reply wire.TrackerLocateReply
		if err := client.Call(ctx, wire.KindTrackerLocate, &request, &reply); err != nil {
			return nil, err
		}
		malformed := slices.ContainsFunc(reply.Sources, func(s shuffle.Source) bool {
			return len(s.Locations) == 0 || len(s.Sizes) != request.Partitions.Len()
		})
		if malformed || reply.Count == 0 || reply.Count > len(request.Maps) {
			return nil, shuffle.ErrInvalid.Errorf("the tracker's answer does not fit the maps and partitions that were asked for")
		}
		sources = append(sources, reply.Sources...)
		left = left[reply.Count:]
	}
	return sources, nil
}

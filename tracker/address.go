package tracker

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// checkAddress refuses a location that would make readers dial themselves. The
// peer is the caller's address, or anything else for a caller that has none.
func checkAddress(location shuffle.Location, peer string) error {
	if err := location.Validate(); err != nil {
		return err
	}
	host, _, err := net.SplitHostPort(location.Addr)
	if err != nil {
		return nil //nolint:nilerr // Such an address is for a custom dialer.
	}
	const remedy = "advertise a name or address of that host which readers can reach (Options.Advertise, --advertise or --addr)"
	ip := net.ParseIP(host)
	if host == "" || ip.IsUnspecified() {
		return shuffle.ErrInvalid.Errorf("the address %s names no host: %s", location.Addr, remedy)
	}
	if (ip.IsLoopback() || strings.EqualFold(host, "localhost")) && onAnotherHost(peer) {
		return shuffle.ErrInvalid.Errorf("the loopback address %s came from %s, which is not the tracker's host: listen beyond loopback, and %s",
			location.Addr, peer, remedy)
	}
	return nil
}

// onAnotherHost reports whether a peer's IP address is none of this host's.
func onAnotherHost(peer string) bool {
	from, err := netip.ParseAddrPort(peer)
	if err != nil || from.Addr().IsLoopback() {
		return false
	}
	own, err := net.InterfaceAddrs()
	return err == nil && !slices.ContainsFunc(own, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(from.Addr().AsSlice())
	})
}

package member

import (
	"net"
	"os"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// CheckAdvertised refuses an address such as 0.0.0.0:7337, at which every reader
// would dial itself. Whether loopback will do is for the tracker to say.
func CheckAdvertised(addr string) error {
	if host, _, err := net.SplitHostPort(addr); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return shuffle.ErrInvalid.Errorf("the advertised address %s names no host: listen on it, but advertise a name or address that readers can reach", addr)
	}
	return nil
}

// Reachable puts this host's name in place of an unspecified IP.
func Reachable(addr net.Addr) string {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		if host, err := os.Hostname(); err == nil {
			_, port, _ := net.SplitHostPort(tcp.String())
			return net.JoinHostPort(host, port)
		}
	}
	return addr.String()
}

//go:build !linux

package uploader

import (
	"net"
	"os"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func sendfile(net.Conn, *os.File, shuffle.Extent) (int64, error) { return 0, errCopyInstead }

//go:build !linux

package bare

import (
	"io"
	"net"
	"os"
)

// send copies, as the engine does on these systems.
func send(conn *net.TCPConn, files []*os.File, offset, size int64) error {
	for _, file := range files {
		if _, err := io.CopyN(conn, io.NewSectionReader(file, offset, size), size); err != nil {
			return err
		}
	}
	return nil
}

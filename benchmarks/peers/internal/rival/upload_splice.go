package rival

import (
	"context"
	"encoding/binary"
	"io"
	"net"
)

// ServeSplice is the ceiling for uploads. It splices each from the socket into a new
// file, checks nothing, and answers with one byte.
func ServeSplice(ln net.Listener, dir string) error {
	for {
		conn, err := ln.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close() // which is how the client learns of a failure
			for spliceUpload(conn, dir) == nil {
			}
		}()
	}
}

func spliceUpload(conn net.Conn, dir string) error {
	var h uploadHeader
	if err := binary.Read(conn, binary.BigEndian, &h); err != nil {
		return err
	}
	file, err := create(UploadPath(dir, h.Number), h.Size)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.CopyN(file, conn, h.Size); err != nil { // splice, on Linux
		return err
	}
	_, err = conn.Write([]byte{0})
	return err
}

type spliceUploader struct{ net.Conn }

// NewSpliceUploader returns a client of ServeSplice, which sends with sendfile.
func NewSpliceUploader(ctx context.Context, addr string) (Uploader, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	return spliceUploader{conn}, err
}

func (u spliceUploader) Upload(ctx context.Context, number int64, file Upload) error {
	defer context.AfterFunc(ctx, func() { _ = u.Close() })()
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := binary.Write(u.Conn, binary.BigEndian, uploadHeader{Number: number, Size: file.Size}); err != nil {
		return err
	}
	if _, err := io.CopyN(u.Conn, file.File, file.Size); err != nil {
		return err
	}
	_, err := io.ReadFull(u.Conn, make([]byte, 1))
	return err
}

package rival

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
)

// putPath holds an upload's number and checksum, and the size of the reads that the
// server is to make, so that one server has every setting.
const putPath = "/%d/%d/%d"

// ServeHTTPUploads writes the body of each PUT to a new file, and checks its sum.
func ServeHTTPUploads(ln net.Listener, dir string) error {
	buffers := new(pool)
	return http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := uploadHeader{Size: r.ContentLength}
		var readSize int
		if _, err := fmt.Sscanf(r.URL.Path, putPath, &h.Number, &h.Sum, &readSize); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		buffer := buffers.Get(readSize)
		defer buffers.Put(buffer)
		err := receive(dir, h, func(file io.Writer) error {
			_, err := io.CopyBuffer(file, r.Body, *buffer)
			return err
		})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
}

type httpUploader struct {
	addr      string
	readSize  int
	transport http.Transport
}

// NewHTTPUploader returns a client of ServeHTTPUploads, which sends with sendfile.
func NewHTTPUploader(addr string, readSize int) Uploader {
	return &httpUploader{addr: addr, readSize: readSize}
}

func (u *httpUploader) Upload(ctx context.Context, number int64, file Upload) error {
	// The transport closes the body, and uses sendfile only if that is a bare *os.File.
	body, err := os.Open(file.Name())
	if err != nil {
		return err
	}
	defer body.Close()
	url := "http://" + u.addr + fmt.Sprintf(putPath, number, file.Sum, u.readSize)
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, url, body)
	if err != nil {
		return err
	}
	request.ContentLength = file.Size
	response, err := u.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("PUT %s: %s: %s", url, response.Status, text)
	}
	return err
}

func (u *httpUploader) Close() error {
	u.transport.CloseIdleConnections()
	return nil
}

package sparktest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testenv"
)

// An Identity is a self-signed certificate for 127.0.0.1.
type Identity struct {
	Certificate       tls.Certificate
	Pool              *x509.CertPool // that trusts it
	CertFile, KeyFile string         // PEM, as Spark and sluice read them
}

// NewIdentity makes an identity whose files last as long as the test.
func NewIdentity(tb testing.TB) Identity {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Must(tb, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testenv.Must(tb, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	testenv.Must(tb, err)

	dir := tb.TempDir()
	id := Identity{Pool: x509.NewCertPool(), CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	testenv.Must(tb, os.WriteFile(id.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	testenv.Must(tb, os.WriteFile(id.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	id.Certificate, err = tls.LoadX509KeyPair(id.CertFile, id.KeyFile)
	testenv.Must(tb, err)
	id.Pool.AddCert(id.Certificate.Leaf)
	return id
}

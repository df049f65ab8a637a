package sparktest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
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
	id, err := WriteIdentity(tb.TempDir())
	testenv.Must(tb, err)
	return id
}

// WriteIdentity makes an identity, as cert.pem and key.pem in dir.
func WriteIdentity(dir string) (Identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Identity{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})

	id := Identity{Pool: x509.NewCertPool(), CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	id.Pool.AppendCertsFromPEM(certPEM)
	id.Certificate, err = tls.X509KeyPair(certPEM, keyPEM)
	return id, errors.Join(certErr, keyErr, err, os.WriteFile(id.CertFile, certPEM, 0o600), os.WriteFile(id.KeyFile, keyPEM, 0o600))
}

package access

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// ServerTLS holds the TLS flags of a server.
type ServerTLS struct{ cert, key, clientCA string }

// NewServerTLS gives cmd the TLS flags of a server.
func NewServerTLS(cmd *cobra.Command) *ServerTLS {
	t, flags := new(ServerTLS), cmd.Flags()
	flags.StringVar(&t.cert, "tls-cert", "", "serve only TLS, with the certificate chain in this PEM `file`")
	flags.StringVar(&t.key, "tls-key", "", "PEM `file` with the private key of --tls-cert")
	flags.StringVar(&t.clientCA, "tls-client-ca", "", "admit only clients with a certificate from an authority in this PEM `file`")
	return t
}

// Config returns the settings, or nil if TLS is off.
func (t *ServerTLS) Config() (*tls.Config, error) {
	if *t == (ServerTLS{}) {
		return nil, nil
	}
	certificates, err := loadPair(t.cert, t.key)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: certificates}
	if t.clientCA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = loadAuthorities("--tls-client-ca", t.clientCA)
	}
	return config, err
}

// ClientTLS holds the TLS flags of a client.
type ClientTLS struct {
	on                        bool
	ca, cert, key, serverName string
}

// NewClientTLS gives cmd the TLS flags of a client.
func NewClientTLS(cmd *cobra.Command) *ClientTLS {
	t, flags := new(ClientTLS), cmd.Flags()
	flags.BoolVar(&t.on, "tls", false, "connect with TLS; any other --tls flag implies it")
	flags.StringVar(&t.ca, "tls-ca", "", "trust the authorities in this PEM `file`, not the system's")
	flags.StringVar(&t.cert, "tls-cert", "", "PEM `file` with this client's certificate chain")
	flags.StringVar(&t.key, "tls-key", "", "PEM `file` with the private key of --tls-cert")
	flags.StringVar(&t.serverName, "tls-server-name", "", "`name` to expect in servers' certificates (default: the host dialed)")
	return t
}

// Config returns the settings, or nil if TLS is off.
func (t *ClientTLS) Config() (config *tls.Config, err error) {
	if *t == (ClientTLS{}) {
		return nil, nil
	}
	config = &tls.Config{ServerName: t.serverName}
	if t.cert != "" || t.key != "" {
		if config.Certificates, err = loadPair(t.cert, t.key); err != nil {
			return nil, err
		}
	}
	if t.ca != "" {
		config.RootCAs, err = loadAuthorities("--tls-ca", t.ca)
	}
	return config, err
}

// PeerTLS returns the settings with which a server dials another, or nil for plain
// TCP. It shows its own certificate, and trusts the authorities in the file that
// caFlag gave, or else the system's.
func PeerTLS(server *tls.Config, caFlag, caPath string) (config *tls.Config, err error) {
	if server == nil && caPath == "" {
		return nil, nil
	}
	config = new(tls.Config)
	if server != nil {
		config.Certificates = server.Certificates
	}
	if caPath != "" {
		config.RootCAs, err = loadAuthorities(caFlag, caPath)
	}
	return config, err
}

func loadPair(cert, key string) ([]tls.Certificate, error) {
	if cert == "" || key == "" {
		return nil, cli.Usagef("TLS needs both --tls-cert and --tls-key")
	}
	pair, err := tls.LoadX509KeyPair(cert, key)
	if err != nil {
		return nil, cli.Usagef("--tls-cert %s with --tls-key %s: %w", cert, key, err)
	}
	return []tls.Certificate{pair}, nil
}

func loadAuthorities(flag, path string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, cli.Usagef("%s: %w", flag, err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, cli.Usagef("%s: %s holds no certificate in PEM form", flag, path)
	}
	return pool, nil
}

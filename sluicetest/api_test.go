package sluicetest_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/sluicetest"
)

// These tests take the rest of a node's API through a bubble. One that hangs has found
// a goroutine that waits where synctest cannot see it.

func TestEveryKindOfReadWaitsOutASilenceOnASmallBudget(t *testing.T) {
	small := func(o *sluice.Options) { o.Budget = shuffle.NewBudget(8 << 20) }
	var want []byte
	for m := range maps {
		want = append(want, content(m, 0)...)
	}
	inBothModes(t, small, func(s *scene) {
		s.writeAll(sluice.WriteOptions{MaxBytes: 1 << 20})
		file, err := os.Create(filepath.Join(s.t.TempDir(), "partition"))
		s.must(err)
		defer file.Close()
		s.Silence(1)
		var merged bytes.Buffer
		reads := []<-chan error{
			background(func() error { return s.read(0, sluice.ReadOptions{}) }),
			background(func() error { return s.read(0, sluice.ReadOptions{InOrder: true}) }),
			background(func() error {
				_, err := s.Node(0).ReadToFile(s.ctx, id, sluice.Partition(0), file, sluice.ReadOptions{})
				return err
			}),
			background(func() error {
				merge, err := s.Node(0).Streams(s.ctx, id, sluice.Partition(0), sluice.ReadOptions{})
				if err != nil {
					return err
				}
				for _, stream := range merge.Streams {
					_, copyErr := io.Copy(&merged, stream)
					err = errors.Join(err, copyErr)
				}
				return err
			}),
		}
		if s.bubble {
			time.Sleep(time.Minute)
		}
		s.Hear(1)
		for _, done := range reads {
			s.must(<-done)
		}
		written, err := os.ReadFile(file.Name())
		s.must(err)
		if !bytes.Equal(written, want) || !bytes.Equal(merged.Bytes(), want) {
			s.t.Errorf("the file has %d bytes and the merge %d, not the %d that were written", len(written), merged.Len(), len(want))
		}
	})
}

func TestALeaseRunsOutOverTLSAndItsFilesGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, key := selfSigned(t), newKey(t)
		secure := func(o *sluice.Options) { o.ServerTLS, o.ClientTLS, o.Key = config, config, key }
		cluster := sluicetest.Start(t, sluicetest.Options{Tracker: secure, Node: func(_ int, o *sluice.Options) { secure(o) }})
		s := &scene{cluster, t, t.Context(), true}
		s.must(s.Node(0).Register(s.ctx, id, maps, partitions))
		_, err := s.Node(0).Tracker().Lease(s.ctx, id.App, 5*time.Minute)
		s.must(err)
		s.writeAll(sluice.WriteOptions{})
		time.Sleep(10 * time.Minute)
		s.must(s.read(2, sluice.ReadOptions{}))

		s.Silence(0)
		time.Sleep(6 * time.Minute)
		if _, _, err := s.Node(1).Store().Open(s.ctx, id.Output(1, 0)); !errors.Is(err, shuffle.ErrRemoved) {
			t.Errorf("opening an output after the lease ran out: %v", err)
		}
	})
}

// selfSigned returns settings for both ends, valid for a day of the bubble's clock.
func selfSigned(t *testing.T) *tls.Config {
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{DNSNames: []string{"*.test"}, NotBefore: time.Now(), NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, RootCAs: roots}
}

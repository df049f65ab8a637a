//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

func TestMain(m *testing.M) {
	playRole()
	os.Exit(m.Run())
}

var quick = []string{"-rounds", "1", "-duration", "20ms", "-warmup", "0", "-tune=false"}

func TestRunPublishAndRebuild(t *testing.T) {
	t.Setenv("SLUICE_TEST_SPARK", "")
	docs := t.TempDir()
	page := filepath.Join(docs, "performance.md")
	testenv.Must(t, os.WriteFile(page, []byte("above\n<!-- peers:begin -->stale<!-- peers:end -->\nbelow\n"), 0o644))
	testenv.Must(t, run(t.Context(), append([]string{"-rows", "spark,go", "-cases", "512B", "-publish", "-docs", docs}, quick...), io.Discard, t.Output()))
	first, err := os.ReadFile(page)
	testenv.Must(t, err)
	for _, want := range []string{"above\n", "\nbelow\n", "| gRPC |", "| net/http |", "blocks/s: Sluice ÷ ", "Skipped spark-nio: "} {
		if !bytes.Contains(first, []byte(want)) || bytes.Contains(first, []byte("stale")) {
			t.Errorf("want %q in place of the stale text:\n%s", want, first)
		}
	}
	testenv.Must(t, run(t.Context(), []string{"-rebuild", "-publish", "-docs", docs}, io.Discard, t.Output()))
	if again, err := os.ReadFile(page); err != nil || !bytes.Equal(first, again) {
		t.Errorf("rebuilt from the saved results, the page differs (%v):\n%s", err, again)
	}
}

// Every peer must fetch a small set, and must be caught out once a byte in the
// middle of a block is wrong. Spark takes part if it is installed.
func TestEveryPeerFetchesAndChecksBytes(t *testing.T) {
	l := newTestLab(t)
	r, w := &row{checksums: true}, workload{shape: dataset.Shape{Maps: 3, Partitions: 2, Size: 100 * kib}}
	set, err := l.set(t.Context(), w.shape)
	testenv.Must(t, err)
	flip := func(t *testing.T) {
		file, err := os.OpenFile(l.volume.dataFiles(set)[2], os.O_RDWR, 0)
		testenv.Must(t, err)
		defer file.Close()
		b := make([]byte, 1)
		_, err = file.ReadAt(b, 150*kib)
		testenv.Must(t, err)
		_, err = file.WriteAt([]byte{^b[0]}, 150*kib)
		testenv.Must(t, err)
	}
	for _, p := range peers() {
		t.Run(p.name, func(t *testing.T) {
			if reason := l.lacks(r, p); reason != "" {
				t.Skip(reason)
			}
			if testing.Short() && (p.server.kind == sparkServer || p.client == javaClient) {
				t.Skip("starts a JVM")
			}
			e, err := l.enter(t.Context(), r, w, p)
			testenv.Must(t, err)
			sample, err := e.turn(t.Context())
			testenv.Must(t, err)
			for _, m := range usualColumns {
				if sample[m] <= 0 {
					t.Errorf("%s is %v", m, sample[m])
				}
			}
			flip(t)
			defer flip(t)
			if _, err := l.enter(t.Context(), r, w, p); err == nil || !strings.Contains(err.Error(), "checksum") {
				t.Errorf("with a wrong byte, got %v", err)
			}
			l.java = nil // a wrong byte ends Spark's client, so the next peer needs another
		})
	}
}

func newTestLab(t *testing.T) *lab {
	o, err := parse(quick, t.Output())
	testenv.Must(t, err)
	l, err := newLab(t.Context(), o, t.Output())
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, l.close()) })
	return l
}

// A busy machine can only make the link slower, so these bounds hold on any.
func TestTheLinkDelaysAndLimits(t *testing.T) {
	l := newTestLab(t)
	l.linkMbit = 80
	for _, size := range []int64{8, mib} {
		e, err := l.enter(t.Context(), &row{link: true}, workload{shape: dataset.Shape{Maps: 1, Partitions: 1, Size: size}}, peerNamed("sendfile"))
		testenv.Must(t, err)
		sample, err := e.turn(t.Context())
		testenv.Must(t, err)
		if sample[report.P99] < millis(4*time.Millisecond) || sample[report.LinkShare] > 100 {
			t.Errorf("blocks of %d bytes outran the link: %v", size, sample)
		}
	}
}

func TestGoalsNameTheirRowsCasesAndPeers(t *testing.T) {
	_, _, known := names()
	for _, r := range rows() {
		for _, g := range r.Goals {
			for _, name := range append([]string{g.Peer}, g.Against...) {
				if !slices.Contains(r.Cases, g.Case) || !slices.Contains(r.peers, name) || !slices.Contains(known, name) {
					t.Errorf("row %s never runs %s on %s", r.Row, name, g.Case)
				}
			}
		}
	}
}

func TestANameSelectsOnlyItselfAndAPrefixSelectsItsFamily(t *testing.T) {
	o, err := parse(strings.Fields("-rows disk -cases 16KiB -peers sluice,java"), io.Discard)
	testenv.Must(t, err)
	got := fmt.Sprint([]string(slices.Concat(o.rows, o.cases, o.peers)))
	if want := "[disk-gp3 disk-hot disk-apps disk-hdd 16KiB sluice java-sluice java-nio java-epoll]"; got != want {
		t.Errorf("got %s; want %s", got, want)
	}
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-rows sprak":          `no row "sprak"`,
		"-peers sluice,ngin":   `no peer "ngin"`,
		"-cases 4K":            `no case "4K"`,
		"-rounds 0":            "must be positive",
		"spark":                "not a flag",
		"-profile p -sluice s": "cannot go with",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %q", args, err, want)
		}
	}
}

package main

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// A class file names each method that it calls, with its types. So if every Spark gives
// the same bytes, a jar built against one links in all.
func TestEverySparkGivesTheSameJar(t *testing.T) {
	installs := sparktest.Require(t)
	first, err := build(t.Context(), installs[0].Home)
	testenv.Must(t, err)
	// With one installation, this still shows that the build is reproducible.
	for _, install := range installs[min(1, len(installs)-1):] {
		jar, err := build(t.Context(), install.Home)
		testenv.Must(t, err)
		if !bytes.Equal(jar, first) {
			t.Errorf("Spark %s and %s give different jars", installs[0].Version, install.Version)
		}
	}

	archive, err := zip.NewReader(bytes.NewReader(first), int64(len(first)))
	testenv.Must(t, err)
	for _, setting := range sparktest.PluginSettings() {
		_, name, _ := strings.Cut(setting, "=")
		class, err := fs.ReadFile(archive, strings.ReplaceAll(name, ".", "/")+".class")
		testenv.Must(t, err)
		const java8 = 52
		if version := binary.BigEndian.Uint16(class[6:]); version != java8 {
			t.Errorf("%s has class version %d, which Java 8 cannot load", name, version)
		}
	}
}

func TestADirectoryWithoutSparkIsRefused(t *testing.T) {
	noJars := t.TempDir()
	testenv.Must(t, os.Mkdir(filepath.Join(noJars, "jars"), 0o755))
	for home, says := range map[string]string{"": "-spark must name", t.TempDir(): "-spark must name", noJars: "none of Spark's jars"} {
		if _, err := build(t.Context(), home); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v; want %q", home, err, says)
		}
	}
}

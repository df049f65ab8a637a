package sparktest

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// PluginSettings are the settings by which an application turns the plug-in on.
func PluginSettings() []string {
	return []string{
		"spark.shuffle.manager=org.apache.spark.shuffle.sluice.SluiceShuffleManager",
		"spark.shuffle.sort.io.plugin.class=org.apache.spark.shuffle.sluice.SluiceDataIO",
	}
}

// buildPlugin puts the jar beside the test binary, where go test removes it.
var buildPlugin = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	installs, err := Installs()
	if err != nil {
		return "", err
	}
	jar := self + ".plugin.jar"
	cmd := exec.Command("go", "run", "github.com/sluice-shuffle/sluice/tools/spark-plugin", "-spark", installs[0].Home, "-o", jar)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the plug-in: %w\n%s", err, out)
	}
	return jar, nil
})

// PluginJar returns the plug-in, built once for the test process against the first
// installation. The others run that same jar.
func PluginJar(tb testing.TB) string {
	tb.Helper()
	Require(tb)
	jar, err := buildPlugin()
	testenv.Must(tb, err)
	return jar
}

// Package sparktest finds installations of Apache Spark, and runs Java and Python
// against them, for tests and benchmarks.
package sparktest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// HowTo says how to get the tests that need Spark to run.
const HowTo = "needs Spark and a JDK: run `micromamba create -p DIR -c conda-forge pyspark=4.1.2 python=3.11` and set SLUICE_TEST_SPARK=DIR"

// An Install is a conda environment that holds pyspark.
type Install struct {
	Version string // such as 4.1.2
	Scala   string // such as 2.13
	Home    string // SPARK_HOME
	Python  string
}

// Installs returns the environments that SLUICE_TEST_SPARK lists, in the manner of
// PATH. There are none if it is unset.
func Installs() ([]Install, error) {
	var installs []Install
	for _, dir := range filepath.SplitList(os.Getenv("SLUICE_TEST_SPARK")) {
		jars, _ := filepath.Glob(filepath.Join(dir, "lib", "python3*", "site-packages", "pyspark", "jars", "spark-core_*.jar"))
		if len(jars) == 0 {
			return nil, fmt.Errorf("SLUICE_TEST_SPARK lists %q, which has no pyspark", dir)
		}
		jar := jars[len(jars)-1]
		scala, version, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(filepath.Base(jar), "spark-core_"), ".jar"), "-")
		installs = append(installs, Install{version, scala, filepath.Dir(filepath.Dir(jar)), filepath.Join(dir, "bin", "python")})
	}
	return installs, nil
}

// Require returns the installations. Without any it skips the test, or fails it if
// SLUICE_TEST_REQUIRE is 1.
func Require(tb testing.TB) []Install {
	tb.Helper()
	installs, err := Installs()
	switch {
	case err != nil:
		tb.Fatal(err)
	case len(installs) > 0:
	case os.Getenv("SLUICE_TEST_REQUIRE") == "1":
		tb.Fatal(HowTo)
	default:
		tb.Skip(HowTo)
	}
	return installs
}

// IsSpark3 reports whether this is a release without RPC TLS and CRC32C.
func (s Install) IsSpark3() bool { return strings.HasPrefix(s.Version, "3.") }

// ClassPath returns a class path with all of Spark's jars.
func (s Install) ClassPath() string { return filepath.Join(s.Home, "jars", "*") }

// Environ returns an environment that runs this installation on loopback, whatever
// Spark the user has set up.
func (s Install) Environ() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return slices.ContainsFunc([]string{"SPARK_", "_SPARK_", "PYSPARK_", "HADOOP_", "YARN_", "SLUICE_", "PYTHONPATH=", "MASTER="},
			func(prefix string) bool { return strings.HasPrefix(v, prefix) })
	})
	return append(env, "SPARK_HOME="+s.Home, "SPARK_SCALA_VERSION="+s.Scala, "SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=127.0.0.1",
		"PYSPARK_PYTHON="+s.Python, "PYTHONDONTWRITEBYTECODE=1")
}

// Java returns "java args..." with Spark on its class path, not yet started. The
// main class may be a source file.
func (s Install) Java(ctx context.Context, args ...string) *exec.Cmd {
	options := []string{"-cp", s.ClassPath(), "-Dio.netty.tryReflectionSetAccessible=true"}
	for _, pkg := range []string{"java.lang", "java.nio", "sun.nio.ch"} {
		options = append(options, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	cmd := exec.CommandContext(ctx, "java", append(options, args...)...)
	cmd.Env = s.Environ()
	return cmd
}

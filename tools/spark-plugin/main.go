// Spark-plugin builds the jar of Sluice's plug-in for Apache Spark:
//
//	go run ./tools/spark-plugin -spark SPARK_HOME -o sluice-spark.jar
//
// It needs the javac of JDK 17 or later on PATH. The jar loads in Spark 3.5 and
// 4.x, whichever it was built against. The same sources and JDK give the same bytes.
package main

import (
	"archive/zip"
	"bytes"
	"context"
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

//go:embed src/*.java
var sources embed.FS

func main() {
	home := flag.String("spark", os.Getenv("SPARK_HOME"), "`directory` of the Spark to compile against (default: SPARK_HOME)")
	out := flag.String("o", "sluice-spark.jar", "the `file` to write")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	jar, err := build(ctx, *home)
	stop()
	if err == nil {
		err = os.WriteFile(*out, jar, 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "spark-plugin:", err)
		os.Exit(1)
	}
}

// build returns the bytes of the jar.
func build(ctx context.Context, home string) ([]byte, error) {
	libraries, err := sparkJars(home)
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "sluice-spark-plugin-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	if err := compile(ctx, scratch, libraries); err != nil {
		return nil, err
	}
	return pack(os.DirFS(filepath.Join(scratch, "classes")))
}

// sparkJars returns the libraries of Spark that the plug-in is compiled against.
// The others are left out because their manifests name files that Spark does not
// ship, which javac warns of.
func sparkJars(home string) ([]string, error) {
	dir, err := filepath.Abs(filepath.Join(home, "jars"))
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if home == "" || err != nil {
		return nil, fmt.Errorf("-spark must name the directory that holds Spark's jars/, and %q does not", home)
	}
	var jars []string
	for _, entry := range entries {
		for _, prefix := range []string{"spark-", "scala-library-", "scala-reflect-", "netty-", "slf4j-api-", "hadoop-client-api-", "hadoop-common-", "jackson-annotations-", "jackson-databind-", "jsr305-", "kryo-"} {
			if strings.HasPrefix(entry.Name(), prefix) {
				jars = append(jars, filepath.Join(dir, entry.Name()))
			}
		}
	}
	if len(jars) == 0 {
		return nil, fmt.Errorf("%s holds none of Spark's jars", dir)
	}
	return jars, nil
}

// compile leaves the class files in scratch/classes.
func compile(ctx context.Context, scratch string, libraries []string) error {
	if err := os.CopyFS(scratch, sources); err != nil {
		return err
	}
	files, err := fs.Glob(sources, "src/*.java")
	if err != nil {
		return err
	}
	// Spark 3.5 runs on Java 8. JDK 21 warns of that release itself, under "options".
	args := []string{
		"-J-XX:TieredStopAtLevel=1", "--release", "8", "-Xlint:all", "-Xlint:-options", "-Werror", "-proc:none",
		"-encoding", "UTF-8", "-d", "classes", "-cp", strings.Join(libraries, string(os.PathListSeparator)),
	}
	cmd := exec.CommandContext(ctx, "javac", append(args, files...)...)
	cmd.Dir = scratch
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("javac, which must be of JDK 17 or later: %w\n%s", err, output)
	}
	return nil
}

// pack returns a jar of the files, in order of name and with a fixed date.
func pack(classes fs.FS) ([]byte, error) {
	var jar bytes.Buffer
	archive := zip.NewWriter(&jar)
	add := func(name string, content []byte) error {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)})
		if err == nil {
			_, err = w.Write(content)
		}
		return err
	}
	if err := add("META-INF/MANIFEST.MF", []byte("Manifest-Version: 1.0\r\n\r\n")); err != nil {
		return nil, err
	}
	err := fs.WalkDir(classes, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(classes, name)
		if err != nil {
			return err
		}
		return add(name, content)
	})
	if err != nil {
		return nil, err
	}
	err = archive.Close()
	return jar.Bytes(), err
}

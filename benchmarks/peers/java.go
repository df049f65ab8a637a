//go:build linux

package main

import (
	"context"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
)

//go:embed java/*.java
var javaSources embed.FS

// javaCommand returns "java args...", with Spark and our classes on its path. It
// compiles those the first time.
func (l *lab) javaCommand(ctx context.Context, args ...string) (*exec.Cmd, error) {
	dir := l.path("java")
	if _, err := os.Stat(dir); err != nil {
		if err := os.CopyFS(l.root, javaSources); err != nil {
			return nil, err
		}
		sources, _ := filepath.Glob(filepath.Join(dir, "*.java"))
		javac := exec.CommandContext(ctx, "javac", append([]string{"-proc:none", "-cp", l.spark.ClassPath()}, sources...)...)
		if output, err := javac.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("javac: %w\n%s", err, output)
		}
		if err := l.handOver(dir); err != nil {
			return nil, err
		}
	}
	// The heap is that of Spark's daemons and drivers. The last class path counts.
	options := []string{"-Xmx1g", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + dir, "-cp", dir + ":" + l.spark.ClassPath()}
	return l.spark.Java(context.WithoutCancel(ctx), slices.Concat(options, args)...), nil
}

func (s serverSpec) ioMode() string {
	if s.epoll {
		return "EPOLL"
	}
	return "NIO"
}

func (l *lab) sparkCommand(ctx context.Context, spec serverSpec) (*exec.Cmd, error) {
	secret, settings := "", []string{
		"spark.shuffle.io.mode=" + spec.ioMode(),
		fmt.Sprint("spark.shuffle.io.serverThreads=", min(runtime.NumCPU(), 8)), // as Spark's main class sets it
		"spark.shuffle.io.backLog=4096",
	}
	if spec.tls {
		settings = append(settings, "spark.ssl.rpc.enabled=true", "spark.ssl.rpc.openSslEnabled=true", "spark.ssl.rpc.protocol=TLSv1.3",
			"spark.ssl.rpc.certChain="+l.path("cert.pem"), "spark.ssl.rpc.privateKey="+l.path("key.pem"))
	}
	if spec.aes {
		secret = l.secret
		settings = append(settings, "spark.network.crypto.enabled=true", fmt.Sprint("spark.network.crypto.authEngineVersion=", cryptoVersion))
	}
	return l.javaCommand(ctx, append([]string{"Service", dataset.App, secret}, settings...)...)
}

// A javaSession runs plans on Spark's own client, in the lab's one JVM for that.
type javaSession struct {
	jvm         *proc.Process
	target      target
	mode        string
	connections int
	sumsFile    string
}

func (l *lab) openJava(ctx context.Context, t target, spec serverSpec, s setting) (session, error) {
	if l.java == nil {
		cmd, err := l.javaCommand(ctx, "Client", dataset.App, executor)
		if err != nil {
			return nil, err
		}
		if l.java, err = l.start("java-client", cmd); err != nil {
			return nil, err
		}
	}
	sums, err := binary.Append(nil, binary.BigEndian, t.set.Sums)
	j := &javaSession{l.java, t, spec.ioMode(), s.connections, l.path("java", "sums")}
	return j, errors.Join(err, os.WriteFile(j.sumsFile, sums, 0o644), l.handOver(j.sumsFile))
}

func (j *javaSession) run(ctx context.Context, plan load.Plan) (r load.Result, err error) {
	_, port, _ := net.SplitHostPort(j.target.addr)
	set, sums := j.target.set, ""
	if plan.Thorough {
		sums = j.sumsFile
	}
	before, beforeErr := j.jvm.CPU()
	request := []any{port, j.mode, j.connections, plan.Reducers, set.ID.Shuffle, set.Maps, set.Partitions, set.Size, int64(plan.Duration), sums}
	err = j.jvm.Ask(ctx, request, &r.Blocks, &r.Elapsed, &r.P99)
	after, afterErr := j.jvm.CPU()
	r.CPU = after - before
	return r, errors.Join(err, beforeErr, afterErr)
}

// Close leaves the connections to the JVM, which uses them again.
func (*javaSession) Close() error { return nil }

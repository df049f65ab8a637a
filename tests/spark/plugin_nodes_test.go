//go:build linux

package spark

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// Series of /metrics, as patterns.
const (
	sentToSpark   = `sluice_engine_sent_bytes_total\{.*protocol="spark".*\}`
	uploadedBytes = `sluice_store_imported_bytes_total`
	gathers       = `sluice_engine_sent_runs_total\{protocol="spark"\}`
)

// metric returns the sum of a server's series that match the pattern.
func metric(t *testing.T, s *testbin.Server, series string) (sum int64) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	response, err := client.Get("http://" + s.HTTP + "/metrics")
	testenv.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	for _, match := range regexp.MustCompile(`(?m)^`+series+` (\S+)$`).FindAllSubmatch(text, -1) {
		n, err := strconv.ParseFloat(string(match[1]), 64)
		testenv.Must(t, err)
		sum += int64(n)
	}
	return sum
}

// A node is a "sluice serve" for the plug-in.
type node struct {
	*testbin.Server
	dir string
}

type nodes []*node

// startNodes starts a node on each host, all on one port.
func startNodes(t *testing.T, hosts []string, flags ...string) (started nodes) {
	port := "0"
	for _, host := range hosts {
		n := &node{dir: t.TempDir()}
		n.Server = testbin.Start(t, append([]string{"serve", "--dir", n.dir, "--http", "127.0.0.1:0", "--listen", net.JoinHostPort(host, port)}, flags...)...)
		started = append(started, n)
		port = started.port()
	}
	return started
}

func (ns nodes) port() string {
	_, port, _ := net.SplitHostPort(ns[0].Addr)
	return port
}

func (ns nodes) addrs() string {
	var addrs []string
	for _, n := range ns {
		addrs = append(addrs, n.Addr)
	}
	return strings.Join(addrs, ",")
}

func (ns nodes) metric(t *testing.T, series string) (sum int64) {
	for _, n := range ns {
		sum += metric(t, n.Server, series)
	}
	return sum
}

// storePrefix returns the name of an application's directory, "spark+APP+ATTEMPT" with
// the signs escaped, up to its attempt.
func storePrefix(app string) string { return "spark%2b" + app + "%2b" }

// files returns the files of an application's shuffles that match the patterns.
func (ns nodes) files(app, shuffle, name string) (paths []string) {
	for _, n := range ns {
		found, _ := filepath.Glob(filepath.Join(n.dir, storePrefix(app)+"*", "shuffle_"+shuffle, name))
		paths = append(paths, found...)
	}
	return paths
}

// stored returns those of the tasks whose output is on one of the nodes.
func (ns nodes) stored(app, shuffle string, tasks []mapTask) []mapTask {
	return slices.DeleteFunc(slices.Clone(tasks), func(task mapTask) bool {
		return len(ns.files(app, shuffle, fmt.Sprintf("shuffle_%s_%d_0.index", shuffle, task.ID))) == 0
	})
}

// fullest returns the index of the node with most outputs of a shuffle.
func (ns nodes) fullest(t *testing.T, app, shuffle string) (index int) {
	if len(ns.files(app, shuffle, "*.index")) == 0 {
		t.Fatalf("no node has shuffle %s of %s", shuffle, app)
	}
	for i := range ns {
		if len(ns[i:i+1].files(app, shuffle, "*.index")) > len(ns[index:index+1].files(app, shuffle, "*.index")) {
			index = i
		}
	}
	return index
}

// destroy kills a node for good, with its disk.
func (n *node) destroy(t *testing.T) {
	n.Kill()
	testenv.Must(t, os.RemoveAll(n.dir))
}

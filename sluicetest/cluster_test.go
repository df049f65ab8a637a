package sluicetest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/sluicetest"
	"github.com/sluice-shuffle/sluice/tracker"
)

func newKey(t *testing.T) shuffle.Key {
	key, err := shuffle.ParseKey("a secret that is long enough")
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func TestEachNodeHasItsOptionsAndHasJoined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := newKey(t)
		cluster := sluicetest.Start(t, sluicetest.Options{
			Nodes:   20,
			Node:    func(i int, o *sluice.Options) { o.Key, o.Executor = key, fmt.Sprint("executor-", i) },
			Tracker: func(o *sluice.Options) { o.Key = key },
		})
		client, err := tracker.NewClient(cluster.Node(sluicetest.Tracker).Addr(), tracker.ClientOptions{Dial: cluster.Dial, Key: key})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		nodes, err := client.Nodes(t.Context())
		if err != nil || len(nodes) != 21 {
			t.Fatalf("%d nodes have joined: %v", len(nodes), err)
		}
		if got, want := cluster.Node(7).Location(), (shuffle.Location{Executor: "executor-7", Addr: "node7.test:7337"}); got != want {
			t.Errorf("node 7 is %v", got)
		}
	})
}

func TestFaultsAtOnceAndCleanupLeaveNothing(t *testing.T) {
	temp := t.TempDir()
	for _, name := range []string{"TMPDIR", "TMP"} {
		t.Setenv(name, temp)
	}
	inBothModes(t, nil, func(s *scene) {
		s.writeAll(sluice.WriteOptions{})
		if made, _ := os.ReadDir(temp); len(made) != 1 {
			s.t.Errorf("the temporary directory has %v", made)
		}
		var group sync.WaitGroup
		for _, fault := range []func(int){s.Kill, s.Restart, s.Wipe, s.Restart, s.Silence, s.Hear} {
			group.Go(func() {
				for i := range 6 {
					fault(i % 3)
				}
			})
		}
		group.Wait()
		s.Silence(sluicetest.Tracker)
	})
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("files are left: %v", left)
	}
}

func TestMistakesFailTheTestAndNameTheCause(t *testing.T) {
	foreign := t.TempDir()
	precious := filepath.Join(foreign, "precious.txt")
	if err := os.WriteFile(precious, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	start := func(t sluicetest.T, configure func(*sluice.Options)) *sluicetest.Cluster {
		return sluicetest.Start(t, sluicetest.Options{Node: func(_ int, o *sluice.Options) { configure(o) }})
	}
	key := newKey(t)
	for want, mistake := range map[string]func(sluicetest.T){
		"Nodes is negative":              func(t sluicetest.T) { sluicetest.Start(t, sluicetest.Options{Nodes: -1}) },
		"no node 3, only 0 to 2":         func(t sluicetest.T) { sluicetest.Start(t, sluicetest.Options{}).Kill(3) },
		"starting node0.test: invalid":   func(t sluicetest.T) { start(t, func(o *sluice.Options) { o.Advertise = ":1" }) },
		"node0.test did not join":        func(t sluicetest.T) { start(t, func(o *sluice.Options) { o.Key = key }) },
		"which the cluster did not make": func(t sluicetest.T) { start(t, func(o *sluice.Options) { o.Dirs = []string{foreign} }).Wipe(0) },
	} {
		synctest.Test(t, func(t *testing.T) {
			standIn := new(exampleT)
			defer standIn.end()
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %q, want %q", got, want)
				}
			}()
			mistake(standIn)
		})
	}
	if _, err := os.Stat(precious); err != nil {
		t.Error(err)
	}
}

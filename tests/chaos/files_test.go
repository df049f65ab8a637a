//go:build linux

package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// These checks look at the services' directories, and not through the product.

// path returns where a writer commits one of an output's two files.
func (m *model) path(id shuffle.OutputID, extension string) string {
	return filepath.Join(m.homeOf(id.Attempt).dir, relativePath(id, extension))
}

func relativePath(id shuffle.OutputID, extension string) string {
	return filepath.Join(id.App, fmt.Sprint("shuffle_", id.Shuffle), fmt.Sprintf("shuffle_%d_%d_%d.%s", id.Shuffle, id.Map, id.Attempt, extension))
}

// outputs lists the index files of the apps that match a pattern.
func (s *server) outputs(apps string) []string {
	found, _ := filepath.Glob(filepath.Join(s.dir, apps, "*", "*.index"))
	return found
}

func (c *cluster) outputs(apps string) (found []string) {
	for _, s := range c.services {
		found = append(found, s.outputs(apps)...)
	}
	return found
}

// checkKept fails if an output whose commit succeeded has lost a file.
func (d *driver) checkKept(context.Context) error {
	if d.undeleted != nil {
		if err := d.undeleted.checkFiles(); err != nil {
			return err
		}
	}
	return d.checkFiles()
}

func (m *model) checkFiles() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id := range m.acked {
		for _, extension := range []string{"data", "index"} {
			if _, err := os.Stat(m.path(id, extension)); err != nil && !m.damaged[id] {
				return violated("output %v was deleted too early: %w", id, err)
			}
		}
	}
	return nil
}

// awaitCleared waits for the services to delete the app's outputs. Once the run is
// over, it leaves that to checkNothingIsStored.
func (d *driver) awaitCleared(context.Context) error {
	if left := d.outputs(d.id.App); len(left) > 0 && d.going() {
		return pending{fmt.Errorf("files are left: %v", left)}
	}
	return nil
}

// checkNothingIsStored waits for the services, which have no client left, to delete
// every output. What killed processes left half done is for a store's sweep, which
// the test calls so as not to wait a minute for it.
func (r *run) checkNothingIsStored() {
	deadline := time.Now().Add(time.Minute)
	for _, c := range r.clusters() {
		for left := c.outputs("chaos-*"); len(left) > 0; left = c.outputs("chaos-*") {
			if time.Now().After(deadline) {
				r.t.Fatalf("files are left: %v", left)
			}
			time.Sleep(pollEvery)
		}
		for _, s := range c.services {
			s.checkEmptyAfterSweep()
		}
	}
}

func (s *server) checkEmptyAfterSweep() {
	ctx := testenv.Context(s.t)
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{s.dir}})
	testenv.Must(s.t, err)
	defer func() { testenv.Must(s.t, store.Close()) }()
	// The service may still be deleting the last files.
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(pollEvery) {
		testenv.Must(s.t, store.Sweep(ctx))
		var left []string
		for _, pattern := range []string{"chaos-*/*", ".sluice/tmp/*", ".sluice/trash/*"} {
			found, _ := filepath.Glob(filepath.Join(s.dir, pattern))
			left = append(left, found...)
		}
		if len(left) == 0 {
			return
		}
		if time.Now().After(deadline) {
			s.t.Errorf("%s still holds %v", s.name, left)
			return
		}
	}
}

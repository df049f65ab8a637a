package spark_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sluice-shuffle/sluice/blockstore/spark"
)

func Example() {
	ctx := context.Background()
	root, err := os.MkdirTemp("", "spark")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(root)

	// What an executor does: cache a block, and register its directories.
	dirs := []string{filepath.Join(root, "blockmgr-1")}
	path := spark.Path(dirs, 64, "rdd_2_3")
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
	_ = os.WriteFile(path, []byte("cached"), 0o644)

	store, err := spark.Open(ctx, spark.Options{Roots: []string{root}})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	if err := store.Register(ctx, spark.Registration{App: "app-1", Executor: "0", Dirs: dirs, SubDirs: 64}); err != nil {
		log.Fatal(err)
	}

	executor, err := store.Executor("app-1", "0")
	if err != nil {
		log.Fatal(err)
	}
	file, index, err := executor.Open(ctx, spark.File{RDD: true, ID: 2, Map: 3})
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	fmt.Println(filepath.Base(file.Name()), index.Blocks)
	// Output: rdd_2_3 [{0 6}]
}

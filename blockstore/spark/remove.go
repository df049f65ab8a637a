package spark

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Remove deletes files by name and returns how many of them existed. With a data
// file go its checksums, which Spark forgets to name. If any name could lead to
// another directory, nothing is deleted.
func (e *Executor) Remove(ctx context.Context, names []string) (removed int, err error) {
	for _, name := range names {
		if name == "" || name == "." || len(name) > shuffle.MaxNameLen || strings.Contains(name, "..") || strings.ContainsAny(name, `/\`) || !isText(name) {
			return 0, shuffle.ErrInvalid.Errorf(`file name %.300q must be text without "..", slashes or control characters`, name)
		}
	}
	defer e.nextGeneration()
	for _, name := range names {
		if ctx.Err() != nil {
			return removed, ctx.Err()
		}
		existed, failed := e.remove(name)
		if err = cmp.Or(err, failed); existed {
			removed++
		}
		if f, suffix, ok := parseName(name); ok && suffix == dataSuffix {
			for _, algorithm := range algorithms {
				_, failed := e.remove(f.name(checksumSuffix + algorithm))
				err = cmp.Or(err, failed)
			}
		}
	}
	return removed, err
}

func (e *Executor) remove(name string) (existed bool, err error) {
	d, path, err := e.locate(name)
	if err != nil {
		return false, err
	}
	return d.remove(path)
}

func (d directory) remove(path string) (existed bool, err error) {
	if err := d.root.confined(path, (*os.Root).Remove); err != nil {
		return false, unlessLost(d.describe("delete", path, err))
	}
	return true, nil
}

func unlessLost(err error) error {
	if errors.Is(err, shuffle.ErrLost) {
		return nil
	}
	return err
}

// purge deletes the files that Spark keeps in the executor's directories, and the
// directories if that leaves them empty. A client can register any directory under
// a root, so nothing else goes.
func (e *Executor) purge(ctx context.Context) error {
	defer e.nextGeneration()
	err := e.walk(ctx, func(d directory, sub string, names []string) error {
		for _, name := range names {
			switch kind, _, _ := strings.Cut(name, "_"); kind {
			case "shuffle", "rdd", "broadcast", "temp", "taskresult":
				if _, err := d.remove(filepath.Join(sub, name)); err != nil {
					return err
				}
			}
		}
		_, _ = d.remove(sub) // fails unless empty
		return nil
	})
	for _, d := range e.dirs {
		if err == nil && d.root != nil && d.Path != d.root.path {
			_, _ = d.remove(d.Path) // likewise
		}
	}
	return err
}

// Package tempdir makes the directory of a private store, and deletes
// those that killed nodes have left behind.
//
// Each directory holds an owner file, which its process keeps locked. The system
// drops the lock however the process ends, so a directory is abandoned if its
// owner file can be locked. One without that file is never deleted: it may belong
// to a live node of an older version, or have been emptied under its node.
package tempdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

const (
	prefix    = "sluice-node-"
	ownerName = ".owner" // no app's directory has a dot in its name
)

// held has the owner files of this process as its keys. The garbage collector
// would otherwise close, and so unlock, one whose remove function was dropped.
var held sync.Map

// New deletes this user's abandoned directories in parent, as far as it can, and
// makes a new one. Remove deletes that one with all that it holds, and may be called
// more than once. An empty parent is the system's temporary directory; any other is
// made if it is missing.
func New(parent string) (path string, remove func() error, err error) {
	if parent == "" {
		parent = os.TempDir()
	} else if err := os.MkdirAll(parent, 0o777); err != nil {
		return "", nil, err
	}
	clearAbandoned(parent)
	path, err = os.MkdirTemp(parent, prefix)
	if err != nil {
		return "", nil, err
	}
	owner, err := claim(path)
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(path))
	}
	held.Store(owner, nil)
	return path, sync.OnceValue(func() error {
		defer held.Delete(owner)
		return removeDir(path, owner)
	}), nil
}

// claim makes and locks the owner file. The file is empty until it is locked, and
// other processes leave an empty one alone.
func claim(dir string) (*os.File, error) {
	owner, err := os.Create(filepath.Join(dir, ownerName))
	if err != nil {
		return nil, err
	}
	err = os.NewSyscallError("lock", tryLock(owner))
	if err == nil {
		_, err = owner.WriteString("A Sluice node keeps this file locked while it uses the directory.\n")
	}
	if err != nil {
		return nil, errors.Join(err, owner.Close())
	}
	return owner, nil
}

// clearAbandoned reports no error, because what others left must not keep a node
// from starting. The next node tries again.
func clearAbandoned(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.IsDir() {
			continue
		}
		if info, err := entry.Info(); err != nil || !isOurs(info) {
			continue
		}
		dir := filepath.Join(parent, entry.Name())
		if owner := lockAbandoned(dir); owner != nil {
			_ = removeDir(dir, owner)
		}
	}
}

// lockAbandoned returns the locked owner file of an abandoned directory, or nil.
func lockAbandoned(dir string) *os.File {
	name := filepath.Join(dir, ownerName)
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	owner, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	if tryLock(owner) != nil {
		_ = owner.Close()
		return nil
	}
	return owner
}

// removeDir deletes a directory and closes its owner file. That file goes last,
// so that the next node finishes a deletion that is cut short.
func removeDir(dir string, owner *os.File) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != ownerName {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	_ = owner.Close() // Windows deletes no open file
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(dir)
}

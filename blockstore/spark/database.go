package spark

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// The database is a bbolt file. Its bucket "meta" has the key "version". Its
// bucket "executors" maps APP NUL EXECUTOR to a record in JSON.
const (
	databaseName    = "spark-executors.db"
	databaseVersion = "1"
)

var metaBucket, executorBucket, versionKey = []byte("meta"), []byte("executors"), []byte("version")

type record struct {
	App      string      `json:"app"`
	Executor string      `json:"executor"`
	SubDirs  int         `json:"sub_dirs"`
	Dirs     []dirRecord `json:"dirs"`
}

type dirRecord struct {
	Given   string `json:"given"`    // as the executor named it
	Path    string `json:"path"`     // without symbolic links
	Mount   string `json:"mount"`    // see root.mountOf
	MountID uint64 `json:"mount_id"` // 0 if unknown
}

func (r record) id() executorID { return executorID{r.App, r.Executor} }

func (r record) pathBytes() (n int64) {
	for _, d := range r.Dirs {
		n += int64(len(d.Given))
	}
	return n
}

func (r record) uses(top *root) bool {
	return slices.ContainsFunc(r.Dirs, func(d dirRecord) bool {
		_, ok := within(top.path, d.Path)
		return ok
	})
}

func (id executorID) key() []byte { return []byte(id.app + "\x00" + id.executor) }

func parseRecord(value []byte) (record, error) {
	var rec record
	if err := json.Unmarshal(value, &rec); err != nil {
		return record{}, err
	}
	reg := Registration{App: rec.App, Executor: rec.Executor, SubDirs: rec.SubDirs}
	for _, dir := range rec.Dirs {
		if !filepath.IsAbs(dir.Path) || filepath.Clean(dir.Path) != dir.Path {
			return record{}, fmt.Errorf("%q is no clean absolute path", dir.Path)
		}
		reg.Dirs = append(reg.Dirs, dir.Given)
	}
	return rec, reg.validate()
}

// A database stores registrations. A nil one stores nothing.
type database struct{ bolt *bbolt.DB }

func openDatabase(dir string) (db *database, records []record, err error) {
	path := filepath.Join(dir, databaseName)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil { // how bbolt reports a damaged page
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			_ = db.close()
			db, err = nil, describeDatabase(path, err)
		}
	}()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, nil, err
	}
	// The wait covers a predecessor that is still exiting.
	bolt, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: 3 * time.Second})
	if err != nil {
		return nil, nil, err
	}
	db, fresh := &database{bolt}, false
	err = bolt.View(func(tx *bbolt.Tx) (err error) {
		if fresh = tx.Bucket(metaBucket) == nil; !fresh {
			records, err = readRecords(tx)
		}
		return err
	})
	if err == nil && fresh {
		err = bolt.Update(initialize)
	}
	return db, records, err
}

func initialize(tx *bbolt.Tx) error {
	meta, err := tx.CreateBucket(metaBucket)
	if err != nil {
		return err
	}
	if _, err := tx.CreateBucket(executorBucket); err != nil {
		return err
	}
	return meta.Put(versionKey, []byte(databaseVersion))
}

func readRecords(tx *bbolt.Tx) (records []record, err error) {
	if version := tx.Bucket(metaBucket).Get(versionKey); string(version) != databaseVersion {
		return nil, shuffle.ErrUnsupported.Errorf("format version %q was written by a newer release", version)
	}
	err = tx.Bucket(executorBucket).ForEach(func(key, value []byte) error {
		rec, err := parseRecord(value)
		if err != nil {
			return fmt.Errorf("record %q: %s", key, err.Error())
		}
		records = append(records, rec)
		return nil
	})
	return records, err
}

func describeDatabase(path string, err error) error {
	switch _, system := errors.AsType[syscall.Errno](err); {
	case errors.Is(err, bolterrors.ErrTimeout):
		return shuffle.ErrBusy.Errorf("%s is in use by another service; give each its own directory", path)
	case errors.Is(err, shuffle.ErrUnsupported):
		return fmt.Errorf("%s: %w", path, err)
	case system:
		return shuffle.ErrIO.Errorf("opening %s: %w", path, err)
	}
	return shuffle.ErrCorrupt.Errorf("%s: %w; move it away to start without the registrations of running Spark apps", path, err)
}

func (db *database) update(change func(*bbolt.Bucket) error) error {
	if db == nil {
		return nil
	}
	if err := db.bolt.Update(func(tx *bbolt.Tx) error { return change(tx.Bucket(executorBucket)) }); err != nil {
		return shuffle.ErrIO.Errorf("writing %s: %w", db.bolt.Path(), err)
	}
	return nil
}

func (db *database) put(rec record) error {
	return db.update(func(b *bbolt.Bucket) error {
		value, err := json.Marshal(rec)
		if err != nil {
			return err
		}
		return b.Put(rec.id().key(), value)
	})
}

func (db *database) delete(ids []executorID) error {
	return db.update(func(b *bbolt.Bucket) error {
		for _, id := range ids {
			if err := b.Delete(id.key()); err != nil {
				return err
			}
		}
		return nil
	})
}

func (db *database) close() error {
	if db == nil {
		return nil
	}
	return db.bolt.Close()
}

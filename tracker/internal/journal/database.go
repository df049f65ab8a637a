package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker/internal/state"
)

// The file has one bucket, whose name gives the format's version. bbolt checks
// only its own header, so each value ends in the CRC32C of its key and of the
// rest of itself, and the bucket's sequence is the number of records.
const (
	fileName = "tracker.db"
	bucket   = "sluice-tracker-v1"
	lockWait = 500 * time.Millisecond // long enough for a killed tracker to let go
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

type database struct {
	path string
	bolt *bbolt.DB
}

func openDatabase(dir string) (*database, error) {
	d := &database{path: filepath.Join(dir, fileName)}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, d.wrap(err)
	}
	var file *os.File
	err := d.guard(func() (err error) {
		d.bolt, err = bbolt.Open(d.path, 0o600, &bbolt.Options{
			Timeout: lockWait, FreelistType: bbolt.FreelistMapType,
			OpenFile: func(name string, flag int, mode os.FileMode) (f *os.File, err error) {
				file, err = os.OpenFile(name, flag, mode)
				return file, err
			},
		})
		if err != nil {
			return err
		}
		return d.prepare(dir)
	})
	switch {
	case err == nil:
		return d, nil
	case d.bolt != nil:
		_ = d.bolt.Close()
	case file != nil: // bbolt leaves it open if it panics
		_ = file.Close()
	}
	return nil, err
}

// prepare makes the bucket in a new file, and refuses a file of another format.
func (d *database) prepare(dir string) error {
	var first string
	err := d.bolt.View(func(tx *bbolt.Tx) error {
		name, _ := tx.Cursor().First()
		first = string(name)
		return nil
	})
	switch {
	case err != nil || first == bucket:
		return err
	case first != "":
		return shuffle.ErrUnsupported.Errorf("it holds %.100q, and this release reads %q", first, bucket)
	}
	err = d.bolt.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte(bucket))
		return err
	})
	if err != nil {
		return err
	}
	return syncDir(dir)
}

// syncDir makes the name of a new file survive a loss of power.
func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// guard runs f, and turns the ways in which bbolt meets a damaged page, a panic
// or a fault in its mapping, into an error.
func (d *database) guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = d.wrap(shuffle.ErrCorrupt.Errorf("%v", cause))
		}
	}()
	return d.wrap(f())
}

// A fileError says which file an error that has its Kind is about.
type fileError struct {
	path string
	error
}

func (e fileError) Error() string { return "tracker database " + e.path + ": " + e.error.Error() }
func (e fileError) Unwrap() error { return e.error }

func (d *database) wrap(err error) error {
	switch {
	case err == nil:
		return nil
	case shuffle.KindOf(err) != shuffle.ErrInternal:
	case errors.Is(err, bolterrors.ErrTimeout):
		err = shuffle.ErrBusy.Errorf("another tracker has it open: stop that one, or use another directory")
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum), errors.Is(err, bolterrors.ErrVersionMismatch):
		err = shuffle.ErrCorrupt.Errorf("%w", err)
	case strings.Contains(err.Error(), syscall.ENOSPC.Error()): // bbolt does not always wrap the cause
		err = shuffle.ErrNoSpace.Errorf("%w", err)
	default:
		err = shuffle.ErrIO.Errorf("%w", err)
	}
	return fileError{d.path, err}
}

func (d *database) each(record func(key, value []byte) error) error {
	return d.guard(func() error {
		return d.bolt.View(func(tx *bbolt.Tx) error {
			b := tx.Bucket([]byte(bucket))
			var n uint64
			var last []byte
			c := b.Cursor()
			for key, value := c.First(); key != nil; key, value = c.Next() {
				end := len(value) - crc32.Size
				if end < 0 || checksum(key, value[:end]) != binary.BigEndian.Uint32(value[end:]) || bytes.Compare(last, key) >= 0 {
					return shuffle.ErrCorrupt.Errorf("record %.300q fails its checksum, or is out of order", key)
				}
				if err := record(key, value[:end]); err != nil {
					return err
				}
				n, last = n+1, key
			}
			if n != b.Sequence() {
				return shuffle.ErrCorrupt.Errorf("it has %d records of %d", n, b.Sequence())
			}
			return nil
		})
	})
}

// commit applies changes in one transaction. After an error all or none of them
// are stored, and applying them again is harmless.
func (d *database) commit(changes []state.Change) error {
	return d.guard(func() error {
		return d.bolt.Update(func(tx *bbolt.Tx) error {
			b := tx.Bucket([]byte(bucket))
			records := b.Sequence()
			for _, change := range changes {
				if change.Value == nil {
					n, err := deletePrefix(b, change.Key)
					if err != nil {
						return err
					}
					records -= n
					continue
				}
				if b.Get(change.Key) == nil {
					records++
				}
				value := append(make([]byte, 0, len(change.Value)+crc32.Size), change.Value...)
				if err := b.Put(change.Key, binary.BigEndian.AppendUint32(value, checksum(change.Key, value))); err != nil {
					return err
				}
			}
			return b.SetSequence(records)
		})
	})
}

func deletePrefix(b *bbolt.Bucket, prefix []byte) (uint64, error) {
	var keys [][]byte // collected first: a cursor skips records when one is deleted under it
	c := b.Cursor()
	for key, _ := c.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = c.Next() {
		keys = append(keys, key)
	}
	for _, key := range keys {
		if err := b.Delete(key); err != nil {
			return 0, err
		}
	}
	return uint64(len(keys)), nil
}

func (d *database) close() error { return d.wrap(d.bolt.Close()) }

//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func tryLock(fd uintptr) (bool, error) {
	_, err := again(func() (int, error) { return 0, unix.Flock(int(fd), unix.LOCK_EX|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}

func unlock(fd uintptr) { _ = unix.Flock(int(fd), unix.LOCK_UN) }

func space(path string) (free, total int64, err error) {
	var stat unix.Statfs_t
	if _, err := again(func() (int, error) { return 0, unix.Statfs(path, &stat) }); err != nil {
		return 0, 0, err
	}
	return int64(stat.Bavail) * blockSize(&stat), int64(stat.Blocks) * blockSize(&stat), nil
}

func volumeOf(path string) (Volume, error) {
	var stat unix.Stat_t
	if _, err := again(func() (int, error) { return 0, unix.Lstat(path, &stat) }); err != nil {
		return Volume{}, err
	}
	return Volume{Device: uint64(stat.Dev), Mount: mountID(path)}, nil //nolint:unconvert // its type varies
}

// trustedOwner reports whether a file belongs to its former owner, to this
// process's user or to root.
func trustedOwner(was, now fs.FileInfo) bool {
	owner := now.Sys().(*syscall.Stat_t).Uid
	return owner == was.Sys().(*syscall.Stat_t).Uid || int(owner) == os.Geteuid() || owner == 0
}

func syncDir(f *os.File) error { return f.Sync() }

// Writable reports whether this process may make files in a directory.
func (d Dir) Writable(name string) bool { return !IsDenied(unix.Access(d.Abs(name), unix.W_OK)) }

// IsFull reports whether err says that a disk or a quota is used up.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// IsDenied reports whether err comes of permissions or of a read-only mount.
func IsDenied(err error) bool { return errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) }

// IsExhausted reports whether the process, not the disk, has run out of
// something.
func IsExhausted(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

func allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

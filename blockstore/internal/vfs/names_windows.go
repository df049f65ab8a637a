package vfs

import (
	"os"
	"path"
)

func (d Dir) create(name string) (file *os.File, err error) {
	err = d.within("create", name, func(root *os.Root) (err error) {
		file, err = root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
		return err
	})
	return file, err
}

func (d Dir) openDir(op, name string) (dir *os.File, err error) {
	err = d.within(op, name, func(root *os.Root) error {
		if err := d.plainDir(name); err != nil {
			return err
		}
		dir, err = root.Open(name)
		return err
	})
	return dir, err
}

func (d Dir) mkdir(name string) error {
	return d.within("mkdir", name, func(root *os.Root) error { return root.Mkdir(name, 0o777) })
}

func (d Dir) rename(from, to string) error {
	return d.within("rename", to, func(root *os.Root) error {
		if err := d.plainDir(path.Dir(from)); err != nil {
			return err
		}
		return root.Rename(from, to)
	})
}

func (d Dir) remove(name string) error {
	return d.within("remove", name, func(root *os.Root) error { return root.Remove(name) })
}

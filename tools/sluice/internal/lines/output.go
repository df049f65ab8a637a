package lines

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// ErrExists marks an output folder that holds something already.
var ErrExists = errors.New("the output must be a new or empty folder")

// stagingName is the folder, within the output folder, that holds the parts until
// all are whole. Making it also keeps a second run out.
const stagingName = ".incomplete"

// An output is the folder of parts.
type output struct {
	dir     string
	staging string
	made    []string // folders that did not exist, innermost first
	parts   int
}

func partName(part int) string { return fmt.Sprintf("part-%05d", part) }

func createOutput(dir string, parts int) (*output, error) {
	dir, err := cli.CleanPath(dir)
	if err != nil {
		return nil, err
	}
	o := &output{dir: dir, staging: filepath.Join(dir, stagingName), parts: parts}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%w, but %q is a file", ErrExists, dir)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		o.made = append(o.made, dir)
	}
	err = os.MkdirAll(o.dir, 0o777)
	if err == nil {
		err = o.checkEmpty("")
	}
	if err == nil {
		err = os.Mkdir(o.staging, 0o777)
	}
	if err != nil {
		o.removeMade()
		return nil, err
	}
	return o, nil
}

// checkEmpty fails if the folder has an entry other than the one named.
func (o *output) checkEmpty(but string) error {
	dir, err := os.Open(o.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	switch names = slices.DeleteFunc(names, func(name string) bool { return name == but }); {
	case len(names) == 0:
		return nil
	case slices.Contains(names, stagingName):
		return fmt.Errorf("%w, but %q holds the work of a shuffle that is running or was killed", ErrExists, o.dir)
	}
	return fmt.Errorf("%w, but %q holds %q", ErrExists, o.dir, names[0])
}

// publish moves the parts into place, the first of them last.
func (o *output) publish() error {
	if err := o.checkEmpty(stagingName); err != nil {
		return err
	}
	for part := o.parts - 1; part >= 0; part-- {
		if err := os.Rename(filepath.Join(o.staging, partName(part)), filepath.Join(o.dir, partName(part))); err != nil {
			for part++; part < o.parts; part++ {
				_ = os.Remove(filepath.Join(o.dir, partName(part)))
			}
			return err
		}
	}
	return os.Remove(o.staging)
}

// abandon leaves things as createOutput found them.
func (o *output) abandon() error {
	defer o.removeMade()
	return os.RemoveAll(o.staging)
}

func (o *output) removeMade() {
	for _, dir := range o.made {
		_ = os.Remove(dir) // fails if others have put something there
	}
}

// A part is an output file being written. Callers append to buf, and end each
// line with endLine.
type part struct {
	file     *os.File
	buf      []byte
	progress func(lines int64)

	written int64 // lines of output
	covered int64 // the lines of input that they stand for
	shown   int64 // how many of those progress knows of
}

const partBuffer = 128 << 10

func (o *output) create(number int, buf []byte, progress func(int64)) (*part, error) {
	file, err := os.OpenFile(filepath.Join(o.staging, partName(number)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return &part{file: file, buf: buf[:0], progress: progress}, err
}

// endLine ends a line that stands for n lines of input.
func (p *part) endLine(n int64) error {
	p.written, p.covered = p.written+1, p.covered+n
	if p.buf = append(p.buf, '\n'); len(p.buf) < partBuffer {
		return nil
	}
	return p.flush()
}

func (p *part) flush() error {
	_, err := p.file.Write(p.buf)
	p.progress(p.covered - p.shown)
	p.buf, p.shown = p.buf[:0], p.covered
	return err
}

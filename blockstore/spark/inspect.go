package spark

import (
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Report is what [Inspect] found out about a map output.
type Report struct {
	// The paths of its files. ChecksumPath is empty if none was found; DataPath
	// too, if the map wrote nothing.
	IndexPath, DataPath, ChecksumPath string

	Index     *shuffle.Index
	DataLen   int64  // of the file; the index may say otherwise
	Algorithm string // of the checksums; without them only lengths were checked
	Damaged   []int  // partitions that are cut short or fail their checksum
}

// Inspect reads a whole map output and checks it. Paths name its files (.index,
// .data, .checksum.ALGORITHM) in any order. One is enough if the others lie beside
// it or under the same executor directory; Spark may have put them on other disks.
//
// If the index is sound but the data is not, Inspect returns both the report and
// ErrCorrupt.
func Inspect(ctx context.Context, paths ...string) (*Report, error) {
	r, err := gather(paths)
	if err != nil {
		return nil, err
	}
	b, err := readTable(r.IndexPath)
	if err != nil {
		return nil, err
	}
	if r.Index, err = ParseIndex(b); err != nil {
		return nil, inFile(r.IndexPath, err)
	}
	want := dataLen(r.Index)
	if r.DataPath == "" {
		if want > 0 {
			return nil, shuffle.ErrLost.Errorf("found no data file for %s; name it too, if it is on another disk", r.IndexPath)
		}
		return r, nil
	}
	if err := r.check(ctx); err != nil {
		return nil, err
	}
	switch {
	case r.DataLen != want:
		return r, shuffle.ErrCorrupt.Errorf("%s has %d bytes, but its index says %d", r.DataPath, r.DataLen, want)
	case len(r.Damaged) > 0:
		return r, shuffle.ErrCorrupt.Errorf("%s: %d of %d partitions fail their checksum, first partition %d",
			r.DataPath, len(r.Damaged), len(r.Index.Blocks), r.Damaged[0])
	}
	return r, nil
}

// gather sorts the given files by their suffix, and looks for the rest.
func gather(paths []string) (*Report, error) {
	r := new(Report)
	for _, path := range paths {
		var slot *string
		switch _, algorithm, isChecksum := strings.Cut(filepath.Base(path), checksumSuffix); {
		case isChecksum:
			slot, r.Algorithm = &r.ChecksumPath, algorithm
		case strings.HasSuffix(path, indexSuffix):
			slot = &r.IndexPath
		case strings.HasSuffix(path, dataSuffix):
			slot = &r.DataPath
		default:
			return nil, shuffle.ErrInvalid.Errorf("%s is not an .index, .data or .checksum file", path)
		}
		if *slot != "" && *slot != path {
			return nil, shuffle.ErrInvalid.Errorf("both %s and %s were named; name the files of one output", *slot, path)
		}
		*slot = path
	}
	for _, path := range paths {
		stem, _, _ := strings.Cut(filepath.Base(path), ".")
		dirs := neighbours(filepath.Dir(path))
		find := func(found *string, suffix string) bool {
			for i := 0; i < len(dirs) && *found == ""; i++ {
				if _, _, err := identify(filepath.Join(dirs[i], stem+suffix)); err == nil {
					*found = filepath.Join(dirs[i], stem+suffix)
					return true
				}
			}
			return false
		}
		find(&r.IndexPath, indexSuffix)
		find(&r.DataPath, dataSuffix)
		for _, algorithm := range algorithms {
			if find(&r.ChecksumPath, checksumSuffix+algorithm) {
				r.Algorithm = algorithm
			}
		}
	}
	if r.IndexPath == "" {
		return nil, shuffle.ErrLost.Errorf("found no index for %q; name it too, if it is on another disk", paths)
	}
	return r, nil
}

// neighbours returns dir and, if it is one of an executor's subdirectories, the
// others.
func neighbours(dir string) []string {
	dirs, parent := []string{dir}, filepath.Join(dir, "..")
	if abs, err := filepath.Abs(dir); err == nil && isSubDir(filepath.Base(abs)) {
		entries, _ := os.ReadDir(parent) // what cannot be listed is reported as not found
		for _, entry := range entries {
			if isSubDir(entry.Name()) {
				dirs = append(dirs, filepath.Join(parent, entry.Name()))
			}
		}
	}
	return dirs
}

func (r *Report) check(ctx context.Context) error {
	data, size, err := openAnywhere(r.DataPath)
	if err != nil {
		return err
	}
	defer data.Close()
	r.DataLen = size
	intact := func(int) (bool, error) { return true, nil }
	if r.ChecksumPath != "" {
		if intact, err = r.verifier(ctx, data); err != nil {
			return err
		}
	}
	for p, block := range r.Index.Blocks {
		if block.Length == 0 {
			continue
		}
		ok := block.Offset+block.Length <= size
		if ok {
			if ok, err = intact(p); err != nil {
				return err
			}
		}
		if !ok {
			r.Damaged = append(r.Damaged, p)
		}
	}
	return nil
}

func (r *Report) verifier(ctx context.Context, data *os.File) (func(partition int) (bool, error), error) {
	h, err := newHash(r.Algorithm)
	if err != nil {
		return nil, err
	}
	sums, err := readTable(r.ChecksumPath)
	if err != nil {
		return nil, err
	}
	if len(sums) != 8*len(r.Index.Blocks) {
		return nil, shuffle.ErrCorrupt.Errorf("%s has %d bytes for %d partitions", r.ChecksumPath, len(sums), len(r.Index.Blocks))
	}
	return func(p int) (bool, error) {
		sum, err := checksum(ctx, h, data, r.Index.Blocks[p])
		return sum == int64(binary.BigEndian.Uint64(sums[8*p:])), err
	}, nil
}

// openAnywhere opens a file that the operator named.
func openAnywhere(path string) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|noWait, 0)
	if isMissing(err) {
		return nil, 0, shuffle.ErrLost.Errorf("%w", err)
	} else if err != nil {
		return nil, 0, shuffle.ErrIO.Errorf("%w", err)
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, 0, shuffle.ErrIO.Errorf("%w", err)
	}
	return file, info.Size(), nil
}

// readTable reads an index or checksum file.
func readTable(path string) ([]byte, error) {
	file, size, err := openAnywhere(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if size > 8*(shuffle.MaxPartitions+1) {
		return nil, shuffle.ErrLimit.Errorf("%s is too long for the limit of %d partitions", path, shuffle.MaxPartitions)
	}
	b := make([]byte, size)
	return b, readAt(file, b, 0)
}

package spark

import (
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf16"
)

// A File names a map output or a cached RDD block.
type File struct {
	RDD bool
	ID  int32 // of the shuffle or the RDD
	Map int64 // Spark's map id, or the RDD's partition
}

const (
	dataSuffix     = ".data"
	indexSuffix    = ".index"
	checksumSuffix = ".checksum."
)

// String returns the name of an RDD block's file, or what the names of a map
// output's files start with.
func (f File) String() string { return f.name("") }

func (f File) name(suffix string) string { return string(f.appendName(make([]byte, 0, 64), suffix)) }

// appendName appends a file name. An RDD block has one file, with no suffix.
func (f File) appendName(b []byte, suffix string) []byte {
	prefix := "shuffle_"
	if f.RDD {
		prefix = "rdd_"
	}
	b = strconv.AppendInt(append(strconv.AppendInt(append(b, prefix...), int64(f.ID), 10), '_'), f.Map, 10)
	if f.RDD {
		return b
	}
	return append(append(b, "_0"...), suffix...)
}

// parseName reads the name of one of a map output's files.
func parseName(name string) (f File, suffix string, ok bool) {
	stem, _, _ := strings.Cut(name, ".")
	parts := strings.SplitN(stem, "_", 4)
	if len(parts) != 4 {
		return File{}, "", false
	}
	id, _ := strconv.ParseUint(parts[1], 10, 31)
	mapID, _ := strconv.ParseUint(parts[2], 10, 63)
	f = File{ID: int32(id), Map: int64(mapID)}
	return f, name[len(stem):], f.String() == stem
}

// Path returns where Spark puts the named file, given an executor's directories
// and spark.diskStore.subDirectories. Without any of either it returns "".
func Path(dirs []string, subDirs int, name string) string {
	if len(dirs) == 0 || subDirs < 1 {
		return ""
	}
	dir, sub := place(name, len(dirs), subDirs)
	return filepath.Join(dirs[dir], fmt.Sprintf("%02x", sub), name)
}

// place spreads names over directories by Java's String.hashCode.
func place(name string, dirs, subDirs int) (dir, sub int) {
	var h int32
	for _, r := range name {
		if r > math.MaxUint16 {
			high, low := utf16.EncodeRune(r)
			h, r = 31*h+high, low
		}
		h = 31*h + r
	}
	if h == math.MinInt32 {
		h = 0
	}
	n := int(max(h, -h))
	return n % dirs, n / dirs % subDirs
}

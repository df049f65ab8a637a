// Package inspect explains and verifies one map output on disk, Sluice's or
// Spark's, with the decoders that the servers use.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// maxIndex is above the size of any index within the limits.
const maxIndex = 128 << 20

// A Report describes an output whose index is sound.
type Report struct {
	Format       string  `json:"format"` // "sluice" or "spark"
	Index        string  `json:"index"`
	Data         string  `json:"data"`
	ChecksumFile string  `json:"checksum_file,omitempty"`
	Checksums    string  `json:"checksums"` // the algorithm; "" if only lengths were checked
	Content      string  `json:"content_id,omitempty"`
	Metadata     []byte  `json:"metadata,omitempty"`
	Bytes        int64   `json:"bytes"`      // as the index has it
	FileBytes    int64   `json:"file_bytes"` // of the data file
	Damaged      []int   `json:"damaged"`    // partitions
	Blocks       []Block `json:"partitions"`
}

// A Block is where one partition lies in the data file.
type Block struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// Output reads the whole output that the paths belong to. Damage to its data is
// no error here: see [Report.Err].
func Output(ctx context.Context, paths []string) (*Report, error) {
	var indexPath, dataPath, stem string
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a regular file; name an .index or .data file", path)
		}
		if name, ok := strings.CutSuffix(path, ".index"); ok && indexPath == "" {
			indexPath, stem = path, name
		} else if name, ok := strings.CutSuffix(path, ".data"); ok && dataPath == "" {
			dataPath, stem = path, name
		} else if !strings.Contains(info.Name(), ".checksum.") {
			return nil, fmt.Errorf("unexpected %s; name the .index, .data or .checksum files of one output", path)
		}
	}
	indexPath, dataPath = cmp.Or(indexPath, stem+".index"), cmp.Or(dataPath, stem+".data")

	// Only Spark keeps an index apart from its data.
	info, err := os.Stat(indexPath)
	if stem == "" || errors.Is(err, fs.ErrNotExist) {
		return sparkOutput(ctx, paths)
	}
	if err == nil && info.Size() > maxIndex {
		return nil, shuffle.ErrLimit.Errorf("%s has %d bytes, more than any index", indexPath, info.Size())
	}
	encoded, err := os.ReadFile(indexPath)
	if err != nil {
		return nil, err
	}
	index, notOurs := blockstore.ParseIndex(encoded)
	if notOurs == nil {
		return nativeOutput(ctx, index, indexPath, dataPath)
	}
	if _, notSparks := spark.ParseIndex(encoded); notSparks != nil {
		return nil, fmt.Errorf("%s is no sound index\n  as Sluice's: %w\n  as Spark's: %w", indexPath, notOurs, notSparks)
	}
	return sparkOutput(ctx, paths)
}

func nativeOutput(ctx context.Context, index *shuffle.Index, indexPath, dataPath string) (*Report, error) {
	data, err := os.Open(dataPath)
	if err != nil {
		return nil, err
	}
	defer data.Close()
	info, err := data.Stat()
	if err != nil {
		return nil, err
	}
	damaged, err := blockstore.Verify(ctx, data, index)
	if err != nil {
		return nil, err
	}
	r := &Report{
		Format: "sluice", Index: indexPath, Data: dataPath, FileBytes: info.Size(),
		Checksums: "CRC32C", Content: index.Content.String(), Metadata: index.Metadata,
	}
	return r.with(index, damaged), nil
}

func sparkOutput(ctx context.Context, paths []string) (*Report, error) {
	found, err := spark.Inspect(ctx, paths...)
	if found == nil {
		return nil, err
	}
	r := &Report{
		Format: "spark", Index: found.IndexPath, Data: found.DataPath, FileBytes: found.DataLen,
		Checksums: found.Algorithm, ChecksumFile: found.ChecksumPath,
	}
	return r.with(found.Index, found.Damaged), nil
}

func (r *Report) with(index *shuffle.Index, damaged []int) *Report {
	r.Damaged, r.Blocks = append([]int{}, damaged...), make([]Block, len(index.Blocks))
	for p, block := range index.Blocks {
		r.Blocks[p], r.Bytes = Block(block), max(r.Bytes, block.Offset+block.Length)
	}
	return r
}

// Err returns what is wrong with the data file, or nil.
func (r *Report) Err() error {
	const shown = 20
	var faults []string
	if r.FileBytes != r.Bytes {
		faults = append(faults, fmt.Sprintf("it has %d bytes, but its index says %d", r.FileBytes, r.Bytes))
	}
	if n := len(r.Damaged); n == 1 {
		faults = append(faults, fmt.Sprintf("partition %d is damaged", r.Damaged[0]))
	} else if n > shown {
		faults = append(faults, fmt.Sprintf("partitions %v and %d more are damaged", r.Damaged[:shown], n-shown))
	} else if n > 0 {
		faults = append(faults, fmt.Sprintf("partitions %v are damaged", r.Damaged))
	}
	if len(faults) == 0 {
		return nil
	}
	return shuffle.ErrCorrupt.Errorf("%s: %s", r.Data, strings.Join(faults, "; "))
}

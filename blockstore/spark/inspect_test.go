package spark_test

import (
	"encoding/binary"
	"os"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func offsets(list ...int64) (b []byte) {
	for _, offset := range list {
		b = binary.BigEndian.AppendUint64(b, uint64(offset))
	}
	return b
}

func TestParseIndex(t *testing.T) {
	index, err := spark.ParseIndex(offsets(0, 5, 5, 1<<33))
	testenv.Must(t, err)
	if want := []shuffle.Extent{{Length: 5}, {Offset: 5}, {Offset: 5, Length: 1<<33 - 5}}; !slices.Equal(index.Blocks, want) {
		t.Errorf("got %v", index.Blocks)
	}
	for _, b := range [][]byte{nil, {0}, offsets(1, 2), offsets(0, 5, 4), offsets(0, -1), offsets(0, 1<<63-1)} {
		wantKind(t, second(spark.ParseIndex(b)), shuffle.ErrCorrupt, "")
	}
}

func FuzzParseIndex(f *testing.F) {
	f.Add(offsets(0, 5, 5, 1<<33))
	f.Fuzz(func(t *testing.T, b []byte) {
		if index, err := spark.ParseIndex(b); err == nil && (index.Validate() != nil || len(index.Blocks) != len(b)/8-1) {
			t.Fatalf("%x gave %v", b, index.Blocks)
		}
	})
}

func TestChecksums(t *testing.T) {
	// The standard check values: each algorithm's sum of "123456789".
	for algorithm, check := range map[string]int64{"ADLER32": 0x091e01de, "CRC32": 0xcbf43926, "CRC32C": 0xe3069283} {
		_, e, l, _ := setUp(t, spark.Options{})
		l.Checksum = algorithm
		testenv.Must(t, l.WriteMap(2, 5, 2, func(int) []byte { return []byte("123456789") }))
		testenv.Must(t, l.WriteFile(dataName, []byte("123456789123456780")))
		for p, intact := range []bool{true, false} {
			if stored, actual, err := e.Checksums(t.Context(), written, p, algorithm); stored != check || (actual == check) != intact || err != nil {
				t.Errorf("%s of partition %d: %x, %x, %v", algorithm, p, stored, actual, err)
			}
		}
		report, err := spark.Inspect(t.Context(), l.Path("shuffle_2_5_0.checksum."+algorithm))
		if wantKind(t, err, shuffle.ErrCorrupt, "partition 1"); !slices.Equal(report.Damaged, []int{1}) || report.Algorithm != algorithm {
			t.Errorf("%+v", report)
		}
		_, _, err = e.Checksums(t.Context(), written, 2, algorithm)
		wantKind(t, err, shuffle.ErrInvalid, "range")
		_, _, err = e.Checksums(t.Context(), written, 0, "../"+algorithm)
		wantKind(t, err, shuffle.ErrUnsupported, "algorithm")
	}
}

func TestInspect(t *testing.T) {
	_, _, l, _ := setUp(t, spark.Options{})
	report, err := spark.Inspect(t.Context(), l.Path(dataName))
	testenv.Must(t, err)
	if report.IndexPath != l.Path(indexName) || report.Algorithm != "ADLER32" || report.DataLen != 16 || report.Damaged != nil {
		t.Errorf("%+v", report)
	}
	testenv.Must(t, os.Remove(report.ChecksumPath))
	testenv.Must(t, os.Truncate(report.DataPath, 9))
	report, err = spark.Inspect(t.Context(), l.Path(indexName))
	if wantKind(t, err, shuffle.ErrCorrupt, "has 9 bytes"); !slices.Equal(report.Damaged, []int{2}) || report.Algorithm != "" {
		t.Errorf("%+v", report)
	}
	testenv.Must(t, os.Remove(report.DataPath))
	wantKind(t, second(spark.Inspect(t.Context(), l.Path(indexName))), shuffle.ErrLost, "no data file")
	wantKind(t, second(spark.Inspect(t.Context(), "notes.txt")), shuffle.ErrInvalid, "notes.txt")
}

func TestInspectRefusesTheFilesOfTwoOutputs(t *testing.T) {
	damaged, sound := write(t, tempDir(t)), write(t, tempDir(t))
	testenv.Must(t, os.Truncate(damaged.Path(dataName), 9))
	for _, name := range []string{dataName, indexName, "shuffle_2_5_0.checksum.ADLER32"} {
		wantKind(t, second(spark.Inspect(t.Context(), damaged.Path(name), sound.Path(name))), shuffle.ErrInvalid, "one output")
	}
}

package outputs

import (
	"bytes"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestMetadataIsCachedByContentAndWithinTheLimit(t *testing.T) {
	const limit = 64 << 10
	files, c := testfiles.New(t), New(limit, 0)
	defer c.Close()
	for m := range 30 {
		id, metadata := shuffle.ID{App: "a"}.Output(m, 0), testenv.Bytes(uint64(m), limit/8)
		want := Want{Key: Key{Owner: NativeOwner("a"), Map: int64(m)}, Content: files.Add(id, 10).Index.Content}
		f, err := c.Load(t.Context(), &want, Resolved{files, id}, new(Table))
		testenv.Must(t, err)
		f.Release()
		c.KeepMetadata(&want, make([]byte, limit+1))
		c.KeepMetadata(&want, metadata)
		if got, _ := c.Metadata(&want); !bytes.Equal(got, metadata) {
			t.Fatalf("map %d has %d bytes of other metadata", m, len(got))
		}
		for _, other := range []shuffle.ContentID{0, want.Content + 1} {
			if _, cached := c.Metadata(&Want{Key: want.Key, Content: other}); cached {
				t.Fatalf("content %v has the metadata of %v", other, want.Content)
			}
		}
		if stats := c.Stats(); stats.Bytes > limit || stats.Bytes < stats.Indexes*limit/8 {
			t.Fatalf("%+v", stats)
		}
	}
	c.ForgetScope(shuffle.AppScope("a"))
	if stats := c.Stats(); stats.Bytes != 0 {
		t.Errorf("with no output: %+v", stats)
	}
}

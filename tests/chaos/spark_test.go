//go:build linux

package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

const sparkWay = "Spark's protocol"

var sparkShuffle = shuffle.ID{App: "app-chaos", Shuffle: 1 << 20}

func sparkOptions(crypto int) sparkclient.Options {
	return sparkclient.Options{Secret: []byte(sparkSecret), App: sparkShuffle.App, Crypto: crypto}
}

// registerSpark writes an executor's files and registers it, once for all restarts.
func (r *run) registerSpark(s *server) {
	layout := sparkclient.Layout{Dirs: []string{s.sparkDir}}
	for i := range mapCount {
		block := func(p int) []byte { return contents(r.seed).block(sparkShuffle.Output(i, 0).Block(p)) }
		testenv.Must(r.t, layout.WriteMap(sparkShuffle.Shuffle, int64(i), partitionCount, block))
	}
	ctx := testenv.Context(r.t)
	conn, err := sparkclient.Dial(ctx, s.Addr, sparkOptions(0))
	testenv.Must(r.t, err)
	defer conn.Close()
	testenv.Must(r.t, conn.Register(ctx, sparkShuffle.App, "1", layout))
}

// readSpark holds the services to Spark's rule: it retries a closed connection,
// but a failure message makes it compute an executor's outputs again.
func (r *run) readSpark(n int) {
	for rng := r.random(sparkStream, n); r.going(); {
		at := r.main.services[rng.IntN(serviceCount)]
		err := r.fetchAsSpark(rng, at)
		for retries := 3; retries > 0 && closed(err); retries-- {
			r.pause(retryWait)
			err = r.fetchAsSpark(rng, at)
		}
		switch {
		case err == nil:
			r.exact.add(sparkWay)
		case closed(err):
			r.failed.add("closed on Spark's protocol")
		default:
			r.fail("on Spark's protocol: %v", err)
		}
		r.pause(5 * time.Millisecond)
	}
}

func closed(err error) bool {
	return shuffle.KindOf(err) == shuffle.ErrUnavailable && !errors.Is(err, context.DeadlineExceeded)
}

func (r *run) fetchAsSpark(rng *rand.Rand, at *server) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), hang)
	defer cancel()
	conn, err := sparkclient.Dial(ctx, at.sparkProxy.Addr(), sparkOptions(rng.IntN(3)))
	if err != nil {
		return err
	}
	defer conn.Close()
	p := rng.IntN(partitionCount)
	request := &spark.FetchBlocks{App: sparkShuffle.App, Executor: "1", Shuffle: int32(sparkShuffle.Shuffle)}
	for i := range mapCount {
		request.Maps, request.Counts, request.Partitions = append(request.Maps, int64(i)), append(request.Counts, 1), append(request.Partitions, int32(p))
	}
	fetch := conn.Fetch
	if rng.IntN(2) == 0 {
		fetch = conn.FetchStreams
	}
	var got [mapCount][]byte
	err = fetch(ctx, request, func(part sparkclient.Part) error {
		got[part.Chunk] = append(got[part.Chunk], part.Data...)
		return nil
	})
	for i := 0; i < mapCount && err == nil; i++ {
		err = contents(r.seed).check(sparkShuffle.Output(i, 0).Block(p), got[i])
	}
	return err
}

package loglimit

import (
	"bytes"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRepeatsAreHeldBackAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log := New(New(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))))
		for i := range 100 {
			log.With("peer", i).Warn("refused")
			log.Debug("asked")
		}
		log.Error("disk failed")
		time.Sleep(window)
		log.Warn("refused")
		for text, want := range map[string]int{"msg=refused": burst + 1, "msg=asked": 100, "disk failed": 1, "suppressed=90": 1} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q appears %d times; want %d", text, got, want)
			}
		}
	})
}

func TestDistinctMessagesCostBoundedMemory(t *testing.T) {
	c, now, passed := &counts{byMessage: map[string]*count{}}, time.Now(), 0
	for i := range 10 * maxMessages {
		if _, ok := c.admit(strconv.Itoa(i), now); ok {
			passed++
		}
	}
	if len(c.byMessage) != maxMessages+1 || passed != maxMessages+burst {
		t.Errorf("%d counts, %d records passed", len(c.byMessage), passed)
	}
}

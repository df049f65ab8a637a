package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestGetFollowsMapsThatAreLostAndPutAgain(t *testing.T) {
	head, dirs := testbin.Start(t, "tracker"), []string{t.TempDir(), t.TempDir()}
	services := []*testbin.Server{testbin.Start(t, "serve", "--dir", dirs[0]), testbin.Start(t, "serve", "--dir", dirs[1])}
	put := func(output string, service int) {
		testbin.Output(t, "put", "etl/0/"+output, fileWith(t, output+" "), "--maps", "4", "--tracker", head.Addr, "--dir", dirs[service], "--addr", services[service].Addr)
	}
	put("1.0", 1)
	put("3.0", 1)
	services[1].Kill()
	get := []string{"get", "etl/0", "0", "--tracker", head.Addr, "--follow", "--retries", "0"}
	whole, streamed := testbin.Spawn(t, testbin.Command(t, get...)), testbin.Spawn(t, testbin.Command(t, append(get, "--stream")...))
	client, err := tracker.NewClient(head.Addr, tracker.ClientOptions{})
	testenv.Must(t, err)
	defer client.Close()
	testenv.Until(t, "the losses are reported", func() bool {
		missing, _ := client.Missing(t.Context(), sluice.ID{App: "etl"})
		return len(missing) == 4
	})
	for _, output := range []string{"3.1", "2.0", "1.1", "0.0"} {
		put(output, 0)
	}
	if result := whole.Wait(); result.Code != 0 || result.Stdout != "0.0 1.1 2.0 3.1 " {
		t.Errorf("got %+v", result)
	}
	if result := streamed.Wait(); result.Code != 0 || fmt.Sprint(slices.Sorted(strings.FieldsSeq(result.Stdout))) != "[0.0 1.1 2.0 3.1]" {
		t.Errorf("streamed %+v", result)
	}
	expectExit(t, testbin.Run(t, append(get, "--wait")...), 2, "--wait and --follow")
	expectExit(t, testbin.Run(t, "get", "etl/0/0", "0", "--follow"), 2, "whole shuffle")
}

// A hookedService is a service whose calls can be refused.
type hookedService struct {
	engine.Service
	before func(wire.Kind) error
}

func (s hookedService) Call(ctx context.Context, call engine.Call) (wire.Message, error) {
	if err := s.before(call.Kind); err != nil {
		return nil, err
	}
	return s.Service.Call(ctx, call)
}

// The map keeps a copy, so it never runs again, and only a lookup shows that copy.
func TestAFollowingGetLooksAgainAfterLookupsFail(t *testing.T) {
	ctx, id, dir := testenv.Context(t), sluice.ID{App: "etl"}, t.TempDir()
	registry, err := tracker.Open(ctx, tracker.Options{})
	testenv.Must(t, err)
	defer registry.Close()
	client := registry.Client()
	dead, heir := testbin.Start(t, "serve", "--dir", dir), testbin.Start(t, "serve", "--dir", dir)
	var locates atomic.Int64
	head, err := engine.Start(testenv.Listen(t), engine.Options{Services: []engine.Service{hookedService{service.New(registry), func(kind wire.Kind) error {
		if kind == wire.KindTrackerLocate && locates.Add(1) <= 3 {
			return shuffle.ErrInternal.Errorf("not now")
		}
		if kind != wire.KindTrackerRemoveOutputs {
			return nil
		}
		// The map gets its second copy just before the first is reported lost.
		found, err := client.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: sluice.Partition(0)})
		if err == nil {
			s := found.Sources[0]
			_, err = client.Add(ctx, id, shuffle.MapStatus{Content: s.Content, Sizes: s.Sizes, Location: shuffle.Location{Executor: "heir", Addr: heir.Addr}})
		}
		return err
	}}}})
	testenv.Must(t, err)
	defer head.Close()
	testbin.Output(t, "put", "etl/0/0", fileWith(t, "kept"), "--maps", "1", "--tracker", head.Addr().String(), "--dir", dir, "--addr", dead.Addr)
	dead.Kill()
	if got := testbin.Output(t, "get", "etl/0", "0", "--tracker", head.Addr().String(), "--follow", "--retries", "0"); got != "kept" {
		t.Errorf("got %q", got)
	}
}

// The partition is larger than what get reads ahead, so it still needs a node when it goes on.
func TestASlowGetMovesToACopyThatIsNewerThanItself(t *testing.T) {
	head, dirs := testbin.Start(t, "tracker"), []string{t.TempDir(), t.TempDir()}
	old, heir := testbin.Start(t, "serve", "--dir", dirs[0]), testbin.Start(t, "serve", "--dir", dirs[1])
	want := testenv.Bytes(1, 56<<20)
	testbin.Output(t, "put", "etl/0/0", fileWith(t, string(want)), "--maps", "1", "--tracker", head.Addr, "--dir", dirs[0], "--addr", old.Addr)
	get := testbin.Command(t, "get", "etl/0", "0", "--tracker", head.Addr, "--stream", "--retry-wait", "1h")
	stdout, err := get.StdoutPipe()
	testenv.Must(t, errors.Join(err, get.Start()))
	t.Cleanup(func() { _ = get.Process.Kill() })
	output := bufio.NewReader(stdout)
	_, err = output.Peek(1)
	testenv.Must(t, err)

	testbin.Output(t, "copy", "--from", old.Addr, "--dir", dirs[1], "--addr", heir.Addr, "--tracker", head.Addr)
	old.Kill()
	got, err := io.ReadAll(output)
	if err := errors.Join(err, get.Wait()); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes of %d: %v", len(got), len(want), err)
	}
}

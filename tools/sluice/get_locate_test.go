package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/tracker"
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

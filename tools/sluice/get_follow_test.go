package main

import (
	"fmt"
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

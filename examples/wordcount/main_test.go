package main

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestMain lets the test binary be the program: the driver, and so its workers.
func TestMain(m *testing.M) {
	if os.Getenv("WORDCOUNT_MAIN") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// The killed worker holds 100 of the 300 maps, and one round runs them all again.
func TestOnlyLostMapsRunAgain(t *testing.T) {
	var all, lost []int
	dir := t.TempDir()
	random, counts := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, 50_000), map[string]int{}
	var files []string
	for i := range 300 {
		all = append(all, i)
		if i%3 == 0 {
			lost = append(lost, i)
		}
		var text []byte
		for range 500 {
			word := fmt.Sprint("w\xff", random.Uint64())
			counts[word]++
			text = append(append(text, word...), " \n"[len(text)%2])
		}
		files = append(files, filepath.Join(dir, fmt.Sprint(i)))
		if err := os.WriteFile(files[i], text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var want strings.Builder
	for _, word := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&want, "%s\t%d\n", word, counts[word])
	}
	for flag, wantRuns := range map[string][]string{
		"-lose=false": {fmt.Sprint("running maps ", all)},
		"-lose":       {fmt.Sprint("running maps ", all), fmt.Sprint("running maps ", lost)},
	} {
		var log bytes.Buffer
		temp := t.TempDir()
		cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{flag}, files...)...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "WORDCOUNT_MAIN=1", "TMPDIR="+temp), &log
		got, err := cmd.Output()
		if err != nil || string(got) != want.String() {
			t.Errorf("%s: %v, or the counts are wrong\n%s", flag, err, &log)
		}
		runs := regexp.MustCompile("running maps .*").FindAllString(log.String(), -1)
		if !slices.Equal(runs, wantRuns) || strings.Contains(log.String(), "map output lost") != (flag == "-lose") {
			t.Errorf("%s: the driver logged\n%s", flag, &log)
		}
		if left, _ := os.ReadDir(temp); len(left) > 0 {
			t.Errorf("%s: files are left: %v", flag, left)
		}
	}
}

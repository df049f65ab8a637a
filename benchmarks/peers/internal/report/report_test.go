package report

import (
	"encoding/xml"
	"strings"
	"testing"
)

func series(peer string, m Metric, values ...float64) Series {
	s := Series{Peer: peer, Label: peer}
	for _, v := range values {
		s.Samples = append(s.Samples, Sample{m: v})
	}
	return s
}

func TestGoalsAreSetAgainstTheBestPeer(t *testing.T) {
	rivals := []string{"a", "b"}
	for _, c := range []struct {
		goal Goal
		want string
	}{
		{Goal{Metric: Rate, Against: rivals, AtLeast: 2}, "blocks/s: us ÷ b | 2.00× | 1.00–3.00 | ≥ 2× | met |"},
		{Goal{Metric: Rate, Against: rivals, AtLeast: 2.1}, "| ≥ 2.1× | **missed** |"},
		{Goal{Metric: ServerCPU, Against: rivals, AtMost: 1}, "us ÷ a | 4.00× | 2.00–6.00 | ≤ 1× | **missed** |"},
		{Goal{Metric: Memory, AtMost: 50}, "peak MB: us | 60.0 | 20.0–60.0 | ≤ 50 | **missed** |"},
		{Goal{Metric: Rate, Against: []string{"a", "gone"}}, "us ÷ a (not run: gone) | 4.00× | 2.00–6.00 | none |  |"},
	} {
		m := c.goal.Metric
		c.goal.Case, c.goal.Peer = "case", "us"
		r := Results{[]Case{{Name: "case", Series: []Series{series("us", m, 60, 20, 40), series("a", m, 10, 10, 10), series("b", m, 20, 20, 20)}}}}
		text := r.Markdown([]Section{{Cases: []string{"case"}, Columns: []Metric{m}, Goals: []Goal{c.goal}}})
		if !strings.Contains(text, c.want) || !strings.Contains(text, "| us | 40.0\u00a0±50% |") {
			t.Errorf("want %q in:\n%s", c.want, text)
		}
	}
}

func TestAFigureThatIsMissingMeetsNoGoal(t *testing.T) {
	r := Results{[]Case{{Name: "case", Series: []Series{series("zero", LoopShare, 0), series("missing", Rate, 1)}}}}
	text := r.Markdown([]Section{{Cases: []string{"case"}, Columns: []Metric{LoopShare}, Goals: []Goal{
		{Case: "case", Peer: "zero", Metric: LoopShare, AtMost: 1}, {Case: "case", Peer: "missing", Metric: LoopShare, AtMost: 1},
	}}})
	for _, want := range []string{"zero | 0 | 0–0 | ≤ 1 | met |", "missing |  |  | ≤ 1 | **not measured** |", "| missing | not measured |"} {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func TestResultsOfSeveralRunsSayWhichIsWhose(t *testing.T) {
	old := Run{Command: "all", Machine: "small", Software: "Go 1", Date: "Monday"}
	recent := Run{Command: "some", Machine: "large", Software: "Go 2", Date: "Friday", Commit: "abc"}
	r := Results{[]Case{{Row: "x", Name: "a", Run: old}, {Row: "x", Name: "b", Run: old}, {Row: "y", Name: "a", Run: old}}}
	r.Put(Case{Row: "x", Name: "b", Run: recent})
	text := r.Markdown([]Section{{Row: "x", Cases: []string{"a", "b"}}, {Row: "y", Cases: []string{"a"}}})
	for _, want := range []string{
		"Taken on Monday with `all`. Cases: a.\nTaken on Friday at commit abc with `some`. Cases: b.\n",
		"Taken on Monday with `all`.\n", "- small. Go 1. Rows: x, y.\n- large. Go 2. Rows: x.\n",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func TestChartIsXMLWithBarsToScale(t *testing.T) {
	r := Results{[]Case{{Name: "case", Series: []Series{series("us", Rate, 4e6), series("<them>", Rate, 1e6)}}}}
	svg := r.Chart([]Section{{Chart: true, Goals: []Goal{{Case: "case", Peer: "us", Metric: Rate, Against: []string{"<them>"}}}}})
	var image struct {
		Rects []struct {
			Width int `xml:"width,attr"`
		} `xml:"rect"`
	}
	err := xml.Unmarshal([]byte(svg), &image)
	if err != nil || len(image.Rects) != 3 || image.Rects[1].Width != 4*image.Rects[2].Width || !strings.Contains(svg, "4,000,000") {
		t.Errorf("%v:\n%s", err, svg)
	}
}

func TestSplice(t *testing.T) {
	const spliced = beginMark + "\n\nnew\n" + endMark
	for page, want := range map[string]string{
		"a\n":                                   "a\n\n" + spliced + "\n",
		"a" + beginMark + "old" + endMark + "z": "a" + spliced + "z",
		"a" + beginMark + "z":                   "",
		"a" + endMark + "z":                     "",
		endMark + beginMark:                     "",
	} {
		if got, err := Splice(page, "new\n"); got != want || (err != nil) != (want == "") {
			t.Errorf("%q became %q, %v; want %q", page, got, err, want)
		}
	}
}

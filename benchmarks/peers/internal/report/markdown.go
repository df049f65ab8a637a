package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
)

// The comments between which Splice writes.
const (
	beginMark = "<!-- peers:begin -->"
	endMark   = "<!-- peers:end -->"
)

const notMeasured = "not measured"

// Splice replaces what lies between the marks of a page. A page without marks gets
// them at its end.
func Splice(page, text string) (string, error) {
	before, rest, begins := strings.Cut(page, beginMark)
	_, after, ends := strings.Cut(rest, endMark)
	if !begins && !strings.Contains(page, endMark) {
		before, after = page+"\n", "\n"
	} else if !ends {
		return "", fmt.Errorf("the page needs %s and then %s", beginMark, endMark)
	}
	return before + beginMark + "\n\n" + text + endMark + after, nil
}

// Markdown returns a heading, targets and figures for each section that has results.
func (r *Results) Markdown(sections []Section) string {
	var b strings.Builder
	var hosts grouping
	for _, s := range sections {
		cases := r.of(s)
		if len(cases) == 0 {
			continue
		}
		fmt.Fprintf(&b, "### %s\n\n%s\n\n", s.Title, s.Text)
		writeGoals(&b, r.outcomes(s))
		writeFigures(&b, s, cases)
		var notes []string
		var runs grouping
		for _, c := range cases {
			for _, skipped := range c.Skipped {
				notes = appendNew(notes, "Skipped "+skipped+".")
			}
			runs.add(c.Run.note(), c.Name)
			hosts.add(fmt.Sprintf("- %s. %s.", c.Run.Machine, c.Run.Software), s.Row)
		}
		fmt.Fprintf(&b, "%s\n\n", strings.Join(append(notes, runs.lines("Cases")...), "\n"))
	}
	fmt.Fprintf(&b, "### Machine\n\n%s\n\n", strings.Join(hosts.lines("Rows"), "\n"))
	return b.String()
}

func (r Run) note() string {
	if r.Commit == "" {
		return fmt.Sprintf("Taken on %s with `%s`.", r.Date, r.Command)
	}
	return fmt.Sprintf("Taken on %s at commit %s with `%s`.", r.Date, r.Commit, r.Command)
}

// A grouping holds sentences, each with the names of what it is true of.
type grouping struct {
	sentences []string
	names     map[string][]string
}

func (g *grouping) add(sentence, name string) {
	if g.names == nil {
		g.names = map[string][]string{}
	}
	g.sentences = appendNew(g.sentences, sentence)
	g.names[sentence] = appendNew(g.names[sentence], name)
}

// lines returns the sentences. If there are several, each is followed by its names.
func (g *grouping) lines(label string) []string {
	lines := slices.Clone(g.sentences)
	if len(lines) > 1 {
		for i, sentence := range lines {
			lines[i] = fmt.Sprintf("%s %s: %s.", sentence, label, strings.Join(g.names[sentence], ", "))
		}
	}
	return lines
}

func appendNew(list []string, s string) []string {
	if slices.Contains(list, s) {
		return list
	}
	return append(list, s)
}

func writeGoals(b *strings.Builder, outcomes []outcome) {
	if len(outcomes) == 0 {
		return
	}
	b.WriteString("| Case | Figure | Measured | Range | Target | |\n|---|---|--:|--:|--:|---|\n")
	for _, o := range outcomes {
		what := fmt.Sprintf("%s: %s", o.Metric, o.ours.Label)
		if o.theirs != nil {
			what += " ÷ " + o.theirs.Label
		}
		if len(o.absent) > 0 {
			what += " (not run: " + strings.Join(o.absent, ", ") + ")"
		}
		target, result := o.verdict()
		var figure, extremes string
		if o.ours.has(o.Metric) {
			figure, extremes = number(o.figure)+o.unit(), number(slices.Min(o.values))+"–"+number(slices.Max(o.values))
		}
		writeLine(b, o.Case, what, figure, extremes, target, result)
	}
	b.WriteString("\n")
}

func writeFigures(b *strings.Builder, s Section, cases []*Case) {
	if !slices.ContainsFunc(cases, func(c *Case) bool { return len(c.Series) > 0 }) {
		return
	}
	heading := []string{"Case", "Peer"}
	for _, m := range s.Columns {
		heading = append(heading, string(m))
	}
	writeLine(b, append(heading, "Setting")...)
	fmt.Fprintf(b, "|---|---|%s---|\n", strings.Repeat("--:|", len(s.Columns)))
	for _, c := range cases {
		name := c.Name
		for _, series := range c.Series {
			cells := []string{name, series.Label}
			for _, m := range s.Columns {
				cell := notMeasured
				if series.has(m) {
					cell = spread(series.values(m))
				}
				cells = append(cells, cell)
			}
			writeLine(b, append(cells, series.Setting)...)
			name = ""
		}
	}
	b.WriteString("\n")
}

func writeLine(b *strings.Builder, cells ...string) {
	fmt.Fprintf(b, "| %s |\n", strings.Join(cells, " | "))
}

// spread returns the median, and half the range as a share of it.
func spread(values []float64) string {
	median := load.Median(values)
	if len(values) == 1 || median == 0 {
		return number(median)
	}
	return fmt.Sprintf("%s\u00a0±%.0f%%", number(median), 50*(slices.Max(values)-slices.Min(values))/median)
}

// number returns v to at least three figures, with commas.
func number(v float64) string {
	if v > 0 && v < 100 {
		return strconv.FormatFloat(v, 'f', 2-int(math.Floor(math.Log10(v))), 64)
	}
	text := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func exact(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

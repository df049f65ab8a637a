package report

import (
	"fmt"
	"html"
	"strings"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
)

const (
	chartWidth = 800
	margin     = 20
	barLeft    = 150
	barWidth   = 380
	barHeight  = 14
)

// The chart has a background of its own, since the page's theme may not be the
// one that the media query sees.
const chartStyle = `<style>
text{font:12px system-ui,sans-serif;fill:#1f2328}.title{font-size:14px;font-weight:600}.ratio{font-size:14px;font-weight:600}
.page{fill:#fff;stroke:#d1d9e0}.ours{fill:#0969da}.theirs{fill:#a0a9b3}.note{fill:#59636e}
@media (prefers-color-scheme:dark){text{fill:#f0f6fc}.page{fill:#0d1117;stroke:#3d444d}.ours{fill:#4493f8}.theirs{fill:#656c76}.note{fill:#9198a1}}
</style>
`

// Chart returns an SVG image with two bars for each charted goal: Sluice, and the
// best of those that it is set against.
func (r *Results) Chart(sections []Section) string {
	var b strings.Builder
	text := func(class, anchor string, x, y int, s string) {
		fmt.Fprintf(&b, "<text class=%q text-anchor=%q x=\"%d\" y=\"%d\">%s</text>\n", class, anchor, x, y, html.EscapeString(s))
	}
	y := margin / 2
	for _, s := range sections {
		titled := false
		for _, o := range r.outcomes(s) {
			if !s.Chart || o.Metric != Rate || o.theirs == nil {
				continue
			}
			if !titled {
				text("title", "start", margin, y+22, s.Title)
				y, titled = y+34, true
			}
			text("case", "start", margin, y+19, o.Case)
			text("ratio", "end", barLeft-12, y+20, number(o.figure)+"×")
			rates := []float64{load.Median(o.ours.values(Rate)), load.Median(o.theirs.values(Rate))}
			for i, series := range []*Series{o.ours, o.theirs} {
				width := max(1, int(barWidth*rates[i]/max(rates[0], rates[1])))
				fmt.Fprintf(&b, "<rect class=%q x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"2\"/>\n",
					[]string{"ours", "theirs"}[i], barLeft, y, width, barHeight)
				text([]string{"value", "note"}[i], "start", barLeft+width+6, y+11, number(rates[i])+" · "+series.Label)
				y += barHeight + 1
			}
			y += 8
		}
	}
	text("note", "start", margin, y+16, "Blocks per second, medians; longer is better. Each pair has its own scale. Ratios are medians of rounds.")
	height := y + 16 + margin
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Blocks per second: Sluice beside the best of its peers</title>
%[3]s<rect class="page" x="0.5" y="0.5" width="%[4]d" height="%[5]d" rx="6"/>
%[6]s</svg>
`, chartWidth, height, chartStyle, chartWidth-1, height-1, b.String())
}

package main

import (
	"fmt"
	"html"
	"path/filepath"
	"strings"
)

// drawChart returns an SVG bar chart of the time that each driver adds to each step.
func drawChart(drivers []string, results [][]figure) string {
	const width, left, longest, barHeight, top = 720, 120, 520, 16, 64
	colours := []string{"#0b6bcb", "#9aa3ad", "#d97706", "#15803d"}
	var rows []int
	largest := 0.01
	for n, f := range results[0] {
		if strings.HasPrefix(f.name, addedPrefix) {
			rows = append(rows, n)
			for _, figures := range results {
				largest = max(largest, figures[n].value)
			}
		}
	}

	var shapes strings.Builder
	bar := func(x, y int, length float64, driver int, label string) {
		fmt.Fprintf(&shapes, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/><text x="%.0f" y="%d">%s</text>`+"\n",
			x, y, length, barHeight-2, colours[driver%len(colours)], float64(x)+length+6, y+barHeight-4, html.EscapeString(label))
	}
	for i, driver := range drivers {
		bar(left+i*160, 36, barHeight-2, i, filepath.Base(driver))
	}
	y := top
	for _, n := range rows {
		fmt.Fprintf(&shapes, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n",
			left-10, y+len(drivers)*barHeight/2+4, strings.TrimPrefix(results[0][n].name, addedPrefix))
		for i, figures := range results {
			bar(left, y, max(figures[n].value, 0)/largest*longest, i, figures[n].String())
			y += barHeight
		}
		y += barHeight / 2
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="22" font-weight="bold">Time added to EC2's own, on the simulator (shorter is better)</text>
%s</svg>
`, width, y+barHeight/2, left, shapes.String())
}

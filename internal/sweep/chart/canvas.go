// Package chart draws line and bar charts as SVG, with no fonts or scripts in them.
package chart

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Lengths are in pixels.
const (
	width      = 760
	margin     = 20
	lineHeight = 20
	// glyphWidth is a generous mean: the viewer chooses the font.
	glyphWidth = 7.2
)

// A chart brings its own background, so it can be read on any page, and takes
// the dark colours where the viewer prefers them. The series' colours are from
// Okabe and Ito's set, which colour-blind readers can tell apart.
const style = `svg{font:13px sans-serif}
text{fill:#1f2328}.title{font-size:16px;font-weight:bold}.soft{fill:#59636e}
.paper{fill:#fff}.grid{stroke:#e1e4e8}.axis{stroke:#818b98}
.line{fill:none;stroke:currentColor;stroke-width:2;stroke-linejoin:round}
.guide{fill:none;stroke:#818b98;stroke-width:1.5;stroke-dasharray:5 4}
.solid{fill:currentColor}.hollow{fill:#fff;stroke:currentColor;stroke-width:2}
@media(prefers-color-scheme:dark){text{fill:#f0f6fc}.soft{fill:#9198a1}.paper,.hollow{fill:#0d1117}.grid{stroke:#2a313c}}`

var palette = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"}

func colour(index int) string { return palette[index%len(palette)] }

// A canvas is filled from the top down.
type canvas struct {
	body  bytes.Buffer
	title string
	y     float64 // where the unused part begins
}

func newCanvas(title, subtitle string) *canvas {
	c := &canvas{title: title, y: margin + 12}
	c.text(margin, c.y, "start", "title", title)
	for _, line := range wrap(subtitle) {
		c.y += lineHeight
		c.text(margin, c.y, "start", "soft", line)
	}
	c.y += 6
	return c
}

func wrap(text string) (lines []string) {
	for _, word := range strings.Fields(text) {
		if last := len(lines) - 1; last >= 0 && textWidth(lines[last]+" "+word) <= width-2*margin {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

func textWidth(text string) float64 { return glyphWidth * float64(utf8.RuneCountInString(text)) }

func escape(text string) string {
	var safe strings.Builder
	_ = xml.EscapeText(&safe, []byte(text)) // a Builder cannot fail
	return safe.String()
}

func (c *canvas) add(format string, args ...any) { fmt.Fprintf(&c.body, format+"\n", args...) }

func (c *canvas) text(x, y float64, anchor, class, text string) {
	if text != "" {
		c.add(`<text x="%.1f" y="%.1f" text-anchor="%s" class="%s">%s</text>`, x, y, anchor, class, escape(text))
	}
}

func (c *canvas) line(x1, y1, x2, y2 float64, class string) {
	c.add(`<path d="M%.1f %.1fL%.1f %.1f" class="%s"/>`, x1, y1, x2, y2, class)
}

// A key is an entry of the legend. Its sample is drawn around the point given.
type key struct {
	name   string
	sample func(x, y float64)
}

func (c *canvas) legend(keys []key) {
	const sampleWidth, gap = 28, 14
	x := float64(width) // so that the first key begins a row
	for _, k := range keys {
		if k.name == "" {
			continue
		}
		needed := sampleWidth + textWidth(k.name)
		if x+needed > width-margin {
			x, c.y = margin, c.y+lineHeight
		}
		k.sample(x+11, c.y-4.5)
		c.text(x+sampleWidth, c.y, "start", "key", k.name)
		x += needed + gap
	}
}

func (c *canvas) finish() []byte {
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%.0f" viewBox="0 0 %[1]d %.0[2]f" role="img">
<title>%s</title>
<style>%s</style>
<rect width="100%%" height="100%%" rx="6" class="paper"/>
%s</svg>
`, width, c.y+margin-4, escape(c.title), style, &c.body)
}

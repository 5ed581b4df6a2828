package chart

// Bars is a chart of horizontal bars in groups, each with its value at its end.
type Bars struct {
	Title, Subtitle string
	X               Axis
	// Series names the bars of a group, from the top. With one bar a group it may be empty.
	Series []string
	Groups []Group
}

// A Group has a value for each series. NaN leaves that bar out.
type Group struct {
	Name   string
	Values []float64
}

// SVG draws the chart.
func (b Bars) SVG() []byte {
	const pitch, thickness, gap = 20, 16, 14
	c := newCanvas(b.Title, b.Subtitle)
	var keys []key
	for i, name := range b.Series {
		keys = append(keys, key{name, func(x, y float64) { c.bar(x-9, x+9, y-6, 12, i) }})
	}
	c.legend(keys)

	var values []float64
	nameWidth, valueWidth := 0.0, float64(margin)
	for _, group := range b.Groups {
		nameWidth = max(nameWidth, textWidth(group.Name))
		for _, value := range group.Values {
			if b.X.shows(value) {
				values, valueWidth = append(values, value), max(valueWidth, textWidth(b.X.format(value)))
			}
		}
	}
	x := b.X.fit(values, margin+min(nameWidth, width/2)+10, width-margin-valueWidth)
	top := c.y + gap
	bottom := top + float64(pitch*len(values)+gap*len(b.Groups))
	c.columns(x, top, bottom)
	c.y = top + gap/2
	for _, group := range b.Groups {
		first := c.y
		for i, value := range group.Values {
			if b.X.shows(value) {
				c.bar(x.from, x.place(value), c.y+(pitch-thickness)/2, thickness, i)
				c.text(x.place(value)+6, c.y+pitch/2+4.5, "start", "label", x.format(value))
				c.y += pitch
			}
		}
		c.text(x.from-10, (first+c.y)/2+4.5, "end", "label", group.Name)
		c.y += gap
	}
	c.line(x.from, top, x.from, bottom, "axis")
	c.y = bottom
	c.footer(x)
	return c.finish()
}

func (c *canvas) bar(from, to, top, thickness float64, series int) {
	c.add(`<rect x="%.1f" y="%.1f" width="%.1f" height="%.0f" fill="%s"/>`, from, top, to-from, thickness, colour(series))
}

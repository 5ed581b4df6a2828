package chart

import (
	"math"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// An Axis fits itself to the values. A linear one includes zero.
type Axis struct {
	Label string
	// Log spaces powers of ten evenly. Values of zero or less are then left out.
	Log bool
	// Format writes a value. By default 2500000 is "2.5 M".
	Format func(float64) string
}

func (a Axis) shows(value float64) bool {
	return !math.IsNaN(value) && !math.IsInf(value, 0) && (!a.Log || value > 0)
}

func (a Axis) format(value float64) string {
	if a.Format != nil {
		return a.Format(value)
	}
	return strings.TrimSpace(units.Rate(value, ""))
}

// A scale puts values between two pixel positions. Its first and last ticks are its ends.
type scale struct {
	Axis
	ticks    []float64
	from, to float64
}

func (a Axis) fit(values []float64, from, to float64) scale {
	least, most := math.Inf(1), math.Inf(-1)
	for _, value := range values {
		if a.shows(value) {
			least, most = min(least, value), max(most, value)
		}
	}
	if least > most {
		least, most = 1, 1
	}
	if a.Log {
		return scale{a, decadeTicks(least, most), from, to}
	}
	return scale{a, evenTicks(min(least, 0), max(most, 0)), from, to}
}

func decadeTicks(least, most float64) (ticks []float64) {
	first := int(math.Floor(math.Log10(least)))
	for power := first; power <= max(int(math.Ceil(math.Log10(most))), first+1); power++ {
		ticks = append(ticks, math.Pow10(power))
	}
	return ticks
}

// evenTicks are 1, 2 or 5 times a power of ten apart.
func evenTicks(least, most float64) (ticks []float64) {
	const mostSteps = 7
	if least == most {
		most++
	}
	power := math.Pow10(int(math.Floor(math.Log10((most - least) / mostSteps))))
	var step float64
	for _, factor := range []float64{1, 2, 5, 10} {
		step = factor * power
		if most-least <= step*mostSteps {
			break
		}
	}
	for i := math.Floor(least / step); i <= math.Ceil(most/step); i++ {
		// Three steps of 0.1 must be 0.3.
		tick, _ := strconv.ParseFloat(strconv.FormatFloat(i*step, 'g', 6, 64), 64)
		ticks = append(ticks, tick)
	}
	return ticks
}

func (s scale) place(value float64) float64 {
	least, most := s.ticks[0], s.ticks[len(s.ticks)-1]
	if s.Log {
		value, least, most = math.Log(value), math.Log(least), math.Log(most)
	}
	return s.from + (s.to-s.from)*(value-least)/(most-least)
}

// columns draws a grid line from top to bottom at each tick.
func (c *canvas) columns(x scale, top, bottom float64) {
	for _, tick := range x.ticks {
		c.line(x.place(tick), top, x.place(tick), bottom, "grid")
	}
}

// footer names the ticks and the axis, below all that is drawn.
func (c *canvas) footer(x scale) {
	c.y += lineHeight
	for _, tick := range x.ticks {
		c.text(x.place(tick), c.y, "middle", "soft", x.format(tick))
	}
	c.y += lineHeight + 2
	c.text((x.from+x.to)/2, c.y, "middle", "label", x.Label)
}

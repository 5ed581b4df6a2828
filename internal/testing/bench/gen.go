package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// generate runs gen on one CPU, and returns its MB a second and its peak MiB. With no
// file it writes into a pipe, which this process empties.
func (l *lab) generate(words, file string) (outcome, error) {
	peakFile := filepath.Join(os.TempDir(), "peak-bytes")
	command := append([]string{l.compiled("peak"), peakFile, l.udpreplay, "gen", "-q"}, strings.Fields(words)...)
	if file != "" {
		command = append(command, "--write", file)
		defer os.Remove(file)
	}
	cmd := l.pinned(l.senderCPU, command...)
	pipe, err := cmd.StdoutPipe()
	testenv.Must(l.t, err)
	began := time.Now()
	testenv.Must(l.t, cmd.Start())
	var written int64
	for buffer := make([]byte, mebibyte); err == nil; {
		var n int
		n, err = io.ReadFull(pipe, buffer)
		written += int64(n)
	}
	if err := cmd.Wait(); err != nil {
		return outcome{}, err
	}
	took := time.Since(began)
	if info, err := os.Stat(file); err == nil {
		written = info.Size()
	}
	text, err := os.ReadFile(peakFile)
	testenv.Must(l.t, err)
	peak, err := strconv.ParseFloat(string(text), 64)
	return outcome{values: []float64{float64(written) / 1e6 / took.Seconds(), peak / mebibyte}}, err
}

func measureGen(l *lab) {
	// Each is about 500 MB, at its instrument's defaults.
	steps := map[string]int{"feng": 480, "digitiser": 48000, "station": 7600, "vdif": 3900, "codif": 69000, "psr": 4400}
	words := func(format string, times int) string {
		return fmt.Sprintf("%s --steps %d 7148", format, times*l.frames(steps[format]))
	}
	var field []contender
	for _, format := range []string{"feng", "digitiser", "station", "vdif", "codif", "psr"} {
		field = append(field, contender{name: l.ours.name + " gen " + format, template: words(format, 1)})
	}
	for _, into := range []struct{ name, file string }{{"a pipe", ""}, {"the page cache", filepath.Join(l.t.TempDir(), "made.pcap")}} {
		what := "`gen`, 500 MB of noise into " + into.name
		rates := l.inTurn(what, field, func(c contender) (outcome, error) {
			if into.file != "" {
				l.touchMemory(gigabyte)
			}
			return l.generate(c.template, into.file)
		})[0]
		l.report.figure(what+" (MB/s)", rates)
		slowest := rates[0].median()
		for _, s := range rates {
			slowest = min(slowest, s.median())
		}
		l.report.target(what+", the slowest format", slowest, " MB/s", atLeast(500))
	}
	field = []contender{{name: "udpreplay gen feng, 5 GB", template: words("feng", 10)}, {name: "udpreplay gen feng, 500 MB", template: words("feng", 1)}}
	peaks := l.inRounds(1, "`gen`", field, func(c contender) (outcome, error) { return l.generate(c.template, "") })[1]
	l.report.figure("`gen`, peak memory (MiB)", peaks)
	l.report.target("`gen`, ten times the output", peaks.ratio(field[1].name), " × the memory", atMost(1.1))
	measureSky(l, steps)
}

// measureSky is given the steps that make 500 MB at each format's defaults.
func measureSky(l *lab, steps map[string]int) {
	const sky = "--data sky=0.5,delay=3.3 7148"
	var field []contender
	for _, format := range slices.Sorted(maps.Keys(steps)) {
		sources, count := "--antennas 8", steps[format]/8
		switch format {
		case "feng":
			sources, count = "", steps[format]
		case "psr":
			sources = "--beams 8"
		}
		words := fmt.Sprintf("%s %s --steps %d %s", format, sources, max(l.frames(count), 1), sky)
		field = append(field, contender{name: l.ours.name + " gen " + format, template: words})
	}
	const what = "`gen`, 500 MB of a delayed sky into a pipe"
	generate := func(c contender) (outcome, error) { return l.generate(c.template, "") }
	rates := l.inTurn(what, field, generate)[0]
	l.report.figure(what+" (MB/s)", rates)
	slowest := rates[0].median()
	for _, s := range rates {
		slowest = min(slowest, s.median())
	}
	l.report.target(what+", the slowest format", slowest, " MB/s", atLeast(100))

	field = []contender{
		{name: "udpreplay gen digitiser, 4,096 antennas", template: "digitiser --antennas 4096 --steps 4 " + sky},
		{name: "udpreplay gen digitiser, 8 antennas", template: "digitiser --antennas 8 --steps 2048 " + sky},
	}
	peaks := l.inRounds(1, "`gen` of a sky", field, generate)[1]
	l.report.figure("`gen` of a delayed sky, peak memory (MiB)", peaks)
	l.report.target("`gen` of a delayed sky, 512 times the antennas", peaks.ratio(field[1].name), " × the memory", atMost(1.1))
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
)

func genCommand() *command {
	return &command{
		name:     "gen",
		operands: strings.Join(generatorNames(), "|") + "|file=DESCRIPTION DESTINATION...",
		summary:  "Generate a capture of a telescope's stream. It sends nothing.",
		common:   []string{"antennas", "channels", "sample-rate", "bits", "steps", "duration", "data", "write", "force"},
		examples: []string{
			"udpreplay gen feng --antennas 64 --steps 4 --write array.pcap 239.9.0.0+15:7148",
			"udpreplay gen vdif --data tone=8M --duration 100ms --write tone.pcap localhost:7148",
			"udpreplay gen feng --antennas 8 --data sky=0.5,delay=3 --write sky.pcap 239.9.0.0+15:7148",
			"udpreplay gen digitiser 239.9.0.0+7:7148 | udpreplay info -",
		},
		define: func(flags *flagSet) action {
			g := &genFlags{flagSet: flags}
			g.define()
			return g.run
		},
	}
}

func generatorNames() (names []string) {
	for _, generator := range format.Generators() {
		names = append(names, generator.Name)
	}
	return names
}

type genFlags struct {
	*flagSet
	generator   generate.Generator
	description generate.Description
	data        generate.Data
	file        string
	overwrite   bool
}

func (g *genFlags) define() {
	parameters := g.group("Stream (in brackets: the formats that take the flag, and their defaults)")
	for _, p := range generate.Parameters {
		if usage := p.Usage + " (" + defaultsOf(p) + ")"; p.IsSwitch() {
			parameters.Bool(p.Name, false, usage)
		} else {
			parameters.String(p.Name, "", usage)
		}
	}

	length := g.group("Length")
	length.Var(countValue(&g.description.Steps), "steps", "make `N` timestamps or frames of each source (default: a few MB)")
	length.Var(durationValue(&g.description.Duration), "duration", "make a capture that lasts `TIME`")

	data := g.group("Samples")
	data.Var(&value{set: g.data.Parse}, "data", "the `TERMS` that add up to the samples: noise (default), zeros, sky=SHARE, "+
		"delay=SAMPLES, tone=HZ[,share=SHARE], pulse=PERIOD[,duty=SHARE][,share=SHARE], file=NAME.npy")
	data.Var(countValue(&g.data.Seed), "seed", "random seed `N` for the noise (default 0)")

	output := g.group("Output")
	output.StringVar(&g.file, "write", "", "write the pcap to `FILE` instead of standard output")
	output.BoolVar(&g.overwrite, "force", false, "let --write replace a file")
}

// defaultsOf names the formats that take a parameter, with their defaults.
func defaultsOf(p generate.Parameter) string {
	var parts []string
	for _, generator := range format.Generators() {
		if value, takes := generator.Defaults[p.Name]; takes && p.IsSwitch() {
			parts = append(parts, generator.Name)
		} else if takes {
			parts = append(parts, generator.Name+" "+value)
		}
	}
	return strings.Join(parts, ", ")
}

func (g *genFlags) toStdout() bool { return !g.given("write") || g.file == "-" }

func (g *genFlags) validate(out *console, operands []string) error {
	var err error
	g.generator, err = format.ParseGenerator(cmp.Or(operands[:min(len(operands), 1)]...))
	switch {
	case err != nil:
		return usageError{err}
	case len(operands) == 1:
		return usagef("name the destination, such as 239.9.0.0+15:7148 or localhost:7148")
	case g.given("steps") && g.description.Steps == 0, g.given("duration") && g.description.Duration == 0:
		return usagef("--steps and --duration take a value above 0")
	case g.toStdout() && out.json:
		return usagef("--json needs --write FILE: standard output holds the capture")
	case g.toStdout() && terminalWidth(out.stdout) > 0:
		return usagef("give --write FILE, or a pipe: a capture cannot be written to a terminal")
	case g.toStdout():
		return g.exclusive("steps", "duration")
	}
	return cmp.Or(g.exclusive("steps", "duration"), checkOutput("write", g.file, []string{g.data.File}))
}

// resolve turns the flags into a stream.
func (g *genFlags) resolve(ctx context.Context, operands []string) (*generate.Stream, error) {
	destinations, err := parseEndpoints(ctx, operands[1:], netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(destinations, func(e netip.AddrPort) bool { return e.Port() == 0 || e.Addr().IsUnspecified() }) {
		return nil, usageError{errors.New("a destination needs an address and a port that are not 0")}
	}
	g.description.Values = map[string]string{}
	for _, p := range generate.Parameters {
		if g.given(p.Name) {
			g.description.Values[p.Name] = g.all.Lookup(p.Name).Value.String()
		}
	}
	stream, err := generate.New(g.generator, g.description, g.data, destinations)
	if _, unreadable := errors.AsType[*fs.PathError](err); err != nil && !unreadable {
		return nil, usageError{err}
	}
	return stream, err
}

type genSummary struct {
	Type         string    `json:"type"`
	Packets      uint64    `json:"packets"`
	Bytes        uint64    `json:"bytes"`
	Seconds      float64   `json:"seconds"`
	PPS          float64   `json:"pps"`
	Mbps         float64   `json:"mbps"`
	Steps        uint64    `json:"steps"`
	ToneHz       float64   `json:"tone_hz,omitempty"`
	TonesHz      []float64 `json:"tones_hz,omitempty"`
	PulseSeconds []float64 `json:"pulse_seconds,omitempty"`
	Clipped      uint64    `json:"clipped"`
	Command      string    `json:"command"`
}

func (g *genFlags) run(ctx context.Context, out *console, operands []string) error {
	if err := g.validate(out, operands); err != nil {
		return err
	}
	stream, err := g.resolve(ctx, operands)
	if err != nil {
		return err
	}
	if asked := g.description.Steps; asked != 0 && asked != stream.Steps {
		out.warnf("making %d steps instead of %d, so that the groups stay in rotation when the capture loops", stream.Steps, asked)
	}
	summary := genSummary{Type: "summary", Seconds: stream.Seconds(), Steps: stream.Steps}
	summary.TonesHz = announceRounded(out, "the tone is at %.10g Hz", stream.Tones)
	summary.PulseSeconds = announceRounded(out, "the pulse has a period of %.10g s", stream.Pulses)
	summary.ToneHz = cmp.Or(summary.TonesHz...)
	if summary.Packets, summary.Bytes, err = g.write(ctx, out, stream); err != nil {
		return err
	}
	summary.Clipped = stream.Clipped()
	if summary.Clipped > 0 && g.data.File != "" {
		out.warnf("clipped %s to fit the bits of a sample", units.Count(summary.Clipped, "value"))
	}
	name, say := shellWord(g.file), func(format string, args ...any) { out.printf(format+"\n", args...) }
	if g.toStdout() {
		name, say = "-", out.noticef
	}
	summary.PPS, summary.Mbps = float64(summary.Packets)/summary.Seconds, float64(summary.Bytes)*8/1e6/summary.Seconds
	summary.Command = fmt.Sprintf("udpreplay --use-destination --use-timestamps --advance %s --repeat 0 %s", stream.Rule, name)
	say("Wrote %s (%s): %s in %.6gs, at %s and %s of payload", units.Count(summary.Packets, "packet"), units.Size(int64(summary.Bytes)),
		units.Count(stream.Steps, "step"), summary.Seconds, units.Rate(summary.PPS, "pps"), units.Rate(summary.Mbps*1e6, "b/s"))
	say("Play it live with: %s", summary.Command)
	if strings.Contains(stream.Rule, "sync=") {
		say("If the receiver has a sync time of its own, give that to sync=.")
	}
	out.printJSON(summary)
	return nil
}

// announceRounded tells of the values that differ from those asked for, and returns all.
func announceRounded(out *console, format string, values []generate.Rounded) (made []float64) {
	for _, v := range values {
		if math.Abs(v.Made/v.Asked-1) > 1e-12 {
			out.noticef(format+", which gives whole cycles in each pass", v.Made)
		}
		made = append(made, v.Made)
	}
	return made
}

// shellWord writes a file's name so that a shell, and then udpreplay, take it for that.
func shellWord(name string) string {
	if _, isNumber := generatedSize([]string{name}); isNumber || strings.HasPrefix(name, "-") {
		name = "./" + name
	}
	return shellQuote(name)
}

func shellQuote(word string) string {
	if word != "" && strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:=,%@") == "" {
		return word
	}
	if escape(word) != word { // bash reads Go's escapes between $' and '
		quoted := strconv.Quote(word)
		return "$'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`) + "'"
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

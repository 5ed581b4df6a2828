package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/identify"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/payload/survey"
	"github.com/udpreplay/udpreplay/pcap"
)

func infoCommand() *command {
	return &command{
		name:     "info",
		operands: "CAPTURE...",
		summary:  "Describe a capture: its flows and rates, and what a replay of it needs.",
		common:   []string{"match", "from", "until", "limit", "salvage", "split", "sequence", "describe", "json"},
		examples: []string{"udpreplay info capture.pcap", "udpreplay info --match dst=:7148 --json capture.pcapng.zst"},
		define: func(flags *flagSet) action {
			var input captureFlags
			input.define(flags)
			var rules []stream.Rule
			formats := flags.group("Payload")
			formats.Var(repeated(&rules, format.ParseRule), "sequence", "try `RULE` before the known formats, such as file=dish.toml; repeatable")
			described := formats.String("describe", "", "print the description of `FORMAT`: "+strings.Join(format.DescribedNames(), ", "))
			return func(ctx context.Context, out *console, paths []string) error {
				switch {
				case flags.given("describe"):
					return printDescription(out, *described, paths)
				case len(paths) == 0:
					return usagef("name a capture")
				}
				return runInfo(ctx, out, input, append(rules, input.knownRules()...), paths)
			}
		},
	}
}

func printDescription(out *console, name string, operands []string) error {
	text, has := format.Description(name)
	switch {
	case !has:
		return usagef("--describe takes one of %s", strings.Join(format.DescribedNames(), ", "))
	case len(operands) > 0 || out.json:
		return usagef("--describe prints TOML, and takes no capture and no --json")
	}
	out.printf("%s", text)
	return nil
}

// findings are all that info learns of a capture.
type findings struct {
	survey.Result
	input    pcap.Report
	payloads identify.Findings
	// withPad is the traffic with --pad, if the snaplen cut datagrams that this would fill.
	withPad *survey.Result
}

// advanceRule is the value of --advance that suits the payloads.
func (f *findings) advanceRule() string { return cmp.Or(f.payloads.Needs, f.payloads.Rule) }

func runInfo(ctx context.Context, out *console, input captureFlags, rules []stream.Rule, paths []string) error {
	found, readsOnce, err := examine(ctx, out, input, rules, paths)
	if err != nil {
		return err
	}
	if summarizeSkips(found.input).SkippedByReason["cut_by_snaplen"] > 0 && !input.options.Pad && !readsOnce {
		input.options.Pad = true
		padded, _, err := examine(ctx, out, input, rules, paths)
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err == nil && padded.Packets > found.Packets {
			found.withPad = &padded.Result
		}
	}
	// What is skipped is a result here, and so not said on stderr too.
	reportRemarks(out, found.input)
	if split := found.payloads.Split; split != "" {
		out.warnf("%s", identify.MergedWarning(split))
	}
	if named := len(rules) - len(format.All()); named > 0 && found.Packets > 0 && found.payloads.Rule == "" {
		out.warnf("%s does not find a steadily rising count in most packets; check its fields, their byte order and any step", rules[0].Text)
	}
	if err := source.CheckLoss(found.input); err != nil && !input.options.Salvage {
		out.warnf("%v", err)
	}
	out.printf("%s", found.text())
	out.printJSON(found.summary())
	if found.Packets == 0 {
		return emptyCapture(found.input)
	}
	return nil
}

// examine also reports whether the capture can be read only once.
func examine(ctx context.Context, out *console, input captureFlags, rules []stream.Rule, paths []string) (findings, bool, error) {
	capture, err := input.openAsItIs(paths)
	if err != nil {
		return findings{}, false, err
	}
	var traffic survey.Survey
	payloads := identify.NewSurvey(rules)
	var bytes atomic.Int64
	defer out.showProgress(func() string { return fmt.Sprintf("Reading: %s of payload", units.Size(bytes.Load())) })()
	report, err := capture.Read(ctx, func(d *pcap.Datagram) error {
		traffic.Add(d)
		payloads.Observe(d)
		bytes.Add(int64(len(d.Payload)))
		return nil
	})
	found := payloads.Findings()
	return findings{Result: traffic.Result(found.Seconds), input: report, payloads: found}, capture.ReadsOnce(), err
}

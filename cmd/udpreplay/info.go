package main

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/identify"
	"github.com/udpreplay/udpreplay/internal/payload/survey"
	"github.com/udpreplay/udpreplay/pcap"
)

func infoCommand() *command {
	return &command{
		name:     "info",
		operands: "CAPTURE...",
		summary:  "Describe a capture: its flows and rates, and what a replay of it needs.",
		examples: []string{"udpreplay info capture.pcap", "udpreplay info --match dst=:7148 --json capture.pcapng.zst"},
		define: func(flags *flagSet) action {
			var input captureFlags
			input.define(flags)
			return func(ctx context.Context, out *console, paths []string) error {
				if len(paths) == 0 {
					return usagef("name a capture")
				}
				return runInfo(ctx, out, input, paths)
			}
		},
	}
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

func runInfo(ctx context.Context, out *console, input captureFlags, paths []string) error {
	found, readsOnce, err := examine(ctx, out, input, paths)
	if err != nil {
		return err
	}
	if summarizeSkips(found.input).SkippedByReason["cut_by_snaplen"] > 0 && !input.options.Pad && !readsOnce {
		input.options.Pad = true
		padded, _, err := examine(ctx, out, input, paths)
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
	if err := checkLoss(found.input); err != nil && !input.options.Salvage {
		out.warnf("%v", err)
	}
	out.printf("%s", found.text())
	out.printJSON(found.summary())
	if found.Packets == 0 {
		return emptyCapture(found.input)
	}
	return nil
}

func examine(ctx context.Context, out *console, input captureFlags, paths []string) (_ findings, readsOnce bool, _ error) {
	capture, err := input.openAsItIs(paths)
	if err != nil {
		return findings{}, false, err
	}
	var traffic survey.Survey
	payloads := identify.NewSurvey(input.knownRules())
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

package main

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/format"
	"github.com/udpreplay/udpreplay/internal/source"
	"github.com/udpreplay/udpreplay/internal/stream"
	"github.com/udpreplay/udpreplay/internal/survey"
	"github.com/udpreplay/udpreplay/internal/units"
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
				capture, err := input.open(paths)
				if err != nil {
					return err
				}
				return runInfo(ctx, out, capture)
			}
		},
	}
}

// findings are all that info learns of a capture.
type findings struct {
	survey.Result
	input    pcap.Report
	payloads stream.Findings
}

// advanceRule is the value of --advance that suits the payloads.
func (f *findings) advanceRule() string { return cmp.Or(f.payloads.Needs, f.payloads.Rule) }

func runInfo(ctx context.Context, out *console, capture source.Source) error {
	found, err := examine(ctx, out, capture)
	if err != nil {
		return err
	}
	// What is skipped is a result here, and so not said on stderr too.
	reportInput(out, pcap.Report{Warnings: found.input.Warnings})
	if split := found.payloads.Split; split != "" {
		out.warnf("%s", stream.MergedWarning(split))
	}
	out.printf("%s", found.text())
	out.printJSON(found.summary())
	if found.Packets == 0 {
		return emptyCapture(found.input)
	}
	return nil
}

func examine(ctx context.Context, out *console, capture source.Source) (findings, error) {
	var traffic survey.Survey
	payloads := stream.NewSurvey(format.All())
	var bytes atomic.Int64
	defer out.showProgress(func() string { return fmt.Sprintf("Reading: %s of payload", units.Size(bytes.Load())) })()
	report, err := capture.Read(ctx, func(d *pcap.Datagram) error {
		traffic.Add(d)
		payloads.Observe(d)
		bytes.Add(int64(len(d.Payload)))
		return nil
	})
	found := payloads.Findings()
	return findings{Result: traffic.Result(found.Seconds), input: report, payloads: found}, err
}

package main

import "context"

func replayCommand() *command {
	return &command{
		operands: "CAPTURE... | SIZE",
		summary:  "Replay captured UDP traffic at a chosen rate.",
		examples: []string{"udpreplay --pps 1e6 capture.pcap"},
		define: func(*flagSet) action {
			return func(context.Context, *console, []string) error { return usagef("name a capture") }
		},
	}
}

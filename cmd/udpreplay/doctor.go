package main

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/udpreplay/udpreplay/internal/doctor"
	"github.com/udpreplay/udpreplay/internal/packet/route"
)

type doctorSummary struct {
	Type string `json:"type"`
	doctor.Report
}

func doctorCommand() *command {
	return &command{
		name:     "doctor",
		summary:  "Show what keeps this host from line rate, and how to fix it.",
		examples: []string{"udpreplay doctor", "udpreplay doctor -i eth2 --json"},
		define: func(flags *flagSet) action {
			name := flags.group("Scope").StringP("interface", "i", "", "check only interface `NAME` and its RDMA port")
			return func(_ context.Context, out *console, operands []string) error {
				if len(operands) > 0 {
					return usagef("doctor takes only flags: name an interface with --interface")
				}
				via, err := route.Chosen(*name, netip.Addr{})
				if err != nil {
					return err
				}
				report := doctor.Examine(via)
				out.printJSON(doctorSummary{"summary", *report})
				out.printf("%s", doctorText(report, out.quiet))
				return nil
			}
		},
	}
}

// doctorText gives a line to each check, or if brief to each that is not ok.
func doctorText(report *doctor.Report, brief bool) string {
	width := 0
	for _, check := range report.Checks {
		width = max(width, len(check.Name))
	}
	var text strings.Builder
	var section string
	for _, check := range report.Checks {
		if brief && check.Status == doctor.OK {
			continue
		}
		if check.Section != section {
			section = check.Section
			fmt.Fprintf(&text, "%s\n", escape(section))
		}
		status := string(check.Status)
		if check.Status == doctor.Warn {
			status = strings.ToUpper(status)
		}
		lead := fmt.Sprintf("  %-4s  %-*s  ", status, width, check.Name)
		text.WriteString(hanging(lead, escape(check.Detail)))
		if check.Fix != "" { // on one line, to be pasted
			fmt.Fprintf(&text, "%*s%s\n", len(lead), "fix: ", escape(check.Fix))
		}
	}
	if section != "" {
		text.WriteString("\n")
	}
	return text.String() + escape(report.Choice.Text) + "\n"
}

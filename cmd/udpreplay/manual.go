package main

import (
	"fmt"
	"strings"
	"time"
)

// A page is a command with its flags, for the man page and the completions.
type page struct {
	*command
	groups []flagGroup
}

// pages lists the replay first.
func pages() (pages []page) {
	for _, cmd := range append([]*command{replayCommand()}, subcommands()...) {
		flags, _ := cmd.flags(new(console))
		pages = append(pages, page{cmd, flags.groups})
	}
	return pages
}

func (p page) options() (options []option) {
	for _, group := range p.groups {
		options = append(options, group.options()...)
	}
	return options
}

// roff escapes text that starts a line, or follows a macro.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`).Replace(text)
}

// manPage is udpreplay(1), with a section for each subcommand.
func manPage(date time.Time) string {
	var man strings.Builder
	fmt.Fprintf(&man, ".TH UDPREPLAY 1 %s udpreplay \"User Commands\"\n.nh\n.ad l\n", date.UTC().Format(time.DateOnly))
	man.WriteString(".SH NAME\nudpreplay \\- replay captured UDP traffic at a chosen rate\n.SH SYNOPSIS\n.nf\n")
	for _, p := range pages() {
		fmt.Fprintf(&man, "\\fB%s\\fR%s\n", p.title(), roff(strings.TrimPrefix(p.usage(), p.title())))
	}
	man.WriteString(".fi\n")
	for _, p := range pages() {
		heading := "DESCRIPTION"
		if p.name != "" {
			heading = strings.ToUpper(p.title())
		}
		fmt.Fprintf(&man, ".SH %s\n%s\n", heading, roff(p.summary))
		for _, group := range p.groups {
			fmt.Fprintf(&man, ".SS %s\n", roff(group.title))
			for _, o := range group.options() {
				names := strings.TrimSuffix(o.synopsis(), o.placeholder)
				fmt.Fprintf(&man, ".TP\n\\fB%s\\fI%s\\fR\n%s\n", roff(names), roff(o.placeholder), roff(o.usage))
			}
		}
		man.WriteString(".SS Examples\n.nf\n")
		for _, example := range p.examples {
			man.WriteString(roff(example) + "\n")
		}
		man.WriteString(".fi\n")
	}
	fmt.Fprintf(&man, ".SH VALUES\n%s\n.SH EXIT STATUS\n", roff(valueForms))
	for _, exit := range exitStatuses {
		fmt.Fprintf(&man, ".TP\n%s\n%s\n", exit.status, roff(exit.meaning))
	}
	fmt.Fprintf(&man, ".SH VERSION\n%s\n.SH SEE ALSO\n", roff(version()))
	man.WriteString("The manual, which starts at README.md: in /usr/share/doc/udpreplay, or beside the program in an archive.\n")
	return man.String()
}

const valueForms = "Write rates as 1e6, 2.5M or 100k, sizes as 64MiB or 2GB, and times as 10ms, 1m30s or plain seconds. " +
	"Write a file that is named like a command or a number as ./name."

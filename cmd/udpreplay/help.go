package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const helpWidth = 100 // columns

const valueForms = "Write rates as 1e6, 2.5M or 100k, sizes as 64MiB or 2GB, and times as 10ms, 1m30s or plain seconds. " +
	"Write a file that is named like a command or a number as ./name."

// askedForAllHelp tells --help from -h, which are one flag to the parser.
func askedForAllHelp(args []string) bool {
	return slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--help") })
}

// usage is the command line in brief.
func (c *command) usage() string { return strings.TrimSpace(c.title() + " [flags] " + c.operands) }

// A section is a titled list of flags.
type section struct {
	title   string
	options []option
}

// sections lists all flags, in their groups.
func (f *flagSet) sections() (sections []section) {
	for _, group := range f.groups {
		sections = append(sections, section{group.title, group.options()})
	}
	return sections
}

// commonSection lists the named flags, each with its usage up to the first semicolon.
func (f *flagSet) commonSection(names []string) section {
	common := section{title: "Common flags"}
	for _, group := range f.groups {
		for _, o := range group.options() {
			if slices.Contains(names, o.name) {
				o.usage, _, _ = strings.Cut(o.usage, "; ")
				common.options = append(common.options, o)
			}
		}
	}
	return common
}

// helpText is what --help prints if all is set, and otherwise what -h prints.
func (c *command) helpText(flags *flagSet, all bool) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\nUsage: %s\n", c.summary, c.usage())
	if c.name == "" {
		text.WriteString("       udpreplay COMMAND [flags] ...\n\nCommands:\n")
		for _, sub := range subcommands() {
			fmt.Fprintf(&text, "  %-7s %s\n", sub.name, sub.summary)
		}
	}
	sections, ending := flags.sections(), ""
	if !all && c.common != nil {
		sections, ending = []section{flags.commonSection(c.common)}, "\n"+c.title()+" --help lists all flags.\n"
	}
	fmt.Fprintf(&text, "\n%s\nExamples:\n  %s\n%s", listFlags(sections), strings.Join(c.examples, "\n  "), ending)
	return text.String()
}

// listFlags lays the flags out in two columns.
func listFlags(sections []section) string {
	width := 0
	for _, s := range sections {
		for _, o := range s.options {
			width = max(width, len(o.synopsis()))
		}
	}
	var text strings.Builder
	for _, s := range sections {
		fmt.Fprintf(&text, "%s:\n", s.title)
		for _, o := range s.options {
			text.WriteString(hanging(fmt.Sprintf("  %-*s  ", width, o.synopsis()), o.usage))
		}
	}
	return text.String()
}

// hanging puts text after lead, and wraps it into lines that start below its own start.
func hanging(lead, text string) string {
	lines, line := "", lead
	for i, word := range strings.Fields(text) {
		switch {
		case i == 0:
		case utf8.RuneCountInString(line+word) >= helpWidth:
			lines, line = lines+line+"\n", strings.Repeat(" ", len(lead))
		default:
			line += " "
		}
		line += word
	}
	return lines + line + "\n"
}

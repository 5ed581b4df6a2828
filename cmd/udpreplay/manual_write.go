//go:build manual

package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra/doc"
)

// With this tag the program only writes its man pages and its completions below
// a folder. A package for any machine can so be made on any other, and the
// program that users get does not hold the Markdown renderer:
//
//	go run -tags manual ./cmd/udpreplay FOLDER
func init() {
	if len(os.Args) != 2 {
		log.Fatal("name the folder to write to")
	}
	in := func(name string) string { return filepath.Join(os.Args[1], name) }
	root := commandTree(new(console))
	err := errors.Join(
		os.MkdirAll(in("completions"), 0o755),
		os.MkdirAll(in("man"), 0o755),
		os.WriteFile(in("version"), []byte(version()+"\n"), 0o644),
		root.GenBashCompletionFileV2(in("completions/udpreplay.bash"), true),
		root.GenZshCompletionFile(in("completions/_udpreplay")),
		root.GenFishCompletionFile(in("completions/udpreplay.fish"), true),
		writeManPages(in("man")),
	)
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// writeManPages writes one for each command.
func writeManPages(folder string) error {
	root := commandTree(new(console))
	root.DisableAutoGenTag = true
	for _, cmd := range allCommands() {
		node, _, err := root.Find(strings.Fields(cmd.name))
		if err != nil {
			return err
		}
		node.Long = cmd.manText()
		// cobra would list the flags again, without their groups and placeholders.
		node.ResetFlags()
		node.Flags().BoolP("help", "h", false, "")
		node.Flags().Lookup("help").Hidden = true
	}
	return doc.GenManTree(root, &doc.GenManHeader{Source: "udpreplay " + version(), Manual: "User Commands"}, folder)
}

// manText is the body of the command's page, in Markdown.
func (c *command) manText() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\n%s\n\n", literal(c.summary), literal(valueForms))
	text.WriteString("The manual starts at README.md, in /usr/share/doc/udpreplay or beside the program in an archive.\n\n# OPTIONS\n")
	flags, _ := c.flags(new(console))
	for _, s := range flags.sections() {
		fmt.Fprintf(&text, "\n### %s\n", literal(s.title))
		for _, o := range s.options {
			fmt.Fprintf(&text, "\n**%s**\n: %s\n", literal(o.synopsis()), literal(o.usage))
		}
	}
	text.WriteString("\n# EXIT STATUS\n")
	for _, exit := range exitStatuses {
		fmt.Fprintf(&text, "\n**%s**\n: %s\n", exit.status, literal(exit.meaning))
	}
	return text.String()
}

var markup = regexp.MustCompile("[][\\\\`*_<>|&~]")

// literal keeps Markdown from reading anything into text.
func literal(text string) string { return markup.ReplaceAllString(text, `\$0`) }

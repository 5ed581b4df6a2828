package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/udpreplay/udpreplay/internal/payload/format"
)

// An offer is what a shell can suggest for a value.
type offer int

const (
	offerNothing offer = iota
	offerFiles
	offerFolders
	offerInterfaces
	offerWords
)

// vocabulary holds the words that a placeholder may stand for. A flag takes
// those of them that its usage names.
var vocabulary = map[string][]string{
	"MODE":   {"socket", "ibv", "xdp"},
	"UNIT":   {"packet", "flow", "packets", "heaps", "bytes"},
	"RULE":   format.Names(),
	"CLOCK":  {"nic", "software"},
	"DATA":   {"noise", "zeros"},
	"LAYOUT": {"newer", "older", "real", "complex", "legacy", "vtp"},
}

func (o option) offer() (_ offer, words string) {
	named := strings.FieldsFunc(o.usage, func(r rune) bool { return !unicode.IsLetter(r) })
	choices := slices.DeleteFunc(slices.Clone(vocabulary[o.placeholder]), func(word string) bool { return !slices.Contains(named, word) })
	switch {
	case len(choices) > 0:
		return offerWords, strings.Join(choices, " ")
	case o.name == "interface":
		return offerInterfaces, ""
	case o.placeholder == "DIR":
		return offerFolders, ""
	case namesFiles(o.placeholder):
		return offerFiles, ""
	}
	return offerNothing, ""
}

// namesFiles reports whether a placeholder, or a command's operands, can be files.
func namesFiles(text string) bool {
	return slices.ContainsFunc([]string{"CAPTURE", "FILE", "PATH", "SOURCE"}, func(word string) bool { return strings.Contains(text, word) })
}

func (o option) spellings() []string {
	if o.shorthand == "" {
		return []string{"--" + o.name}
	}
	return []string{"--" + o.name, "-" + o.shorthand}
}

func subcommandNames() string {
	var names []string
	for _, sub := range subcommands() {
		names = append(names, sub.name)
	}
	return strings.Join(names, " ")
}

// bashCompletion needs nothing of the bash-completion package.
func bashCompletion() string {
	var commands strings.Builder
	for _, p := range slices.Backward(pages()) { // the replay's * comes last
		var flags []string
		var values strings.Builder
		for _, o := range p.options() {
			flags = append(flags, "--"+o.name)
			if o.placeholder == "" {
				continue
			}
			kind, words := o.offer()
			fmt.Fprintf(&values, "\t\t%s) %sreturn ;;\n", strings.Join(o.spellings(), "|"), map[offer]string{
				offerFiles:      "_udpreplay_paths -f; ",
				offerFolders:    "_udpreplay_paths -d; ",
				offerInterfaces: `_udpreplay_words "$(command ls /sys/class/net)"; `,
				offerWords:      "_udpreplay_words '" + words + "'; ",
			}[kind])
		}
		pattern := p.name
		if pattern == "" {
			pattern = "*"
		}
		fmt.Fprintf(&commands, "\t%s)\n\t\tcase $previous in\n%s\t\tesac\n\t\tflags='%s' files=%t ;;\n",
			pattern, &values, strings.Join(flags, " "), namesFiles(p.operands))
	}
	return fmt.Sprintf(`# bash completion for udpreplay, generated from its flags.
_udpreplay_words() { mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -W "$1" -- "$word"); }
_udpreplay_paths() {
	compopt -o filenames
	mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$1" -- "$word")
}
_udpreplay() {
	local word=$2 previous=$3 command='' flags files
	COMPREPLY=()
	# Readline makes three words of --flag=value.
	[[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD-2]}
	((COMP_CWORD == 1)) || command=${COMP_WORDS[1]}
	case $command in
%s	esac
	if [[ $word == -* ]]; then
		_udpreplay_words "$flags"
		return
	fi
	((COMP_CWORD > 1)) || _udpreplay_words '%s'
	! $files || _udpreplay_paths -f
}
complete -F _udpreplay udpreplay
`, &commands, subcommandNames())
}

func zshCompletion() string {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	literal := strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	arguments := func(p page) string {
		specs := []string{"_arguments -s -S"}
		for _, o := range p.options() {
			for _, spelling := range o.spellings() {
				var repeat, joint, value string
				if strings.Contains(o.usage, "repeatable") {
					repeat = "*"
				}
				if kind, words := o.offer(); o.placeholder != "" {
					joint = map[bool]string{true: "=", false: "+"}[strings.HasPrefix(spelling, "--")]
					value = ":" + literal(o.placeholder) + ":" + map[offer]string{
						offerNothing: " ", offerFiles: "_files", offerFolders: "_files -/", offerInterfaces: "_net_interfaces", offerWords: "(" + words + ")",
					}[kind]
				}
				specs = append(specs, quote(repeat+spelling+joint+"["+literal(o.usage)+"]"+value))
			}
		}
		if namesFiles(p.operands) {
			specs = append(specs, "'*:file:_files'")
		} else if p.operands != "" { // the guard keeps a flag from being taken for an operand
			specs = append(specs, `'*: :_guard "^-*" operand'`)
		}
		return strings.Join(specs, " \\\n\t\t")
	}
	var cases, described strings.Builder
	all := pages()
	for _, p := range all[1:] {
		fmt.Fprintf(&described, "\t%s\n", quote(p.name+":"+p.summary))
		fmt.Fprintf(&cases, "%s)\n\tshift words\n\t((CURRENT--))\n\t%s ;;\n", p.name, arguments(p))
	}
	return fmt.Sprintf(`#compdef udpreplay
# zsh completion for udpreplay, generated from its flags.
local command='' found=1
local -a subcommands=(
%s)
((CURRENT == 2)) || command=$words[2]
case $command in
%s*)
	((CURRENT == 2)) && [[ $PREFIX != -* ]] && _describe command subcommands && found=0
	%s || return found ;;
esac
`, &described, &cases, arguments(all[0]))
}

func fishCompletion() string {
	quote := func(text string) string { return "'" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(text) + "'" }
	var fish strings.Builder
	fmt.Fprintf(&fish, `# fish completion for udpreplay, generated from its flags.
function __udpreplay_in
	set -l words (commandline -opc)
	contains -- "$words[2]" %s; or set words[2] replay
	test $words[2] = $argv[1]
end
`, subcommandNames())
	for _, p := range pages() {
		complete := "complete -c udpreplay -n '__udpreplay_in replay'"
		if p.name != "" {
			complete = "complete -c udpreplay -n '__udpreplay_in " + p.name + "'"
			fmt.Fprintf(&fish, "complete -c udpreplay -n 'test (count (commandline -opc)) = 1' -a %s -d %s\n", p.name, quote(p.summary))
		}
		if !namesFiles(p.operands) {
			fish.WriteString(complete + " -f\n")
		}
		for _, o := range p.options() {
			line := complete + " -l " + o.name
			if o.shorthand != "" {
				line += " -s " + o.shorthand
			}
			if kind, words := o.offer(); o.placeholder != "" {
				line += map[offer]string{
					offerNothing: " -x", offerFiles: " -rF", offerFolders: " -xa '(__fish_complete_directories)'",
					offerInterfaces: " -xa '(__fish_print_interfaces)'", offerWords: " -xa " + quote(words),
				}[kind]
			}
			fish.WriteString(line + " -d " + quote(o.usage) + "\n")
		}
	}
	return fish.String()
}

package main

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const peersHelp = "command `TEMPLATES` of more peers, with ; between them: [NAME=]PATH ARGUMENTS.\n" +
	"{file} {passes} {pps} {host} {port} {interface} are filled in. [JOB: ARGUMENTS]\n" +
	"applies to one job, and a peer runs only the jobs that it names: flat, spread (flat\n" +
	"out, to the captured destinations), paced, recorded. For example:\n" +
	"next=/opt/tcpreplay -K -i {interface} -l {passes} [flat: -t] [paced: -p {pps}] {file}"

// The kinds of job.
const (
	flat     = "flat"
	spread   = "spread"
	paced    = "paced"
	recorded = "recorded"
)

// A job is what every contender is asked to do in one comparison.
type job struct {
	kind    string
	capture capture
	passes  int
	pps     int
}

func (j job) datagrams() int { return j.passes * j.capture.datagrams }

// A contender is a program, and the template of its arguments: see peersHelp.
type contender struct {
	name, program, template string
}

var (
	jobGroup    = regexp.MustCompile(`\[(\w+):([^\]]*)\]`)
	placeholder = regexp.MustCompile(`\{\w*\}`)
)

func (c contender) does(kind string) bool { return strings.Contains(c.template, "["+kind+":") }

// with returns a variant that has more flags, and is named after them.
func (c contender) with(flags string) contender {
	return contender{c.name + " " + flags, c.program, flags + " " + c.template}
}

func (j job) values() map[string]string {
	return map[string]string{
		"{file}": j.capture.path, "{size}": strconv.Itoa(j.capture.size), "{passes}": strconv.Itoa(j.passes), "{pps}": strconv.Itoa(j.pps),
		"{datagrams}": strconv.Itoa(j.datagrams()), "{host}": receiver.Addr().String(),
		"{port}": strconv.Itoa(int(receiver.Port())), "{interface}": senderInterface,
	}
}

func (c contender) command(j job) []string {
	chosen := jobGroup.ReplaceAllStringFunc(c.template, func(group string) string {
		if match := jobGroup.FindStringSubmatch(group); match[1] == j.kind {
			return match[2]
		}
		return ""
	})
	words, values := []string{c.program}, j.values()
	for word := range strings.FieldsSeq(chosen) {
		words = append(words, placeholder.ReplaceAllStringFunc(word, func(name string) string { return values[name] }))
	}
	return words
}

func parsePeers(templates string) (peers []contender, err error) {
	kinds, values := []string{flat, spread, paced, recorded}, job{}.values()
	for text := range strings.SplitSeq(templates, ";") {
		head, template, _ := strings.Cut(strings.TrimSpace(text), " ")
		if head == "" {
			continue
		}
		name, program, named := strings.Cut(head, "=")
		if !named {
			name, program = filepath.Base(head), head
		}
		peer := contender{name, program, template}
		for _, group := range jobGroup.FindAllStringSubmatch(template, -1) {
			if !slices.Contains(kinds, group[1]) {
				return nil, fmt.Errorf("peer %s: no job is called %q: choose from %v", name, group[1], kinds)
			}
		}
		for _, used := range placeholder.FindAllString(template, -1) {
			if _, known := values[used]; !known {
				return nil, fmt.Errorf("peer %s: %s is none of %v", name, used, slices.Sorted(maps.Keys(values)))
			}
		}
		if !slices.ContainsFunc(kinds, peer.does) {
			return nil, fmt.Errorf("peer %s names no job: add one such as [flat:] or [paced: --pps {pps}]", name)
		}
		if (peer.does(flat) || peer.does(spread)) && !strings.Contains(template, "{passes}") {
			return nil, fmt.Errorf("peer %s: flat and spread need {passes}", name)
		}
		if _, err := exec.LookPath(program); err != nil {
			return nil, fmt.Errorf("peer %s: %w", name, err)
		}
		peers = append(peers, peer)
	}
	return peers, nil
}

// socketJobs suits udpreplay and ska-sa/udpreplay alike.
const socketJobs = "[flat: --host {host} --port {port}] [spread: --use-destination] " +
	"[paced: --host {host} --port {port} --pps {pps}] [recorded: --host {host} --port {port} --use-timestamps] " +
	"--repeat {passes} {file}"

func udpreplayAt(path string) contender {
	return contender{"udpreplay", path, "-q --json " + socketJobs}
}

// tcpreplayAt preloads, keeps no flow statistics, and has its default timer,
// which spins and is its most exact.
func tcpreplayAt(path string) contender {
	return contender{"tcpreplay", path, "-q -K --no-flow-stats -i {interface} -l {passes} " +
		"[flat: -t] [spread: -t] [paced: --pps {pps}] [recorded:] {file}"}
}

const skaName = "ska-sa/udpreplay"

// skaAt gives it its fastest socket mode. That sends in batches, so where times
// count it also runs in the mode that sends each packet alone.
func skaAt(path string) []contender {
	return []contender{
		{skaName, path, "--mode sendmmsg " + socketJobs},
		{skaName + " --mode asio", path, "--mode asio --host {host} --port {port} " +
			"[paced: --pps {pps}] [recorded: --use-timestamps] --repeat {passes} {file}"},
	}
}

func bareLoop(name, path string, segments int) contender {
	return contender{name, path, fmt.Sprint("[flat:] {host} {port} {size} {datagrams} ", segments)}
}

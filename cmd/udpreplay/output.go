package main

import (
	"context"
	"os"

	"golang.org/x/term"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/pcap"
)

// checkOutput refuses a flag's output file if that is one of the captures, or one of the
// standard streams. It compares the files themselves, whatever their names.
func checkOutput(flag, name string, captures []string) error {
	output, _ := os.Stat(name) // nil if there is none yet
	for _, capture := range captures {
		if capture == "-" && isStream(output, os.Stdin) || capture != "-" && isCapture(output, capture) {
			return usagef("--%s would replace the capture itself: name another file", flag)
		}
	}
	switch {
	case name == "":
		return usagef("--%s needs a file name", flag)
	case name == "-" || isStream(output, os.Stdout):
		return usagef("--%s needs a file: standard output holds the results", flag)
	case isStream(output, os.Stderr):
		return usagef("--%s needs a file of its own: standard error holds the messages", flag)
	}
	return nil
}

// sameFile is false for /dev/null, which any number of writers may share.
func sameFile(a, b os.FileInfo) bool {
	null, _ := os.Stat(os.DevNull)
	return os.SameFile(a, b) && !os.SameFile(a, null)
}

func isStream(file os.FileInfo, stream *os.File) bool {
	info, _ := stream.Stat() // nil is the same as no file
	return sameFile(file, info)
}

// isCapture reports whether a file is the one at path, or a capture in the folder there.
func isCapture(file os.FileInfo, path string) bool {
	if named, _ := os.Stat(path); sameFile(file, named) {
		return true
	} else if named == nil || !named.IsDir() || file == nil || !file.Mode().IsRegular() {
		return false
	}
	entries, _ := os.ReadDir(path) // opening the capture meets the error again
	for _, entry := range entries {
		name := path + "/" + entry.Name()
		if member, _ := os.Stat(name); os.SameFile(file, member) {
			capture, err := pcap.Open(pcap.Options{Limit: 1, Identify: format.IdentifyFrames}, name)
			if err != nil {
				return false
			}
			report, _ := capture.Read(context.Background(), func(*pcap.Datagram) error { return nil })
			return report.Files[0].Format != ""
		}
	}
	return false
}

// checkStdout refuses to record into a terminal, into one of the captures, or among the messages.
func checkStdout(captures []string) error {
	output, err := os.Stdout.Stat()
	if err != nil {
		return err
	}
	if term.IsTerminal(int(os.Stdout.Fd())) || isStream(output, os.Stderr) {
		return usagef("--write - needs a pipe or a file as standard output, and another for standard error")
	}
	for _, name := range captures {
		if isCapture(output, name) {
			return usagef("--write - would write into the capture itself")
		}
	}
	return nil
}

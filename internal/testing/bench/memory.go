package main

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const (
	gigabyte = 1_000_000_000
	mebibyte = 1 << 20
)

// idleTime is long enough for a virtual machine to begin giving free memory back.
const idleTime = 5 * time.Second

// touchMemory uses and frees so many bytes. A virtual machine may give idle
// memory back to its host, and whoever touches that first then waits for the
// host, many times longer than for the kernel.
func (l *lab) touchMemory(size int) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testenv.Must(l.t, err)
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only to be quick
	for at := 0; at < size; at += os.Getpagesize() {
		memory[at] = 1
	}
	testenv.Must(l.t, unix.Munmap(memory))
}

// measureStart plays the whole file, so that the peak is that of a real run.
func measureStart(l *lab) {
	file := l.large(gigabyte, 8192)
	of := fmt.Sprintf(", %d MB cached capture of 8192 bytes", file.fileBytes/1e6)
	start := func(what string, p probe) []comparison {
		results := l.compare(what, l.field(flat), job{kind: flat, capture: file, passes: 1}, p,
			func(d delivery) []float64 { return []float64{d.secondsToFirst(), d.peakBytes / mebibyte} })
		l.report.figure(what+" (s)", results[0])
		l.report.target(what, 1/results[0].ratio(skaName), " × as fast as "+skaName, atLeast(3))
		return results
	}
	peak := start("Start to first packet"+of, probe{times: true, memory: true})[1]
	start("The same, on a host that has idled", probe{times: true, idled: true})
	l.report.figure("Peak memory"+of+" (MiB)", peak)
	l.report.target("Peak memory"+of+" (1.1 × the file + 96 MiB)",
		peak[0].highest(), " MiB", atMost(1.1*float64(file.fileBytes)/mebibyte+96))
}

func measureStreaming(l *lab) {
	file := l.large(gigabyte, 8192)
	limit := file.fileBytes / 10
	what := fmt.Sprintf("Streaming %d MB twice through a tenth of that", file.fileBytes/1e6)
	field := []contender{l.ours.with(fmt.Sprint("--memory ", limit))}
	results := l.compare(what, field, job{kind: flat, capture: file, passes: 2}, probe{memory: true}, func(d delivery) []float64 {
		return []float64{d.peakBytes / mebibyte, d.pps / 1e6, float64(l.summaryOf(d.stdout).Underruns)}
	})
	for i, unit := range []string{"peak MiB", "Mpps, with the reader on the sender's core", "underruns"} {
		l.report.figure(what+" ("+unit+")", results[i])
	}
	l.report.target(what+": peak memory (the cap + 64 MiB)", results[0][0].highest(), " MiB", atMost(float64(limit)/mebibyte+64))
}

// measureLoad takes growth to be linear if ten times the file costs at most
// twelve times as much, which leaves room for noise.
func measureLoad(l *lab) {
	const linear = 12
	brief := l.ours.with("--duration 20ms") // only the load counts, but a stall must leave a packet
	brief.name = l.ours.name
	for _, size := range []int{64, 8192} {
		var seconds, peaks []float64
		for _, fileBytes := range []int{gigabyte / 10, gigabyte} {
			file := l.large(fileBytes, size)
			what := fmt.Sprintf("Loading %d MB of %d bytes", file.fileBytes/1e6, size)
			results := l.inTurn(what, []contender{brief}, func(c contender) (outcome, error) {
				d, err := l.deliver(c, job{kind: flat, capture: file, passes: 1}, probe{times: true, memory: true})
				if err != nil {
					return outcome{}, err
				}
				took := d.secondsToFirst()
				return outcome{[]float64{took, d.peakBytes / mebibyte, float64(file.fileBytes) / 1e6 / took},
					l.summaryOf(d.stdout).Packets, d.count}, nil
			})
			for i, unit := range []string{"s to the first packet", "peak MiB", "MB/s"} {
				l.report.figure(what+" ("+unit+")", results[i])
			}
			seconds, peaks = append(seconds, results[0][0].median()), append(peaks, results[1][0].median())
		}
		what := fmt.Sprintf("Loading ten times the file, %d bytes", size)
		l.report.target(what, seconds[1]/seconds[0], " × the time", atMost(linear))
		l.report.target(what, peaks[1]/peaks[0], " × the memory", atMost(linear))
	}
	measureRawLoad(l)
}

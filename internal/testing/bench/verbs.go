package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// These parts run on the emulated card, through the installed libibverbs and mlx5
// provider. They give the cost of software, and not the rate of a card.

const (
	bareName = "bare ibv_post_send loop"
	// shortRuns is how many runs of a third of a second make up a round. The host
	// changes its speed less within such runs than between them.
	shortRuns  = 3
	rawSending = "--mode ibv --bind 192.0.2.1 --host 239.1.1.1 --repeat"
)

// builtForInstant builds with the tag by which direct queues let the card work when the CQ is empty.
func (l *lab) builtForInstant(name string, words ...string) string {
	return testenv.Built(l.t, name, func(path string) *exec.Cmd {
		build := exec.Command("go", slices.Concat(words[:len(words)-1], []string{"-tags=instantcard", "-o", path}, words[len(words)-1:])...)
		build.Dir, build.Env = testenv.Root(), append(os.Environ(), "CGO_ENABLED=0")
		return build
	})
}

func (l *lab) instantBinary() string {
	return l.builtForInstant("udpreplay-instant", "build", "./cmd/udpreplay")
}

// A cost is in ns for each frame, from the first frame until the QP is destroyed.
type cost struct {
	wall float64
	own  float64 // the process's CPU time, less the emulated card's
}

// onCard runs a command on both CPUs, since the card has a thread of its own.
// The command must send or receive at least that many frames.
func (l *lab) onCard(options card.Options, frames int, words []string, env ...string) (cost, error) {
	options.Lenient = true // other programs need not keep our rules
	host := card.New(l.t, options)
	host.AllowLeaks()
	host.AddEnv(env...)
	cmd := host.Attach(l.bounded("taskset", append([]string{"-c", fmt.Sprint(l.senderCPU, ",", l.receiverCPU)}, words...)...))
	if output, err := cmd.CombinedOutput(); err != nil {
		return cost{}, fmt.Errorf("%w: %s", err, output)
	}
	report := host.Report()
	if handled := report.Frames + report.Received; handled < frames {
		return cost{}, fmt.Errorf("the card handled %d of %d frames", handled, frames)
	}
	return cost{float64(report.WallNanoseconds) / float64(frames), float64(report.OwnNanoseconds) / float64(frames)}, nil
}

func (l *lab) frames(full int) int {
	if l.quick {
		return full / 10
	}
	return full
}

// sendCost sends input, which has that many packets, again and again.
func (l *lab) sendCost(options card.Options, c contender, input string, packets int) (cost, error) {
	passes := l.frames(16e6) / packets
	return l.onCard(options, passes*packets,
		slices.Concat([]string{c.program}, strings.Fields(c.template+" "+rawSending), []string{strconv.Itoa(passes), input}))
}

func (l *lab) rawSenders(udpreplay string) []contender {
	direct := contender{"udpreplay", udpreplay, ""}
	field := []contender{direct, direct.with("--no-direct")}
	if l.ska != "" {
		field = append(field, contender{skaName, l.ska, ""})
	}
	return field
}

func measureVerbs(l *lab) {
	bare := l.compiled("bare", "-libverbs", "-lmlx5")
	loops := []contender{{bareName, bare, ""}, {"bare loop that writes WQEs", bare, "--direct"}}
	ownTime := func(what string, options card.Options, field []contender, input string, packets int) comparison {
		options.Mode = card.Instant
		costs := l.inRounds(shortRuns*l.rounds, what, field, func(c contender) (outcome, error) {
			spent, err := l.sendCost(options, c, input, packets)
			return outcome{values: []float64{spent.own}}, err
		})[0]
		l.report.figure(what+" (ns)", costs)
		return costs
	}
	field := append(l.rawSenders(l.instantBinary()), loops...)
	for _, size := range []string{"64", "8264"} {
		costs := ownTime("Raw-packet QP, own CPU time a frame, "+size+" bytes", card.Options{}, field, size, 1)
		l.report.target("Direct queues, CPU time a frame, "+size+" bytes",
			costs.pairedRatio(0, bareName), " × the "+bareName, atMost(1.0/3))
		l.report.target("Library path, CPU time a frame, "+size+" bytes", costs.pairedRatio(1, bareName), " × the "+bareName, atMost(1.4))
	}
	ownTime("The same on a card that needs inline headers, 64 bytes", card.Options{InlineHeaders: true}, field[:len(field)-1], "64", 1)
	large := l.large(100e6, 64)
	ownTime("The same from a capture of 100 MB, 64 bytes", card.Options{}, l.rawSenders(l.instantBinary()), large.path, large.datagrams)

	what := "Raw-packet QP, with the card on the other core, 64 bytes"
	rates := l.inRounds(shortRuns*l.rounds, what, append(l.rawSenders(l.udpreplay), loops...), func(c contender) (outcome, error) {
		spent, err := l.sendCost(card.Options{Mode: card.Null}, c, "64", 1)
		return outcome{values: []float64{1e3 / spent.wall}}, err
	})[0]
	l.report.figure(what+" (million frames a second)", rates)
	l.report.target("Direct queues, frames a second", rates.pairedRatio(0, bareName), " × the "+bareName, atLeast(1.5))
}

// measurePacedFrames runs a benchmark of package replay, which alone can leave the waits out.
func measurePacedFrames(l *lab) {
	const what = "`--advance spead`, paced, direct, 8,264 bytes, outside the wait"
	program, file := l.builtForInstant("replay.test", "test", "-c", "./replay"), l.telescope(l.frames(16_000))
	costs := l.inRounds(shortRuns*l.rounds, what, []contender{l.ours}, func(contender) (outcome, error) {
		frames := l.frames(5e6)
		spent, err := l.onCard(card.Options{Mode: card.Instant}, frames,
			[]string{program, "-test.run=^$", "-test.bench=PacedFrames", fmt.Sprintf("-test.benchtime=%dx", frames)},
			"UDPREPLAY_BENCH_CAPTURE="+file.path)
		return outcome{values: []float64{spent.own}}, err
	})[0]
	l.report.figure(what+" (ns a frame)", costs)
	l.report.target(what, costs[0].median(), " ns a frame", atMost(40))
}

// setUpPackets are fed beyond those that count, since recv discards what comes while it sets up.
const setUpPackets = 100_000

func (l *lab) receiveCost(c contender, feed string, packets int) (outcome, error) {
	words := strings.Fields(fmt.Sprintf("recv --mode ibv -q -i %s --count %d %s %s", senderInterface, packets, c.template, telescopeEndpoint))
	spent, err := l.onCard(card.Options{Mode: card.Instant, Feed: feed}, packets, append([]string{c.program}, words...))
	return outcome{values: []float64{spent.own}}, err
}

func measureVerbsReceiving(l *lab) {
	packets := l.frames(3e6)
	feed := l.headersOf(packets+setUpPackets, telescopeHeader, telescopeStream())
	direct := contender{"udpreplay", l.instantBinary(), ""}
	library := direct.with("--no-direct")
	const what = "`recv --ibv`, own CPU time a packet, 8,264 bytes"
	costs := l.inRounds(shortRuns*l.rounds, what, []contender{direct, direct.with("--sequence spead"),
		library, library.with("--clock software")}, func(c contender) (outcome, error) {
		return l.receiveCost(c, feed, packets)
	})[0]
	l.report.figure(what+" (ns)", costs)
	l.report.target("`recv --ibv` with timestamps, 8,264 bytes", costs[0].median(), " ns a packet", atMost(50))
	l.report.target("The same with `--sequence spead`", costs[1].median(), " ns a packet", atMost(150))
}

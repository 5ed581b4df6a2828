package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/launch"
	"github.com/udpreplay/udpreplay/replay"
)

func replayCommand() *command {
	return &command{
		operands: "CAPTURE... | SIZE",
		summary:  "Replay the UDP datagrams of captures, or generate payloads of SIZE bytes, at a chosen rate.",
		common: []string{"pps", "mbps", "use-timestamps", "repeat", "duration",
			"host", "port", "use-destination", "interface", "ibv", "advance", "json"},
		examples: []string{
			"udpreplay --ibv --pps 1e6 capture.pcap",
			"udpreplay --host 239.1.0.1 --port 7148 -i eth2 --mbps 5k --duration 1m capture.pcap",
			"udpreplay --use-destination --use-timestamps --advance spead --repeat 0 capture.pcap",
		},
		define: func(flags *flagSet) action {
			r := new(replayFlags)
			r.define(flags)
			return r.replay
		},
	}
}

type replayFlags struct {
	senderFlags
	timestamps, pause, strict, version bool
	metrics, order, control            string
	controlSocket                      net.Listener // nil unless --control names one
	interval                           time.Duration
	totals                             sendTotals
	keyboard                           keyboard
}

func (r *replayFlags) define(flags *flagSet) {
	run := &r.run
	rate := flags.group("Rate")
	rate.Var(ppsValue(&run.PPS), "pps", "send `RATE` packets a second (default: as fast as possible)")
	rate.Var(mbpsValue(&run.Mbps), "mbps", "send `RATE` of UDP payload, in Mb/s or as in 100Gb/s")
	rate.BoolVar(&r.timestamps, "use-timestamps", false, "follow the captured times")
	rate.Var(rateValue(&run.Speed), "speed", "follow the captured times `FACTOR` times as fast")
	rate.Var(parsed(&run.Ramp, parseRamp), "ramp", "vary the rate linearly between `POINTS`, such as 0s:50%,60s:100%")
	rate.Var(lengthValue(&r.config.MaxGap, time.Nanosecond), "max-gap", "shorten captured gaps to at most `TIME`")

	length := flags.group("Length")
	length.Var(countValue(&run.Repeat), "repeat", "play the capture `N` times, or generate N packets (0: endless)")
	length.Var(lengthValue(&run.Duration, time.Nanosecond), "duration", "stop after `TIME`; without --repeat, loop until then")
	length.Var(durationValue(&r.config.LoopGap), "loop-gap", "wait `TIME` between passes")
	length.BoolVar(&r.pause, "pause", false, "after the run, play it again at each Enter")
	length.BoolVar(&r.config.KeepGoing, "keep-going", false,
		"keep going while the link is down or a host does not answer, and count the unsent packets (socket, ibv)")
	length.StringVar(&r.control, "control", "", "take commands, such as pps 2k or stop, on a Unix socket at `PATH`; "+
		"- reads standard input, and implies --json=events")

	r.senderFlags.define(flags)
	flags.group("Input").BoolVar(&r.config.Unbuffered, "unbuffered", false, "send packets from a pipe as they arrive")

	hosts := flags.group("Several hosts")
	flags.all.StringVar(&r.order, launch.Flag, "", "")
	flags.all.Lookup(launch.Flag).Hidden = true
	hosts.Var(parsed(&run.Shard, parseShard), "shard", "send only shard `I/N`, counted from 0; auto asks Slurm or MPI")
	hosts.Var(&value{set: r.setStart}, "start-at", "start at `TIME`: 2027-01-01T00:00:00Z, @1798761600.5, or command (see --control)")

	output := flags.group("Output")
	output.StringVar(&r.config.File, "write", "", "send nothing; write what would be sent to the pcap `FILE`")
	output.BoolVar(&r.config.Overwrite, "force", false, "let --write replace a file")
	output.Var(lengthValue(&r.interval, shortestInterval), "interval", "print the rate and the lag every `TIME`")
	output.StringVar(&r.metrics, "metrics", "", metricsUsage)
	output.BoolVar(&r.strict, "strict", false, "exit 3 if the rate was missed by 1%, or UDP packets were skipped or may be lost")
	output.BoolVar(&r.version, "version", false, "print the version")
}

// resolveRun checks and completes what senderFlags leave to the command.
func (r *replayFlags) resolveRun(operands []string) error {
	f, run := r.flags, &r.run
	_, generated := generatedSize(operands)
	run.Endless = run.Repeat == 0 && (f.given("repeat") || generated) && run.Duration == 0
	if generated {
		run.Packets, run.Repeat = run.Repeat, 0
	}
	if r.timestamps && !f.given("speed") {
		run.Speed = 1
	}
	if f.given("loop-gap") {
		r.config.LoopGap = max(r.config.LoopGap, 1) // 0 would mean the usual gap
	}
	run.Shard.ByFlow, run.KeepOpen = r.shardBy == "flow", r.pause
	r.config.WholeSources = run.Shard.Count > 1 && cmp.Or(r.shardBy, "source") == "source"
	switch {
	case f.given("speed") && run.Speed == 0:
		return usagef("--speed takes a factor above 0")
	case r.config.Unbuffered && strings.Contains(r.host, "+"):
		return usagef("--unbuffered cannot be combined with a range of hosts, for which the whole capture is read first")
	case f.given("max-gap") && run.Speed == 0:
		return usagef("--max-gap needs --use-timestamps")
	case f.given("shard-by") && !f.given("shard", "launch"):
		return usagef("--shard-by needs --shard or --launch")
	case r.pause && run.Endless:
		return usagef("--pause needs a run that ends: give --repeat or --duration")
	case r.pause && slices.Contains(operands, "-"):
		return usagef("--pause reads standard input, so the capture cannot come from there")
	case f.given("write"):
		r.config.Mode = replay.ModeFile
		return checkOutput("write", r.config.File, operands)
	}
	return nil
}

// meantAsCommand reports whether the first operand is a plain word that names no file.
func meantAsCommand(operands []string) bool {
	if len(operands) == 0 || operands[0] == "" || strings.ContainsFunc(operands[0], func(c rune) bool { return c < 'a' || c > 'z' }) {
		return false
	}
	_, err := os.Lstat(operands[0])
	return err != nil
}

func (r *replayFlags) replay(ctx context.Context, out *console, operands []string) (err error) {
	if r.version {
		printVersion(out)
		return nil
	}
	f := r.flags
	if f.given(launch.Flag) {
		return serveOrder(ctx, out, r.order)
	}
	if err := cmp.Or(
		r.resolveControl(out, operands),
		f.exclusive("pps", "mbps", "use-timestamps", "speed"), // also where one is 0, which Run takes for not set
		f.exclusive("mbps", "use-timestamps", "speed"),
		f.exclusive("unbuffered", "clone", "pause", "hw-pacing"),
		f.exclusive("pause", "start-at", "write"),
		f.exclusive("write", "ibv", "mode", "rdma"),
		r.resolveRun(operands),
	); err != nil {
		return err
	}
	var metrics net.Listener
	if f.given("metrics") {
		if metrics, err = listenForMetrics(ctx, r.metrics); err != nil {
			return err
		}
		defer metrics.Close()
	}
	removeControl, err := r.openControl(ctx)
	if err != nil {
		return err
	}
	defer removeControl()
	player, err := r.open(ctx, out, operands)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := player.Close(); err == nil {
			err = closeErr
		}
	}()
	r.totals.player = player
	if metrics != nil {
		defer serveMetrics(out, metrics, r.totals.collect)()
	}
	out.printReady(r.announceControl(out), metricsURL(metrics))
	if r.pause {
		return r.playRounds(ctx, out, player)
	}
	return r.play(ctx, out, player, true)
}

// open loads the source on this host, or on those of the launcher.
func (r *replayFlags) open(ctx context.Context, out *console, operands []string) (senders, error) {
	if r.flags.given("launch") {
		r.run.Pacing = replay.PacingSoftware
		team, err := r.openTeam(ctx, out, operands, r.run)
		return reportingTeam{team, out}, err
	}
	source, err := r.resolve(ctx, out, operands)
	if errors.Is(err, os.ErrNotExist) && meantAsCommand(operands) {
		return nil, fmt.Errorf("%w (udpreplay --help lists the commands)", err)
	} else if err != nil {
		return nil, err
	}
	return r.load(ctx, out, source, r.run, !r.config.Unbuffered && !r.flags.given("advance"))
}

// playRounds plays again at each line of standard input, until that ends.
func (r *replayFlags) playRounds(ctx context.Context, out *console, player senders) error {
	if player.Contents().OnePass {
		return errors.New("this pipe is larger than the memory, so it plays only once: leave out --pause, or save it to a file")
	}
	input, lines := bufio.NewScanner(os.Stdin), make(chan bool, 1)
	err := r.play(ctx, out, player, true)
	for again := true; err == nil && again; {
		out.write(out.stderr, "Press enter when ready for next repetition: ")
		if r.keyboard.enters > 0 {
			r.keyboard.enters--
			lines <- true
		} else {
			go func() { lines <- input.Scan() }()
		}
		select {
		case again = <-lines:
		case <-ctx.Done():
			again, err = false, ctx.Err()
		}
		if !again || terminalWidth(out.stderr) == 0 {
			out.write(out.stderr, "\n")
		}
		if again {
			err = r.play(ctx, out, player, false)
		}
	}
	_, finishErr := finishStream(out, player)
	return cmp.Or(finishErr, err)
}

// play makes one run and reports it.
func (r *replayFlags) play(ctx context.Context, out *console, player senders, first bool) error {
	run, stopProgress, stopIntervals := r.run, func() {}, func() {}
	run.OnFault = func(start replay.FaultStart) { reportFault(out, start) }
	run.OnFaultEnd = func(end replay.FaultEnd) { reportFaultEnd(out, end) }
	run.OnStart = func(description string) {
		if first {
			out.noticef("%s", description)
		}
		if first && player.Mode() != replay.ModeFile && !run.AwaitStart {
			out.printf("Packets loaded, starting transmission\n")
		}
		r.totals.begin()
		stopIntervals = reportIntervals(out, player, r.interval)
		if r.control != "-" { // or it would erase what is being typed
			stopProgress = out.showProgress(progressOf(player))
		}
	}
	stopKeys := func() {}
	if player.Mode() != replay.ModeFile && !r.flags.given("launch") && r.control != "-" {
		run.Pause, stopKeys = r.keyboard.pauseAtSpace(ctx, out)
	}
	controlled, stopCommands := r.takeCommands(ctx, out, player)
	stats, err := player.Run(controlled, run)
	if errors.Is(context.Cause(controlled), errStopped) && interrupted(controlled, err) {
		err = nil
	}
	stopCommands()
	stopKeys()
	stopProgress()
	stopIntervals()
	r.totals.end(stats)
	if stats.Start.IsZero() {
		return err
	}
	input := player.Input()
	if player.Contents().OnePass {
		reportInput(out, input)
	}
	r.report(out, player.Mode(), stats, input)
	switch {
	case errors.Is(err, replay.ErrLost):
		return shortfall{err}
	case err != nil && (!run.Endless || !interrupted(ctx, err)):
		return err
	}
	if err := (replay.Criteria{KeepGoing: r.config.KeepGoing, Strict: r.strict}).Judge(stats, input); err != nil {
		return shortfall{err}
	}
	return nil
}

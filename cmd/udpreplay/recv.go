package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/setting"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/receive"
)

// smallestRotation keeps a size without its unit from making a file for each packet.
const smallestRotation = 64 << 10

type recvFlags struct {
	*flagSet

	config receive.Config
	limits receive.Limits

	bind          netip.Addr
	tryVerbs      bool
	rdma, metrics string
	expect        []string
	capture       captureFlags
	interval      time.Duration
}

func recvCommand() *command {
	return &command{
		name:     "recv",
		operands: "[[SOURCE@]HOST:]PORT...",
		summary:  "Receive UDP, count it, and check what was lost.",
		common: []string{
			"interface", "ibv", "count", "duration", "idle", "expect", "repeat", "sequence",
			"max-silence", "strict", "write", "metrics", "json",
		},
		examples: []string{
			"udpreplay recv 8888",
			"udpreplay recv -i eth2 --ibv --idle 1s 239.1.0.0+7:7148",
			"udpreplay recv --expect capture.pcap --repeat 100 --idle 1s 8888",
			"udpreplay recv --sequence spead --duration 1m 7148",
			"udpreplay recv --rdma 192.0.2.1:7471 --expect capture.pcap",
		},
		define: func(flags *flagSet) action {
			f := &recvFlags{flagSet: flags, interval: time.Second, config: receive.Config{Repeat: 1}}
			f.define()
			return f.run
		},
	}
}

func (f *recvFlags) define() {
	listen := f.group("Listening")
	listen.StringVarP(&f.config.Interface, "interface", "i", "", "receive multicast and raw frames on interface `NAME`")
	listen.Var(addressValue(&f.bind), "bind", "use the interface that has `ADDR`, and listen there for a bare PORT")
	listen.Var(wordValue(&f.config.Mode, map[string]receive.Mode{"socket": receive.ModeSocket, "ibv": receive.ModeVerbs}), "mode",
		"use only this `MODE`: socket (default) or ibv")
	listen.BoolVar(&f.tryVerbs, "ibv", false, "use a raw-packet queue pair, or fall back to sockets")
	listen.StringVar(&f.rdma, "rdma", "", "receive from one --rdma sender, which connects to `ADDR:PORT`")
	listen.BoolVar(&f.config.GRO, "gro", false, "let the kernel merge datagrams: faster, but drops and gaps are approximate")
	listen.Var(sizeValue(&f.config.BufferSize, math.MaxInt32/2+1), "buffer-size", "`SIZE` of each socket's receive buffer (default 128MiB)")
	listen.Var(intValue(&f.config.Depth, 1, math.MaxInt32), "depth",
		"post `N` receive buffers (verbs; default 4096, or 4MiB of them with --rdma)")
	listen.BoolVar(&f.config.NoDirect, "no-direct", false, noDirectUsage)
	listen.Var(wordValue(&f.config.SoftwareClock, map[string]bool{"nic": false, "software": true}), "clock",
		"timestamp frames by `CLOCK`: nic (default) or software (verbs)")
	listen.Var(parsed(&f.config.CPUs, parseCPUs), "cpu",
		"pin the receiving thread to the first CPU in `LIST`, and the recording thread to the second")

	ending := f.group("Ending")
	ending.Var(countValue(&f.limits.Packets), "count", "stop after `N` packets")
	ending.Var(durationValue(&f.limits.Duration), "duration", "stop after `TIME`; exit 3 if nothing arrived")
	ending.Var(durationValue(&f.limits.Idle), "idle", "stop `TIME` after the last packet")

	checks := f.group("Checks (exit 3 on any finding)")
	checks.StringArrayVar(&f.expect, "expect", nil, "compare the payloads with those of a `CAPTURE`; repeatable")
	checks.Var(countValue(&f.config.Repeat), "repeat", "expect the capture `N` times (default 1; 0 is endless)")
	checks.Var(checked(&f.config.Sequence, format.ParseRule), "sequence",
		"find loss by the payload's counters, read by `RULE`; one of "+ruleChoices())
	checks.Var(lengthValue(&f.config.MaxSilence, time.Nanosecond), "max-silence",
		"fail if a source is silent for `TIME` while others send")
	checks.Var(intValue(&f.config.MinSources, 1, receive.MaxSources), "sources", "fail if fewer than `N` sources appear")
	checks.BoolVar(&f.config.Strict, "strict", false, "fail if this host or its interface drops a packet, even with no check")
	f.capture.define(f.flagSet)

	output := f.group("Output")
	output.StringVar(&f.config.File, "write", "", "record the datagrams in a pcap `FILE`, or - for standard output")
	output.Var(sizeValue(&f.config.RotateBytes, math.MaxInt64), "rotate", "split the recording into numbered files of at most `SIZE`")
	output.Var(intValue(&f.config.KeepFiles, 1, math.MaxInt32), "keep", "keep only the latest `N` files")
	output.BoolVar(&f.config.Overwrite, "force", false, "let --write replace a file")
	output.StringVar(&f.metrics, "metrics", "", metricsUsage)
	output.Var(lengthValue(&f.interval, shortestInterval), "interval", "print a line of figures every `TIME` (default 1s)")
}

func (f *recvFlags) validate(operands []string) error {
	for _, name := range append([]string{"repeat"}, captureFlagNames...) {
		if f.given(name) && !f.given("expect") {
			return usagef("--%s needs --expect", name)
		}
	}
	for _, name := range []string{"metrics", "rdma"} {
		if f.given(name) && f.all.Lookup(name).Value.String() == "" {
			return usagef("--%s needs a value", name)
		}
	}
	onlyVerbs := f.config.Mode == receive.ModeVerbs
	for _, name := range []string{"depth", "clock"} {
		if f.given(name) && !f.tryVerbs && !onlyVerbs && f.rdma == "" {
			return usagef("--%s needs --ibv, --mode ibv or --rdma", name)
		}
	}
	switch {
	case f.rdma == "" && len(operands) == 0:
		return usagef("name a port to listen on")
	case f.rdma != "" && len(operands) > 0:
		return usagef("--rdma takes every frame, whatever its destination: leave out %s", operands[0])
	case f.tryVerbs && f.given("mode") && !onlyVerbs:
		return usagef("--ibv cannot be combined with --mode socket")
	case onlyVerbs && f.given("gro", "buffer-size"):
		return usagef("--gro and --buffer-size are for sockets, not --mode ibv")
	case f.config.Overwrite && !f.given("write"):
		return usagef("--force needs --write")
	case len(f.config.CPUs) > 2:
		return usagef("--cpu takes one CPU, or two with --write")
	case f.given("rotate") && f.config.RotateBytes < smallestRotation:
		return usagef("--rotate takes a size of at least %s, such as 1GB", units.Size(smallestRotation))
	case f.config.File == "-":
		if err := checkStdout(f.expect); err != nil {
			return err
		}
	case f.given("write"):
		if err := checkOutput("write", f.config.File, f.expect); err != nil {
			return err
		}
	}
	return f.exclusive("rdma", "ibv", "mode", "gro", "buffer-size", "interface", "bind")
}

// recvFlagOf names the flag that sets a field of the Config.
func recvFlagOf(field string) string {
	renamed := map[string]string{"KeepFiles": "keep", "RotateBytes": "rotate", "File": "write FILE"}
	return "--" + cmp.Or(renamed[field], strings.ToLower(field))
}

// resolve completes the Config.
func (f *recvFlags) resolve(ctx context.Context, out *console, operands []string) (err error) {
	c := &f.config
	c.Endless = c.Repeat == 0
	if c.File == "-" {
		c.File, c.Output, out.stdout = "", os.Stdout, out.stderr
	}
	c.Notify, c.Log = func(line string) { out.warnf("%s", line) }, func(line string) { out.noticef("%s", line) }
	if c.Endpoints, c.GroupSources, err = parseListened(ctx, operands, f.bind); err != nil {
		return err
	}
	if len(f.expect) > 0 {
		c.Expect = expectedCapture{f, out}
	}
	if f.rdma != "" {
		address, err := parseTCPAddress(ctx, "rdma", f.rdma, netip.Addr{})
		c.Mode, c.Endpoints = receive.ModeRDMA, []netip.AddrPort{address}
		return err
	}
	if f.tryVerbs && !f.given("mode") {
		c.Mode = receive.ModePreferVerbs
	}
	via, err := route.Chosen(c.Interface, f.bind)
	if via != nil {
		c.Interface = via.Name
	}
	return err
}

// An expectedCapture is opened only once the settings have passed, and tells
// the user what reading it has left out.
type expectedCapture struct {
	flags *recvFlags
	out   *console
}

func (c expectedCapture) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	capture, err := c.flags.capture.open(c.flags.expect)
	if err != nil {
		return pcap.Report{}, err
	}
	empty := true
	report, err := capture.Read(ctx, func(d *pcap.Datagram) error {
		empty = false
		return yield(d)
	})
	if err != nil {
		return report, err
	}
	reportInput(c.out, report)
	if empty {
		err = fmt.Errorf("nothing to expect: no datagram of %s is left", source.FileNames(report))
	}
	return report, err
}

func (f *recvFlags) run(ctx context.Context, out *console, operands []string) (err error) {
	if err := f.validate(operands); err != nil {
		return err
	}
	if err := f.resolve(ctx, out, operands); err != nil {
		return err
	}
	var metrics net.Listener
	if f.metrics != "" {
		if metrics, err = listenForMetrics(ctx, f.metrics); err != nil {
			return err
		}
		defer metrics.Close()
	}
	receiver, err := receive.Open(ctx, f.config)
	if invalid, ok := errors.AsType[*setting.Error](err); ok {
		return usagef("%s", invalid.Explain(recvFlagOf))
	} else if err != nil {
		return err
	}
	defer receiver.Close()
	if metrics != nil {
		defer serveMetrics(out, metrics, func(list metricList) { collectRecv(list, receiver, &f.config) })()
	}
	if f.given("write") {
		out.outliveReader()
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 3)) // so that receiving never waits for the writer's turn to end
	}
	out.warnf("ready: %s", receiver) // scripts wait for this, also under --quiet
	var endpoints []string
	for _, bound := range receiver.Endpoints() {
		endpoints = append(endpoints, endpoint.FormatList(bound))
	}
	out.printReady(endpoints, metricsURL(metrics))

	stopReports := reportRecvIntervals(out, receiver, &f.config, f.interval)
	result, err := receiver.Run(ctx, f.limits)
	stopReports()
	summarizeRecv(&f.config, receiver.Mode(), result).print(out)
	switch {
	case err != nil:
		return err
	case ctx.Err() != nil && (f.limits != receive.Limits{} || f.rdma != ""): // it was cut short
		return context.Cause(ctx)
	case result.Verdict != nil:
		return shortfall{result.Verdict}
	}
	return nil
}

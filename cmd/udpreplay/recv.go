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
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/record"
	"github.com/udpreplay/udpreplay/internal/recv"
	"github.com/udpreplay/udpreplay/internal/stream"
	"github.com/udpreplay/udpreplay/internal/units"
)

type recvFlags struct {
	*flagSet

	interfaceName string
	bind          netip.Addr
	mode          string
	tryVerbs, gro bool
	rdma          string
	bufferSize    int
	depth         int
	noDirect      bool
	softwareClock bool

	limits recv.Limits

	expect   []string
	repeat   uint64
	capture  captureFlags
	sequence []stream.Rule

	write   string
	force   bool
	metrics string
}

func recvCommand() *command {
	return &command{
		name:     "recv",
		operands: "[HOST:]PORT...",
		summary:  "Receive UDP, count it, and check what was lost.",
		examples: []string{
			"udpreplay recv 8888",
			"udpreplay recv -i eth2 --ibv --idle 1s 239.1.0.0+7:7148",
			"udpreplay recv --expect capture.pcap --repeat 100 --idle 1s 8888",
			"udpreplay recv --sequence spead --duration 1m 7148",
			"udpreplay recv --rdma 192.0.2.1:7471 --expect capture.pcap",
		},
		define: func(flags *flagSet) action {
			f := &recvFlags{flagSet: flags, mode: "socket", repeat: 1}
			f.define()
			return f.run
		},
	}
}

func (f *recvFlags) define() {
	listen := f.group("Listening")
	listen.StringVarP(&f.interfaceName, "interface", "i", "", "join groups, and take raw frames, on the interface `NAME`")
	listen.Var(addressValue(&f.bind), "bind", "use the interface that has `ADDR`, and listen there for a bare PORT")
	listen.Var(parsed(&f.mode, func(mode string) (string, error) {
		if mode != "socket" && mode != "ibv" {
			return "", errors.New("want socket or ibv")
		}
		return mode, nil
	}), "mode", "`MODE` is socket (the default), or ibv, which never falls back")
	listen.BoolVar(&f.tryVerbs, "ibv", false, "use a raw-packet QP if one can be had, else sockets")
	listen.StringVar(&f.rdma, "rdma", "", "wait at `ADDR:PORT` for one udpreplay --rdma, and take all its frames")
	listen.BoolVar(&f.gro, "gro", false, "let the kernel merge datagrams: faster, but drops and gaps are approximate")
	listen.Var(sizeValue(&f.bufferSize, math.MaxInt32/2+1), "buffer-size", "`SIZE` of each socket's buffer (default 128MiB, or what is allowed)")
	listen.Var(intValue(&f.depth, 1, math.MaxInt32), "depth", "`N` receive slots, for verbs (default 4096; with --rdma, what fits 4MiB)")
	listen.BoolVar(&f.noDirect, "no-direct", false, noDirectUsage)
	listen.Var(parsed(&f.softwareClock, func(clock string) (bool, error) {
		if clock != "nic" && clock != "software" {
			return false, errors.New("want nic or software")
		}
		return clock == "software", nil
	}), "clock", "stamp frames by this `CLOCK`: nic (the default), or software, which is faster with --no-direct (verbs)")

	ending := f.group("Ending")
	ending.Var(countValue(&f.limits.Count), "count", "end after `N` packets")
	ending.Var(durationValue(&f.limits.Duration), "duration", "end after this `TIME`; exit 3 if nothing came")
	ending.Var(durationValue(&f.limits.Idle), "idle", "end after a silence of this `TIME`, once a packet has come")

	checks := f.group("Checks (exit 3 on any finding)")
	checks.StringArrayVar(&f.expect, "expect", nil, "compare the payloads with those of a `CAPTURE`; repeatable")
	checks.Var(countValue(&f.repeat), "repeat", "expect it `N` times (default 1; 0 is endless)")
	checks.Var(repeated(&f.sequence, stream.ParseRule), "sequence",
		"find loss by the counters of a `RULE`: spead, vdif, codif, psr, rtp, or one such as u64be@0; repeatable")
	f.capture.define(f.flagSet)

	output := f.group("Output")
	output.StringVar(&f.write, "write", "", "record the datagrams in a pcap `FILE`")
	output.BoolVar(&f.force, "force", false, "let --write replace a file")
	output.StringVar(&f.metrics, "metrics", "", "serve Prometheus at `[HOST:]PORT`; a bare port is on loopback")
}

func (f *recvFlags) validate(operands []string) error {
	for _, name := range []string{"repeat", "match", "skip", "limit", "salvage", "split"} {
		if f.given(name) && !f.given("expect") {
			return usagef("--%s needs --expect", name)
		}
	}
	for _, name := range []string{"write", "metrics", "rdma"} {
		if f.given(name) && f.all.Lookup(name).Value.String() == "" {
			return usagef("--%s needs a value", name)
		}
	}
	switch {
	case f.rdma == "" && len(operands) == 0:
		return usagef("name a port to listen on")
	case f.rdma != "" && len(operands) > 0:
		return usagef("--rdma takes every frame, whatever its destination: leave out %s", operands[0])
	case f.tryVerbs && f.given("mode") && f.mode == "socket":
		return usagef("--ibv cannot be combined with --mode socket")
	case f.mode == "ibv" && f.given("gro", "buffer-size"):
		return usagef("--gro and --buffer-size are for sockets, not --mode ibv")
	case f.given("depth") && !f.tryVerbs && f.mode != "ibv" && f.rdma == "":
		return usagef("--depth needs --ibv, --mode ibv or --rdma")
	case f.given("clock") && !f.tryVerbs && f.mode != "ibv" && f.rdma == "":
		return usagef("--clock needs --ibv, --mode ibv or --rdma")
	case f.force && f.write == "":
		return usagef("--force needs --write")
	case f.write == "-", f.write != os.DevNull && f.wouldReplace("/dev/stdout"):
		return usagef("--write needs a file: standard output holds the results")
	case slices.ContainsFunc(f.expect, f.wouldReplace):
		return usagef("--write would replace the capture of --expect")
	}
	return cmp.Or(f.exclusive("expect", "sequence"), f.exclusive("rdma", "ibv", "mode", "gro", "buffer-size", "interface", "bind"))
}

func (f *recvFlags) wouldReplace(name string) bool {
	written, writtenErr := os.Stat(f.write)
	read, readErr := os.Stat(name)
	return writtenErr == nil && readErr == nil && os.SameFile(written, read)
}

func (f *recvFlags) run(ctx context.Context, out *console, operands []string) error {
	if err := f.validate(operands); err != nil {
		return err
	}
	endpoints, err := parseEndpoints(ctx, operands, f.bind)
	if err != nil {
		return err
	}
	check, err := f.prepareCheck(ctx, out, endpoints)
	if err != nil {
		return err
	}
	var metrics net.Listener
	if f.metrics != "" {
		if metrics, err = listenForMetrics(ctx, f.metrics); err != nil {
			return err
		}
		defer metrics.Close()
	}
	in, err := f.open(ctx, out, endpoints)
	if err != nil {
		return err
	}
	defer in.Close()

	var consumers []recv.Consumer
	soFar := func() []recv.Finding { return nil }
	if check != nil {
		consumers, soFar = append(consumers, check.Add), check.soFar
	}
	var file *record.Writer
	if f.write != "" { // last, so that no other failure costs the file that --force replaces
		if file, err = record.Create(ctx, f.write, f.force); err != nil {
			return err
		}
		consumers = append(consumers, recv.Recording(file))
	}
	receiver := recv.New(in, consumers...)
	if metrics != nil {
		defer receiver.ServeMetrics(metrics, soFar)()
		out.noticef("metrics are at http://%s/metrics", metrics.Addr())
	}
	out.warnf("ready: %s", in.description) // scripts wait for this, also under --quiet

	running, abort := context.WithCancel(ctx)
	defer abort()
	stopReports := reportEachSecond(out, receiver, in.Traits(), file, abort)
	err = receiver.Run(running, f.limits)
	stopReports()
	summary := summarizeRecv(receiver, in.Traits())
	if file != nil {
		err = cmp.Or(err, file.Close())
		summary.Written = new(file.Count())
	}
	var unjudged error
	if check != nil {
		receiver.Between(func() { unjudged = check.finish(summary) })
	}
	summary.print(out)
	totals := receiver.Totals()
	if totals.Bypassed > 0 {
		out.warnf("%s went to the kernel and not to the queue pair, and count as dropped: they came by another port, from this host, or in fragments",
			units.Count(totals.Bypassed, "packet"))
	}
	if totals.Dropped > totals.Bypassed && in.dropAdvice != "" {
		out.noticef("%s", in.dropAdvice)
	}
	return cmp.Or(err, f.verdict(ctx, summary), unjudged)
}

// verdict judges a run that did not fail.
func (f *recvFlags) verdict(ctx context.Context, summary *recvSummary) error {
	if ctx.Err() != nil && (f.limits != recv.Limits{} || f.rdma != "") {
		return context.Cause(ctx)
	}
	switch {
	case summary.Packets > 0:
	case summary.Invalid != nil && *summary.Invalid > 0 && (f.limits.Duration != 0 || summary.faults != nil):
		return shortfallf("only invalid frames arrived, such as IP fragments")
	case f.limits.Duration != 0:
		return shortfallf("nothing arrived within %v", f.limits.Duration)
	case summary.faults != nil:
		return shortfallf("nothing arrived, so the check failed")
	}
	found := slices.DeleteFunc(slices.Clone(summary.findings), func(f recv.Finding) bool { return f.Count == 0 })
	if len(found) > 0 {
		return shortfallf("the check failed: %s", describeFindings(found))
	}
	return nil
}

func parseEndpoints(ctx context.Context, texts []string, bind netip.Addr) ([]netip.AddrPort, error) {
	endpoints, err := recv.ParseEndpoints(ctx, texts, bind)
	if errors.Is(err, recv.ErrEndpoint) {
		return nil, usageError{err}
	}
	return endpoints, err
}

// parseTCPAddress reads [HOST:]PORT. host stands in for a HOST that is left out with its colon.
func parseTCPAddress(ctx context.Context, flag, text string, host netip.Addr) (string, error) {
	if strings.Contains(text, ":") {
		host = netip.Addr{}
	}
	endpoints, err := parseEndpoints(ctx, []string{text}, host)
	switch {
	case err != nil:
		return "", fmt.Errorf("--%s: %w", flag, err)
	case len(endpoints) > 1:
		return "", usagef("--%s takes one address", flag)
	}
	return recv.FormatEndpoints(endpoints)[0], nil
}

func listenForMetrics(ctx context.Context, text string) (net.Listener, error) {
	address, err := parseTCPAddress(ctx, "metrics", text, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w", err)
	}
	return listener, nil
}

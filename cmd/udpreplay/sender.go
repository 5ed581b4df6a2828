package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/replay"
)

const (
	defaultHost = "localhost"
	defaultPort = "8888"
	// mostAddresses limits --addresses, so that a mistyped number cannot fill the memory.
	mostAddresses = 1 << 20

	noDirectUsage = "call libibverbs instead of using the card's queues directly (ibv)"
)

// senderFlags say what is sent, where to and how. A replay and a sweep share them.
type senderFlags struct {
	flags      *flagSet
	capture    captureFlags
	config     replay.Config
	shorthands replay.Faults // the flags that are short for --fault
	run        replay.Run    // without the rate and the length, which each command sets

	host, port, launcher, shardBy   string
	maps                            []string
	addresses                       int
	hosts                           []netip.AddrPort // if --host is a range
	ibv, softPacing, hardwarePacing bool
}

// define declares them. Flags for the rate go in the group "Rate".
func (s *senderFlags) define(flags *flagSet) {
	s.flags = flags
	c := &s.config

	rate := flags.group("Rate")
	rate.Var(countValue(&s.run.Burst), "burst", "send bursts of `N` packets, at the same mean rate")
	rate.Var(parsed(&s.run.CatchUp, parseCatchUp), "catch-up",
		"after a stall, go at most `FACTOR` times as fast (default: 1.05, or faster if stalls recur)")
	rate.BoolVar(&s.softPacing, "sw-pacing", false, "always pace in software")
	rate.BoolVar(&s.hardwarePacing, "hw-pacing", false, "pace with the NIC's rate limiter, or fail")
	rate.Var(sizeValue(&s.run.BurstBytes, math.MaxUint32), "burst-size", "limit the bursts of the NIC's rate limiter to `SIZE`")

	where := flags.group("Destination")
	where.StringVar(&s.host, "host", defaultHost, "send to `HOST`, or a range such as 239.9.0.0+15")
	where.StringVar(&s.port, "port", defaultPort, "send to `PORT`, a number or a service name")
	where.BoolVar(&c.UseDestination, "use-destination", false, "send to the captured destinations")
	where.StringArrayVar(&s.maps, "map", nil, "rewrite captured destinations by the rule `FROM=TO`; repeatable")
	where.Var(intValue(&s.addresses, 1, mostAddresses), "addresses", "spread generated packets over `N` addresses, starting at --host")
	where.StringVarP(&c.Interface, "interface", "i", "", "send on interface `NAME`")
	where.Var(&value{set: s.addBind}, "bind",
		"send from local address `ADDR`, or map captured sources to local ones with FROM=TO; repeatable")
	where.Var(intValue(&c.SourcePort, 0, 65535), "src-port", "send from `PORT`")
	where.BoolVar(&c.UseSource, "use-source", false, "keep the captured source address and port")
	where.Var(parsed(&c.DestinationMAC, parseMAC), "dst-mac", "send frames to this `MAC` address (ibv, xdp)")
	where.Var(intValue(&c.TTL, 0, 255), "ttl", "set the multicast TTL to `N` (default 1)")
	where.Var(intValue(&c.TOS, 0, 255), "tos", "set the IP type of service or traffic class to `N`")

	how := flags.group("Back end")
	how.BoolVar(&s.ibv, "ibv", false, "use a raw-packet queue pair, or fall back to sockets")
	how.Var(&value{set: s.setMode, words: []string{"socket", "ibv", "xdp"}}, "mode",
		"use only this `MODE`: socket (default), ibv or xdp")
	how.StringVar(&c.Peer, "rdma", "", "send over a reliable queue pair to recv --rdma at `ADDR:PORT`")
	how.BoolVar(&c.NoGSO, "no-gso", false, "give the kernel one packet at a time (socket)")
	how.BoolVar(&c.NoSplice, "no-splice", false, "let the kernel copy every payload (socket)")
	how.BoolVar(&c.Regroup, "regroup", false, "batch packets by destination, which is faster (socket)")
	how.Var(sizeValue(&c.BufferSize, math.MaxInt32/2), "buffer-size", "`SIZE` of the send buffer (socket)")
	how.Var(intValue(&c.Depth, 1, math.MaxInt32), "depth", "keep `N` frames in flight (verbs; default 256)")
	how.Var(intValue(&c.Batch, 1, math.MaxInt32), "batch", "post `N` frames at a time (verbs; default 16)")
	how.BoolVar(&c.NoDirect, "no-direct", false, noDirectUsage)
	how.Var(&value{set: s.setThreads}, "threads",
		"send on `N` threads, with whole flows, sources or heaps on each; N,by=flow never divides a flow, and N,by=packet keeps no order")
	how.Var(parsed(&c.CPUs, parseCPUs), "cpu", "pin the sending threads to the CPUs in `LIST`, such as 2,4-6")
	how.BoolVar(&c.Realtime, "realtime", false, "give the sending threads real-time priority while they pace")
	how.Var(sizeValue(&c.Memory, math.MaxInt64), "memory", "hold at most `SIZE` of packets, and stream a larger capture")

	s.capture.define(flags)
	flags.group("Input").StringArrayVar(&c.Advance, "advance", nil,
		"continue the payload's counters from pass to pass, by `RULE`; one of "+ruleChoices())

	s.defineFaults(flags)
	hosts := flags.group("Several hosts")
	hosts.StringVar(&s.launcher, "launch", "", "send from all hosts that the launcher `CMD` starts, such as 'srun -N4' or 'mpirun -np 3'")
	hosts.Var(parsed(&s.shardBy, parseShardBy), "shard-by", "divide the shards by `UNIT`: source (default), flow or packet")
}

func (s *senderFlags) addBind(text string) error {
	if !strings.Contains(text, "=") {
		return addressValue(&s.config.Bind).Set(text)
	}
	mapping, err := replay.ParseMapping(text)
	s.config.SourceMap = append(s.config.SourceMap, mapping)
	return err
}

func (s *senderFlags) setThreads(text string) error {
	count, option, _ := strings.Cut(text, ",")
	divisions := map[string]replay.Division{"": replay.DivideWhole, "by=flow": replay.DivideFlows, "by=packet": replay.DividePackets}
	division, known := divisions[option]
	if !known {
		return errors.New("want N, N,by=flow or N,by=packet")
	}
	s.config.ThreadsBy = division
	return intValue(&s.config.Threads, 1, replay.MaxThreads).Set(count)
}

func (s *senderFlags) setMode(name string) error {
	switch name {
	case "socket":
		s.config.Mode = replay.ModeSocket
	case "asio", "sendmmsg": // the names that ska-sa/udpreplay has for sockets
		s.config.Mode, s.config.NoGSO = replay.ModeSocket, true
	case "ibv":
		s.config.Mode = replay.ModeVerbs
	case "xdp":
		s.config.Mode = replay.ModeXDP
	default:
		return errors.New("want socket, ibv or xdp")
	}
	return nil
}

// backendNames are the values of the JSON key "backend".
var backendNames = map[replay.Mode]string{
	replay.ModeSocket: "socket", replay.ModeVerbs: "ibv", replay.ModeXDP: "xdp", replay.ModeRDMA: "rdma", replay.ModeFile: "file",
}

// resolve checks the flags against each other, completes config and run, and
// returns the source. It reads nothing yet.
func (s *senderFlags) resolve(ctx context.Context, out *console, operands []string) (replay.Source, error) {
	if err := s.checkCombinations(); err != nil {
		return nil, err
	}
	c := &s.config
	if err := s.resolveFaults(); err != nil {
		return nil, usageError{err}
	}
	c.Notify = func(notice string) { out.warnf("%s", notice) }
	switch {
	case s.flags.given("rdma"):
		if _, _, hasPort := endpoint.Split(c.Peer); !hasPort {
			return nil, usagef("--rdma takes ADDR:PORT, not %q", c.Peer)
		}
		c.Mode = replay.ModeRDMA
	case s.ibv && !s.flags.given("mode"):
		c.Mode = replay.ModePreferVerbs
	}
	if s.hardwarePacing {
		s.run.Pacing = replay.PacingHardware
	} else if s.softPacing {
		s.run.Pacing = replay.PacingSoftware
	}
	if err := s.resolveDestinations(ctx); err != nil {
		return nil, err
	}
	return s.source(operands)
}

func (s *senderFlags) checkCombinations() error {
	f, c := s.flags, &s.config
	switch {
	case s.ibv && f.given("mode") && c.Mode != replay.ModeVerbs:
		return usagef("--ibv cannot be combined with another --mode")
	case f.given("use-destination") && f.given("host"):
		return usagef("--use-destination cannot be combined with --host: --map '*=%s' sends there, to the captured ports", s.host)
	case s.hardwarePacing && !s.ibv && c.Mode != replay.ModeVerbs:
		return usagef("--hw-pacing needs --ibv or --mode ibv")
	case s.capture.redirects() && f.given("host", "port"):
		return usagef("--clone with to= gives the destinations: leave out --host and --port")
	}
	return cmp.Or(
		f.exclusive("use-destination", "host", "port"),
		f.exclusive("map", "host", "port"),
		f.exclusive("hw-pacing", "sw-pacing"),
		f.exclusive("rdma", "ibv", "mode", "interface", "bind", "src-port"))
}

// generatedSize reports whether the operands are a size in place of captures.
// Digits alone always are. One with a unit, such as 8k, is unless a file has that name.
func generatedSize(operands []string) (size int, generated bool) {
	if len(operands) != 1 || operands[0] == "" {
		return 0, false
	}
	text := operands[0]
	if strings.Trim(text, "0123456789") == "" {
		size, _ = strconv.Atoi(text) // too large a number gives the largest int
		return size, true
	}
	bytes, sizeErr := units.ParseSize(text)
	_, fileErr := os.Lstat(text)
	hasUnit := !unicode.IsDigit(rune(text[len(text)-1]))
	return int(bytes), sizeErr == nil && hasUnit && fileErr != nil
}

func (s *senderFlags) source(operands []string) (replay.Source, error) {
	size, generated := generatedSize(operands)
	switch {
	case len(operands) == 0:
		return nil, usagef("name a capture file, - for standard input, or a payload size to generate")
	case !generated && s.addresses > 1:
		return nil, usagef("--addresses is for generated packets, not for a capture")
	case s.addresses > 1 && len(s.hosts) > 0:
		return nil, usagef("--addresses cannot be combined with a range of hosts")
	case !generated:
		s.capture.options.Destinations = s.hosts
		s.config.ShareBodies = len(s.capture.options.Clones) > 0
		if len(s.hosts) > 0 || s.capture.redirects() {
			s.config.Destination, s.config.UseDestination = netip.AddrPort{}, len(s.config.Map) == 0 || s.config.UseDestination
		}
		return s.capture.open(operands)
	}
	needCapture := []string{"use-timestamps", "speed", "loop-gap", "unbuffered", "use-destination", "use-source", "map"}
	for _, name := range append(needCapture, captureFlagNames...) {
		if s.flags.given(name) {
			return nil, usagef("--%s needs a capture, not generated packets (a file named like a number is ./%s)", name, operands[0])
		}
	}
	if len(s.config.SourceMap) > 0 {
		return nil, usagef("--bind FROM=TO needs a capture, not generated packets")
	}
	zeros := replay.Zeros{Size: size, First: s.config.Destination, Addresses: max(s.addresses, len(s.hosts))}
	s.config.Destination, s.config.UseDestination = netip.AddrPort{}, true
	return zeros, nil
}

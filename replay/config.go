package replay

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Source yields datagrams. [*pcap.Capture] and [Zeros] are sources.
//
// A source may be read many times, and must yield the same each time. One that
// cannot, such as a pipe, says so with a method ReadsOnce() bool.
type Source interface {
	// Read calls yield with each datagram in order, and ends early with yield's
	// error or the context's. The report tells what it left out.
	Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error)
}

// A Mode chooses the back end.
type Mode int

// The modes.
const (
	// ModeSocket sends through the kernel's UDP sockets, and needs no privileges.
	ModeSocket = Mode(egress.Sockets)
	// ModePreferVerbs is ModeVerbs where that can work. Elsewhere it is
	// ModeSocket, with a notice that gives the reason and the fix.
	ModePreferVerbs = Mode(egress.PreferVerbs)
	// ModeVerbs sends frames through a raw-packet queue pair.
	ModeVerbs = Mode(egress.Verbs)
	// ModeXDP sends frames through AF_XDP.
	ModeXDP = Mode(egress.XDP)
	// ModeRDMA sends frames as messages to the `udpreplay recv --rdma` at Config.Peer.
	ModeRDMA = Mode(egress.RDMA)
	// ModeFile sends nothing. It writes what would be sent to Config.File as a
	// pcap, with the due times, and without waiting for them.
	ModeFile = Mode(egress.File)
)

// Limits of a Config.
const (
	MaxThreads = 256
	MinMemory  = 1 << 20 // bytes
)

// A Config says where packets go and how they are stored: all that is settled
// while loading. The zero Config sends to 127.0.0.1:8888 through sockets.
type Config struct {
	Mode Mode
	// Peer is the HOST:PORT for ModeRDMA.
	Peer string
	// File is the path for ModeFile. It is replaced only if Overwrite is set.
	File      string
	Overwrite bool

	// Destination receives every datagram. Without it, UseDestination or Map,
	// the default is 127.0.0.1:8888; but over RDMA, and out of a raw-packet QP,
	// datagrams keep their captured destinations.
	Destination netip.AddrPort
	// UseDestination keeps the captured destinations, where Map does not apply.
	UseDestination bool
	// Map rewrites captured destinations by the first rule that matches. The
	// others are skipped, unless UseDestination is set.
	Map []Mapping

	// Interface is the one to leave by, and Bind the local address to send from.
	// By default the routes decide.
	Interface  string
	Bind       netip.Addr
	SourcePort int // 0 picks a free one
	TTL        int // for multicast; 0 means 1
	TOS        int // the IPv4 type of service or the IPv6 traffic class; for ModeRDMA, of its RoCE packets

	// UseSource keeps the captured source address and port. With sockets each source has
	// its own, and an address that is not this host's needs CAP_NET_RAW.
	UseSource bool
	// SourceMap rewrites captured sources by the first rule that matches, and sends from the result.
	SourceMap []Mapping
	// DestinationMAC replaces the next hop's. Only frames can do so: a raw-packet QP or AF_XDP.
	DestinationMAC net.HardwareAddr

	// These are for sockets.
	BufferSize int // bytes; 0 is up to 4 MiB, by the speed of the link
	NoGSO      bool
	// NoSplice makes the kernel copy every payload, as NoGSO does too. Otherwise it is
	// given large ones by reference, unless they are streamed.
	NoSplice bool
	// Regroup lets up to 1,024 packets that are due be sorted by destination, so
	// that GSO can merge them. The order for each destination holds.
	Regroup bool

	// These are for verbs: the frames in flight (default 256), and in one chain
	// (default 16). They are clamped to the device.
	Depth, Batch int
	// NoDirect makes a raw-packet QP post and poll through libibverbs. Otherwise
	// the queues of a ConnectX card are written and read directly, which is faster.
	NoDirect bool

	// Threads send side by side (default 1), and share the packets as ThreadsBy says. A flow
	// is a pair of captured source and destination. CPUs pins thread i to CPUs[i].
	Threads   int
	ThreadsBy Division
	CPUs      []int
	// WholeSources makes a Run's Shard deal whole sources where the format is known, or else
	// whole SPEAD heaps, and single datagrams only where it has neither.
	WholeSources bool
	// Realtime gives those threads real-time priority while they pace, and no others. It
	// needs CAP_SYS_NICE or an RLIMIT_RTPRIO of 1, and a CPU for each thread.
	Realtime bool

	// Memory caps the packet store, in bytes; by default, at what the host and
	// the cgroup can spare. A larger source is streamed.
	Memory int64
	// ShareBodies says that neighbouring datagrams may differ only in their headers, as clones
	// do. The rest of such a payload is then stored once, unless it is small or goes by AF_XDP or RDMA.
	ShareBodies bool
	// MaxGap caps each gap between captured times.
	MaxGap time.Duration
	// LoopGap, unless it is 0, is a silence between passes. At the captured times it is the
	// whole gap, and at any other rate it is added. Speed does not scale it.
	LoopGap time.Duration
	// Unbuffered sends the packets of a pipe as they come, in one pass. Otherwise the run
	// begins when the pipe has ended, or has filled the memory.
	Unbuffered bool
	// Advance lists rules, such as "spead" or "u64be@0", by which each pass
	// continues the payloads' counters where the last one ended.
	Advance []string
	// FaultRules lists faults with times and targets, such as
	// "at=60s,for=5s,engine=3,silence". They apply in every run, beside its own Faults
	// and with their Seed.
	FaultRules []string
	// WholeSteps is for runs that are trials of one stream. Each goes on past its Duration or Packets
	// until no SPEAD heap and no advancing timestamp is cut in two, and the next goes on
	// from there.
	WholeSteps bool
	// KeepGoing lets a run go on while its link is down, and counts the packets of that
	// time as Unsent. It needs sockets or a raw-packet QP.
	KeepGoing bool

	// Control lets [Player.Command] change a run while it goes on.
	Control bool

	// Notify receives a line about each thing that the user should know, such as
	// a fallback. It may be called from several goroutines at once.
	Notify func(notice string)
}

// A Mapping rewrites captured destinations or sources. [ParseMapping] makes one.
type Mapping struct{ rule egress.Rule }

// ParseMapping reads FROM=TO, where each side is ADDR[/BITS][:PORT] or :PORT,
// and FROM may be * or *:PORT. IPv6 stands in brackets before a port. What TO
// leaves out is kept: the port, the address, or the bits after a prefix.
func ParseMapping(text string) (m Mapping, err error) {
	m.rule, err = egress.ParseRule(text)
	return m, err
}

// String returns the text that was parsed.
func (m Mapping) String() string { return m.rule.String() }

// egress gives the settings that concern the way out.
func (c *Config) egress() egress.Options {
	o := egress.Options{
		Mode: egress.Mode(c.Mode), Peer: c.Peer, File: c.File, Overwrite: c.Overwrite,
		Destination: endpoint.Unmap(c.Destination), UseDestination: c.UseDestination,
		Interface: c.Interface, Bind: c.Bind.Unmap(), SourcePort: c.SourcePort, TTL: c.TTL, TOS: c.TOS,
		UseSource: c.UseSource, DestinationMAC: c.DestinationMAC,
		BufferSize: c.BufferSize, Depth: c.Depth, Batch: c.Batch, Threads: c.Threads,
		NoGSO: c.NoGSO, NoSplice: c.NoSplice, NoDirect: c.NoDirect, KeepGoing: c.KeepGoing, Regroup: c.Regroup, Notify: c.Notify,
	}
	for _, m := range c.Map {
		o.Map = append(o.Map, m.rule)
	}
	for _, m := range c.SourceMap {
		o.SourceMap = append(o.SourceMap, m.rule)
	}
	return o
}

package receive

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/setting"
	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Mode chooses the back end.
type Mode int

// The modes.
const (
	// ModeSocket receives from the kernel's UDP sockets, and needs no privileges.
	ModeSocket Mode = iota
	// ModePreferVerbs is ModeVerbs where that can work, and else ModeSocket, with a warning.
	ModePreferVerbs
	// ModeVerbs takes frames from a raw-packet queue pair.
	ModeVerbs
	// ModeRDMA takes all frames of one sender in replay.ModeRDMA, whatever their destinations.
	ModeRDMA
)

// A Source yields datagrams, as a replay.Source does. A [*pcap.Capture] is one.
type Source interface {
	Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error)
}

// A Config says where to listen, and what to do with what comes. The zero Config
// counts what reaches a free port on 127.0.0.1.
type Config struct {
	Mode Mode
	// Endpoints are local addresses and multicast groups. One whose address is the zero
	// Addr stands for every local address, and port 0 picks a free port. ModeRDMA takes
	// one endpoint: the TCP address at which it waits for the sender. A repeat is left out.
	Endpoints []netip.AddrPort
	// GroupSources limits a multicast group among the Endpoints to some senders (source-specific multicast).
	GroupSources map[netip.AddrPort][]netip.Addr
	// Interface is where groups are joined and frames are taken. By default the routes decide.
	Interface string

	// These are for sockets.
	BufferSize int  // bytes for each, of which the kernel grants at most 1 GiB; 0 asks for 128 MiB
	GRO        bool // lets the kernel merge datagrams, which makes drops and gaps approximate

	// These are for verbs.
	Depth         int  // receive slots; 0 is the default
	NoDirect      bool // as in replay.Config
	SoftwareClock bool // leaves out the card's timestamps

	// Expect has the payloads that should come: Repeat times (0 means once), or
	// without end if Endless is set.
	Expect  Source
	Repeat  uint64
	Endless bool
	// Sequence lists rules, such as "spead" or "u64be@0", for finding loss by the payloads'
	// own counters. It cannot be combined with Expect.
	Sequence []string

	// MaxSilence fails a run in which a source sent nothing for so long while others sent,
	// and MinSources one in which fewer appeared. A source is what the rules of Sequence
	// identify, or else a flow.
	MaxSilence time.Duration
	MinSources int
	// Strict fails any run in which this host dropped packets, as a check or a recording does anyway.
	// It also fails one with invalid frames, with drops at the interface, or with unknown drops.
	Strict bool

	// File is where to record the datagrams, as a pcap. It is compressed if its name ends
	// in .zst, .lz4 or .gz, and replaced only if Overwrite is set.
	File      string
	Overwrite bool
	// Output is an open file to record to, in place of File. It is not closed.
	Output *os.File
	// RotateBytes cuts the recording into files of at most that size, which have a number
	// before File's extension. If KeepFiles is set, only so many of those stay.
	RotateBytes int64
	KeepFiles   int

	// CPUs pins the receiving thread to the first, and the recording thread to any second.
	CPUs []int

	// Notify receives a line about each thing that the user should know, such as a
	// fallback, and Log one about each that is merely of interest. Both may be called
	// from several goroutines at once.
	Notify, Log func(line string)
}

// ErrInvalid matches the errors for a Config that makes no sense.
var ErrInvalid = errors.New("invalid settings")

func (c *Config) validate() error {
	var problem string
	switch {
	case c.Mode < ModeSocket || c.Mode > ModeRDMA:
		problem = "there is no such {Mode}"
	case c.Mode == ModeRDMA && len(c.Endpoints) > 1:
		problem = "ModeRDMA takes one endpoint"
	case min(c.BufferSize, c.Depth, c.MinSources, c.KeepFiles) < 0 || c.MaxSilence < 0 || c.RotateBytes < 0:
		problem = "a size is negative"
	case c.File != "" && c.Output != nil:
		problem = "{File} cannot be combined with {Output}"
	case c.RotateBytes > 0 && c.File == "" || c.KeepFiles > 0 && c.RotateBytes == 0:
		problem = "{KeepFiles} needs {RotateBytes}, which needs {File}"
	case c.Expect != nil && len(c.Sequence) > 0:
		problem = "{Expect} cannot be combined with {Sequence}"
	default:
		problem = c.checkGroupSources()
	}
	if problem == "" {
		return nil
	}
	return &setting.Error{Kind: ErrInvalid, Text: problem}
}

func (c *Config) checkGroupSources() (problem string) {
	for group, sources := range c.GroupSources {
		if !group.Addr().IsMulticast() || !slices.Contains(c.Endpoints, group) {
			return "a source needs a multicast group to listen on, and " + endpoint.FormatList(group) + " is none"
		}
		for _, source := range sources {
			if !source.IsValid() || source.IsMulticast() || source.IsUnspecified() || source.Is4() != group.Addr().Is4() {
				return source.String() + " cannot be a sender to " + group.String()
			}
		}
	}
	return ""
}

// normalize fills in defaults, gives IPv4 addresses for IPv4-mapped ones, and leaves out repeats.
func (c *Config) normalize() {
	listed, bySource := c.Endpoints, c.GroupSources
	c.Endpoints, c.GroupSources = nil, map[netip.AddrPort][]netip.Addr{}
	for _, e := range listed {
		if plain := endpoint.Unmap(e); plain.Port() == 0 || !slices.Contains(c.Endpoints, plain) {
			c.Endpoints = append(c.Endpoints, plain)
		}
	}
	if len(listed) == 0 {
		c.Endpoints = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}
	}
	for group, sources := range bySource {
		group = endpoint.Unmap(group)
		for _, source := range sources {
			if plain := source.Unmap().WithZone(""); !slices.Contains(c.GroupSources[group], plain) {
				c.GroupSources[group] = append(c.GroupSources[group], plain)
			}
		}
	}
	for _, say := range []*func(string){&c.Notify, &c.Log} {
		if *say == nil {
			*say = func(string) {}
		}
	}
}

// Limits end a run. Zero is no limit.
type Limits struct {
	Packets  uint64
	Duration time.Duration // from the start of the run
	Idle     time.Duration // of silence after the first packet
}

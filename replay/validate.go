package replay

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/setting"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
)

// ErrInvalid matches the errors for a Config or a Run that makes no sense.
var ErrInvalid = errors.New("invalid settings")

// require returns an error unless a condition holds. Its text has the names of fields in braces.
func require(holds bool, text string) error {
	if holds {
		return nil
	}
	return &setting.Error{Kind: ErrInvalid, Text: text}
}

// exclusive refuses a field that is set together with any of the others.
func exclusive(first field, others ...field) error {
	for _, other := range others {
		if first.set && other.set {
			return require(false, fmt.Sprintf("{%s} cannot be combined with {%s}", first.name, other.name))
		}
	}
	return nil
}

// A field is one of a Config or a Run.
type field struct {
	name string
	set  bool
}

// Validate returns the error that Open or Run would give for settings that make
// no sense, which matches ErrInvalid. It spares a long load before such an error.
func Validate(config Config, run Run) error {
	if err := config.validate(); err != nil {
		return err
	}
	formats, _ := format.ParseRules(config.Advance)
	faults, _ := fault.ParseRules(config.FaultRules, formats...)
	_, err := run.validate(&config, faults)
	return err
}

func within(value, most int) bool { return value >= 0 && value <= most }

func (c *Config) validate() error {
	formats, err := format.ParseRules(c.Advance)
	if err != nil {
		return fmt.Errorf("%w: advance %w", ErrInvalid, err)
	}
	if _, err := fault.ParseRules(c.FaultRules, formats...); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	frames := c.Mode == ModePreferVerbs || c.Mode == ModeVerbs || c.Mode == ModeXDP
	destination := field{"Destination", c.Destination.IsValid()}
	return cmp.Or(
		require(c.Mode >= ModeSocket && c.Mode <= ModeFile, "there is no such {Mode}"),
		require((c.Mode == ModeRDMA) == (c.Peer != ""), "{Peer} must name the receiver of an RDMA connection, and nothing else"),
		require((c.Mode == ModeFile) == (c.File != ""), "{File} must name the file that is written, and nothing else"),
		exclusive(destination, field{"UseDestination", c.UseDestination}, field{"Map", len(c.Map) > 0}),
		require(!destination.set || c.Destination.Port() != 0, "the port of {Destination} is 0"),
		require(within(c.SourcePort, 65535) && within(c.TTL, 255) && within(c.TOS, 255), "{SourcePort}, {TTL} or {TOS} is out of range"),
		require(min(c.BufferSize, c.Depth, c.Batch) >= 0, "{BufferSize}, {Depth} or {Batch} is negative"),
		require(c.MaxGap >= 0 && c.LoopGap >= 0 && c.LoopGap < 1<<60, "{MaxGap} or {LoopGap} is out of range"),
		exclusive(field{"Unbuffered", c.Unbuffered}, field{"Advance", len(c.Advance) > 0}),
		require(len(c.DestinationMAC) == 0 || len(c.DestinationMAC) == 6, "{DestinationMAC} has 6 bytes"),
		require(len(c.DestinationMAC) == 0 || frames, "{DestinationMAC} needs a {Mode} that sends raw frames: ibv or xdp"),
		require(within(c.Threads, MaxThreads), fmt.Sprintf("{Threads} may be at most %d", MaxThreads)),
		require(c.ThreadsBy >= DivideWhole && c.ThreadsBy <= DividePackets, "there is no such {ThreadsBy}"),
		exclusive(field{"Control", c.Control}, field{"File", c.File != ""}),
		exclusive(field{"Threads", c.Threads > 1}, field{"Peer", c.Peer != ""}, field{"File", c.File != ""}),
		require(len(c.CPUs) == 0 || len(c.CPUs) >= c.Threads, fmt.Sprintf("{CPUs} needs a CPU for each of the %d threads", c.Threads)),
		require(!c.KeepGoing || c.Mode <= ModeVerbs, "{KeepGoing} needs sockets or a raw-packet QP"),
		require(c.Memory == 0 || c.Memory >= MinMemory, "{Memory} must be at least 1 MiB"),
	)
}

// validate is given a valid Config and its fault rules. It returns those, and then the run's own.
func (r *Run) validate(c *Config, rules []fault.Rule) ([]fault.Rule, error) {
	shorthands, err := fault.ExclusiveRules(r.Faults.Drop, r.Faults.Duplicate, r.Faults.Reorder)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	own, _ := fault.ParseRules(shorthands)
	pps, mbps, speed := field{"PPS", r.PPS > 0}, field{"Mbps", r.Mbps > 0}, field{"Speed", r.Speed > 0}
	ramp, hardware := field{"Ramp", len(r.Ramp) > 0}, field{"PacingHardware", r.Pacing == PacingHardware}
	needsRate := slices.ContainsFunc(rules, func(r fault.Rule) bool { return r.NeedsRate() })
	return append(rules, own...), cmp.Or(
		require(usable(r.PPS, r.Mbps, r.Speed), "{PPS}, {Mbps} or {Speed} is negative or not finite"),
		exclusive(pps, mbps, speed),
		exclusive(mbps, speed),
		require(r.paced() || !needsRate, "a fault with a time or a delay needs a rate: {PPS}, {Mbps} or {Speed}"),
		require(r.paced() || !ramp.set, "{Ramp} needs a rate: {PPS}, {Mbps} or {Speed}"),
		exclusive(field{"LoopGap", c.LoopGap > 0}, ramp),
		require(usableRamp(r.Ramp), "the points of {Ramp} must be in order of time, with factors from 0 to a million"),
		require(!ramp.set || r.Ramp[len(r.Ramp)-1].Factor > 0 || r.Duration > 0, "a {Ramp} that ends at 0 needs a {Duration}"),
		require(r.Burst == 0 || pps.set || mbps.set, "{Burst} needs {PPS} or {Mbps}"),
		require(usable(r.CatchUp) && (r.CatchUp == 0 || r.CatchUp >= 1), "{CatchUp} must be 1 or more"),
		require(r.Duration >= 0 && within(r.BurstBytes, math.MaxUint32), "{Duration} or {BurstBytes} is out of range"),
		require(r.Shard == Shard{} || r.Shard.Index >= 0 && r.Shard.Index < r.Shard.Count, "the index of {Shard} must be below its count"),
		require(!r.AwaitStart || c.Control, "{AwaitStart} needs {Control}"),
		require(r.Pacing >= PacingAuto && r.Pacing <= PacingHardware, "there is no such {Pacing}"),
		require(!hardware.set || pps.set || mbps.set, "{PacingHardware} needs {PPS} or {Mbps}"),
		exclusive(hardware, r.pacedInSoftware(c)...),
		require(c.Mode != ModeFile || !r.neverEnds() && (r.Duration == 0 || r.paced() || r.Repeat > 0 || r.Packets > 0),
			"{File} needs a run that ends: give {Repeat}, or a {Duration} with a rate"),
	)
}

// pacedInSoftware lists the settings under which no one queue carries exactly the scheduled packets.
func (r *Run) pacedInSoftware(c *Config) []field {
	return []field{
		{"Threads", c.Threads > 1}, {"Shard", r.Shard.Count > 1}, {"Ramp", len(r.Ramp) > 0}, {"Burst", r.Burst > 0},
		{"Faults", r.Faults.Drop+r.Faults.Duplicate+r.Faults.Reorder > 0}, {"FaultRules", len(c.FaultRules) > 0},
		{"KeepGoing", c.KeepGoing}, {"LoopGap", c.LoopGap > 0}, {"Control", c.Control},
	}
}

// usable reports whether each value is finite and not negative.
func usable(values ...float64) bool {
	return !slices.ContainsFunc(values, func(value float64) bool { return !(value >= 0) || math.IsInf(value, 0) })
}

func usableRamp(points []RampPoint) bool {
	outOfRange := func(p RampPoint) bool { return !usable(p.Factor) || p.Factor > 1e6 || p.At < 0 || p.At > 1<<60 }
	byTime := func(a, b RampPoint) int { return cmp.Compare(a.At, b.At) }
	return !slices.ContainsFunc(points, outOfRange) && slices.IsSortedFunc(points, byTime)
}
